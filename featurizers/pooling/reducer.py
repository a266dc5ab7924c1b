"""Reduce the blocks of a batch to one vector for each text, on the host."""

from collections.abc import Iterator, Mapping

import numpy as np

from featurizers.pooling.blocks import VectorBlock
from featurizers.text.matrices import add_weighted_rows
from featurizers.text.words import Words


class Reducer:
    """Fills `pooled` [texts, slots, dimension], whose initial values are neutral for each slot's reduction."""

    def __init__(self, words: Words, pooled: np.ndarray) -> None:
        self.words, self.pooled = words, pooled
        self._whole_texts = TextAssembler(words)

    def add_sums(self, block: VectorBlock, slot: int, shares: np.ndarray) -> None:
        """Add up each text's vectors, each times its token's entry of `shares` [tokens of the batch]."""
        layout = block.layout
        shares = shares if layout.token_count == len(shares) else shares[layout.tokens]
        texts = slice(None) if len(layout.texts) == len(self.pooled) else layout.texts  # a slice saves two copies
        sums = self.pooled[texts, slot, block.columns]
        add_weighted_rows(sums, block.host_vectors, layout.rows, shares, layout.offsets)
        self.pooled[texts, slot, block.columns] = sums

    def add_extremes(self, block: VectorBlock, combiners: Mapping[int, np.ufunc]) -> None:
        """`combiners` gives each slot's `np.minimum` or `np.maximum`."""
        for text, _, vectors in block.iterate_texts():
            for slot, combine in combiners.items():
                extremes = self.pooled[text, slot, block.columns]
                combine(extremes, combine.reduce(vectors), out=extremes)

    def add_medians(self, block: VectorBlock) -> None:
        for text, _, vectors in self._whole_texts.add_block(block):
            self.pooled[text, 0, block.columns] = get_sorted_median(sort_columns(vectors), len(vectors))

    def finish_batch(self) -> None:
        """Make `pooled` complete, after the last block."""


class TextAssembler:
    """Reassembles each text's vectors from blocks."""

    def __init__(self, words: Words) -> None:
        self.offsets = words.offsets
        self.incomplete: dict[tuple[int, int], tuple[np.ndarray, int]] = {}

    def add_block(self, block: VectorBlock) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield the index, tokens and vectors of each text that `block` completes."""
        for text, tokens, vectors in block.iterate_texts():
            first, stop = self.offsets[text : text + 2]
            if len(tokens) == stop - first:
                yield text, tokens, vectors
                continue
            key = text, block.columns.start
            complete, filled = self.incomplete.pop(key, (None, 0))
            if complete is None:
                complete = np.empty((stop - first, vectors.shape[1]), np.float32)
            complete[tokens - first] = vectors
            if filled + len(tokens) == len(complete):
                yield text, np.arange(first, stop), complete
            else:
                self.incomplete[key] = complete, filled + len(tokens)


def sort_columns(vectors: np.ndarray) -> np.ndarray:
    """Return sorted [columns, words]. NumPy sorts contiguous rows several times faster than `np.median` runs."""
    columns = vectors.T.copy()
    columns.sort(axis=1)
    return columns


def get_sorted_median(ordered: np.ndarray, count: int) -> np.ndarray:
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2
