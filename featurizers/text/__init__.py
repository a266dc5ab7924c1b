"""Texts as Arrow columns: batches, words and vocabularies."""
