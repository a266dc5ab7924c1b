"""A concat matrix in the format that multiplies fastest: each position's distinct vectors, and indices into them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from featurizers.features import Sequences


@dataclass(frozen=True)
class PositionMatrix:
    blocks: list[np.ndarray]
    """Each [distinct vectors, dimension]."""
    rows: np.ndarray
    """[positions, texts] indices into the blocks."""

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> PositionMatrix:
        table, ids = sequences.table, sequences.ids
        if table.dtype == np.float32:  # static vectors, which every shard's table repeats
            vectors = pa.Array.from_buffers(pa.binary(table.strides[0]), len(table), [None, pa.py_buffer(table)])
            _, first, inverse = np.unique(vectors.dictionary_encode().indices, return_index=True, return_inverse=True)
            ids = first[inverse][ids]
        distinct = [np.unique(column, return_inverse=True) for column in ids.T]
        blocks = [table[used].astype(np.float32, copy=False) for used, _ in distinct]
        return cls(blocks, np.array([rows for _, rows in distinct], np.int32))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[1], len(self.blocks) * self.blocks[0].shape[1]

    def __getitem__(self, text_indices: np.ndarray) -> PositionMatrix:
        return PositionMatrix(self.blocks, self.rows[:, text_indices])

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        total = np.zeros((self.shape[0], coef.shape[1]), np.float32)
        for block, rows, weights in zip(self.blocks, self.rows, np.split(coef, len(self.blocks)), strict=True):
            total += block[rows] @ weights if 3 * len(rows) < len(block) else (block @ weights).take(rows, axis=0)
        return total

    def multiply_transposed(self, residuals: np.ndarray) -> np.ndarray:
        """Return `self.T @ residuals`."""
        ones, column_starts = np.ones(len(residuals), np.float32), np.arange(len(residuals) + 1, dtype=np.int32)
        pairs = zip(self.blocks, self.rows, strict=True)
        selectors = ((x, sparse.csc_array((ones, rows, column_starts), (len(x), len(rows)))) for x, rows in pairs)
        return np.concatenate([block.T @ (selector @ residuals) for block, selector in selectors])

    def compute_power_sums(self) -> np.ndarray:
        """Return [2, columns]: the sums of the values, and of their squares."""
        counts = [np.bincount(rows, minlength=len(x)) for x, rows in zip(self.blocks, self.rows, strict=True)]
        pairs = zip(counts, (block.astype(float) for block in self.blocks), strict=True)
        return np.hstack([[count @ block, count @ block**2] for count, block in pairs])

    def standardize_columns(self, mean: np.ndarray, std: np.ndarray) -> PositionMatrix:
        """Modify the blocks in place."""
        count = len(self.blocks)
        for block, shift, divisor in zip(self.blocks, np.split(mean, count), np.split(std, count), strict=True):
            block -= shift
            block /= divisor
        return self

    def compute_gram(self) -> np.ndarray:
        """Return `self @ self.T`."""
        total = np.zeros((self.shape[0],) * 2, np.float32)
        for start in range(0, len(self.blocks), 10):
            pairs = zip(self.blocks[start : start + 10], self.rows[start:], strict=False)
            dense = np.hstack([block[rows] for block, rows in pairs])
            total += dense @ dense.T
        return total
