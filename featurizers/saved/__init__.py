"""The run directory: its layout, its shards of features and its classifiers."""
