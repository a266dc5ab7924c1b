"""Sparse counts of words, runs of words and runs of characters."""
