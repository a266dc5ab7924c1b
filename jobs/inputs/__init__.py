"""Resolve DATA to files, and choose and extract their text, label and vector columns."""
