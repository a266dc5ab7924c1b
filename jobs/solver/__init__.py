"""Logistic regression on matrices in memory or in shards."""
