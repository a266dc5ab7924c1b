"""fastText vectors from a mapped file. Only `.ftz` models and training import the `fasttext` package."""
