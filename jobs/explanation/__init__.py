"""Suspect labels, mistakes and word importance."""
