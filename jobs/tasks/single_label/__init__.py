"""Exactly one class for each text. So `targets.indices` holds the class index of each row."""
