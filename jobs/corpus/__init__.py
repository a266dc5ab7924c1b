"""Build a corpus from input files: scan the rows, split them, and stage their texts as shards."""
