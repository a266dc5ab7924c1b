"""Start a run, and drive its stages."""
