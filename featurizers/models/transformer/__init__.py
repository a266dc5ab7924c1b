"""Sentence-embedding models."""
