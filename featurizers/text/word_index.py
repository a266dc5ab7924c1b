"""Look up words by hash, at a cost that hardly depends on the vocabulary size."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest


@dataclass(frozen=True)
class WordIndex:
    """Identifies words by their 64-bit hashes. Among 2 million, an unknown word collides once in 10^13."""

    table: np.ndarray
    """[2, words]: the hashes in ascending order, and each word's index. One array, so that it can be mapped."""

    @classmethod
    def from_words(cls, words: pa.Array) -> Self:
        """Index `words`, which are strings or bytes. A repeated word has its last index."""
        hashes = _hash_words(words)
        order = np.argsort(hashes, kind="stable")
        return cls(np.stack([hashes[order], order]))

    def __len__(self) -> int:
        return self.table.shape[1]

    def find_words(self, words: pa.Array | list[bytes]) -> np.ndarray:
        """Return each word's index, or -1."""
        return look_up_keys(self.table[0], self.table[1], _hash_words(words))


def look_up_keys(keys: np.ndarray, values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the value of each query's last occurrence in the ascending `keys`, or -1."""
    if not len(keys):
        return np.full(len(queries), -1)
    nearest = keys.searchsorted(queries, "right") - 1
    return np.where(keys[nearest] == queries, values[nearest], -1)


def list_spellings(words: pa.Array) -> list[bytes]:
    """Return the words in UTF-8."""
    return words.view(pa.large_binary()).to_pylist()


def _hash_words(words: pa.Array | list[bytes]) -> np.ndarray:
    spellings = words if isinstance(words, list) else list_spellings(words)
    return np.fromiter(map(xxh3_64_intdigest, spellings), np.uint64, len(spellings)).view(np.int64)
