"""One file for each command. `compare.py` is the place to start reading."""
