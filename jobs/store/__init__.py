"""The run directory: its artifacts, manifest and lock."""
