"""Assign rows to the test set and to the validation folds."""
