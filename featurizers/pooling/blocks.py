"""The blocks in which a model yields its word vectors, and the operations on one block."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

View = Literal["own", "layers"]
"""A word's vector as the model itself gives it, or with all of the model's layers side by side."""


@dataclass(frozen=True)
class Layout:
    """Which tokens a block holds, in ascending order.

    Text `texts[i]` owns the entries `offsets[i]:offsets[i + 1]` of `tokens` (indices into the batch's `Words`)
    and of `rows` (indices into the block's vectors).
    """

    texts: np.ndarray
    offsets: np.ndarray
    tokens: np.ndarray
    rows: np.ndarray
    token_count: int


@dataclass(frozen=True)
class VectorBlock:
    """Some `columns` of the vectors of some tokens. `vectors` is [rows, columns], and may be on a GPU."""

    view: View
    columns: slice
    layout: Any
    """A `Layout`, or an object with its attributes."""
    vectors: Any

    @cached_property
    def host_vectors(self) -> np.ndarray:
        return np.asarray(self.vectors)

    def gather_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return [rows, columns]."""
        return self.host_vectors[rows]

    def project_vectors(self, weights: np.ndarray) -> np.ndarray:
        """Return each token's vector times `weights` [columns, scores]."""
        return (self.host_vectors @ weights)[self.layout.rows]

    def iterate_texts(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield for each text in this block its index, its tokens, and their vectors [tokens, columns]."""
        layout = self.layout
        for text, start, stop in zip(layout.texts, layout.offsets, layout.offsets[1:], strict=False):
            if stop > start:
                yield text, layout.tokens[start:stop], self.host_vectors[layout.rows[start:stop]]
