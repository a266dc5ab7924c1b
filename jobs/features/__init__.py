"""From a corpus to shards of features."""
