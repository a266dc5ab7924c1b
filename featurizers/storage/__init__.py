"""Files on any file system, and this machine's cache."""
