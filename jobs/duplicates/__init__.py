"""Find duplicate and near-duplicate texts from their hashes."""
