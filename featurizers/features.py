"""Concatenated word vectors, stored as ids into a table instead of as a huge dense matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

CONCAT_WORDS = 100


@dataclass(frozen=True)
class Sequences:
    """Represents the matrix `table[ids].reshape(texts, -1)`. `table[0]` is zeros, for padding.

    table: [vectors, dimension]; ids: [texts, CONCAT_WORDS].
    """

    table: np.ndarray
    ids: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ids), self.ids.shape[1] * self.table.shape[1]

    def __getitem__(self, texts: np.ndarray) -> Sequences:
        return Sequences(self.table, self.ids[texts])

    def drop_unused_vectors(self) -> Sequences:
        """Return a copy without the vectors that no text uses."""
        used, ids = np.unique(np.append(self.ids, 0), return_inverse=True)
        return Sequences(self.table[used], ids[:-1].reshape(self.ids.shape).astype(np.int32))

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(self.ids), *weights.shape[1:]), np.result_type(weights, np.float32))
        for ids, block in zip(self.ids.T, np.split(weights, self.ids.shape[1]), strict=True):
            scores += self.table[ids].astype(np.float32, copy=False) @ block
        return scores

    def toarray(self) -> np.ndarray:
        return self.table.astype(np.float32, copy=False)[self.ids].reshape(self.shape)


type Features = np.ndarray | sparse.csr_array | Sequences
"""[texts, features] in one of the three forms that methods produce."""


def stack_rows(blocks: Sequence[Features]) -> Features:
    if len(blocks) == 1:
        return blocks[0]
    if sequences := [block for block in blocks if isinstance(block, Sequences)]:
        starts = np.cumsum([0] + [len(block.table) for block in sequences], dtype=np.int32)
        ids = [np.where(block.ids > 0, block.ids + start, 0) for block, start in zip(sequences, starts, strict=False)]
        return Sequences(np.concatenate([block.table for block in sequences]), np.concatenate(ids))
    if sparse.issparse(blocks[0]):
        return sparse.vstack(blocks, format="csr")
    return np.concatenate(list(map(np.asarray, blocks)))


def stack_columns(blocks: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return sparse.hstack(blocks, format="csr") if len(blocks) > 1 else blocks[0]
