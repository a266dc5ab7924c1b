"""The code that depends on the type of label. Other packages use only the interfaces in `task` and `metrics`."""
