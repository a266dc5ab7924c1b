"""A Bloom filter for 64-bit hashes, with a false-positive rate of about 1%."""

from collections.abc import Iterator

import numpy as np

_MULTIPLIERS = (0xD6E8FEB86659FD93, 0xBF58476D1CE4E5B9)
_BITS_PER_KEY = 12
_BATCH_SIZE = 2**16


class BloomFilter:
    """A bit table that fits in the CPU cache when the keys do not."""

    def __init__(self, keys: np.ndarray) -> None:
        self._bits = (_BITS_PER_KEY * len(keys) + 8).bit_length()
        is_set = np.zeros(1 << self._bits, bool)
        for _, batch in _iterate_batches(keys):
            for multiplier in _MULTIPLIERS:
                is_set[self._compute_slots(batch, multiplier)] = True
        self._table = np.packbits(is_set, bitorder="little")

    def find_candidates(self, hashes: np.ndarray) -> np.ndarray:
        """Return the indices of all `hashes` that are keys, and of a few false positives."""
        batches = _iterate_batches(hashes)
        indices = np.concatenate([start + self._find_set_bits(batch, _MULTIPLIERS[0]) for start, batch in batches])
        return indices[self._find_set_bits(hashes[indices], _MULTIPLIERS[1])]

    def _compute_slots(self, hashes: np.ndarray, multiplier: int) -> np.ndarray:
        return (hashes * multiplier >> 64 - self._bits).view(np.int64)

    def _find_set_bits(self, hashes: np.ndarray, multiplier: int) -> np.ndarray:
        slots = self._compute_slots(hashes, multiplier)
        return np.flatnonzero((self._table.take(slots >> 3) >> (slots.astype(np.uint8) & 7) & 1).view(bool))


def _iterate_batches(hashes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return ((start, hashes[start : start + _BATCH_SIZE]) for start in range(0, len(hashes) + 1, _BATCH_SIZE))
