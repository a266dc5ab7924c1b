"""From a text's word vectors to one vector, and from a classifier's score back to the words.

Every pooling treats each dimension apart from the others. That lets a model deliver its vectors in blocks
(ELMo: one direction at a time, a few steps at a time) which are pooled and dropped. Only the median holds
a text's vectors until they are all there.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from featurizers.features import CONCAT_WORDS, Features, Sequences
from featurizers.pooling.blocks import VectorBlock
from featurizers.pooling.reducer import Reducer, get_sorted_median, sort_columns
from featurizers.text.words import Words


@dataclass(frozen=True)
class Batch:
    """What a pooling may know about a batch before any vector arrives."""

    words: Words
    dimension: int
    contextual: bool
    weights: np.ndarray | None
    """[distinct words], or None if all weigh the same."""
    reducer_type: type[Reducer]

    @cached_property
    def shares(self) -> np.ndarray:
        """Each token's share of its text's weighted mean."""
        lengths = self.words.lengths
        if self.weights is None:
            return (1 / np.maximum(lengths, 1).astype(np.float32)).repeat(lengths)
        shares = self.weights.astype(np.float32).take(self.words.ids)
        totals = np.add.reduceat(shares, self.words.offsets[:-1][lengths > 0])
        return shares / np.where(totals > 0, totals, 1).repeat(lengths[lengths > 0])


class Pool(ABC):
    """Collects one batch's result, [texts, slots * dimension]. A text without words gives zeros."""

    slots = 1
    holds_texts = False

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.pooled = np.zeros((len(batch.words), self.slots, batch.dimension), np.float32)
        self.reducer = batch.reducer_type(batch.words, self.pooled)

    def get_features(self) -> Features:
        self.reducer.finish_batch()
        return self.pooled.reshape(len(self.pooled), self.slots * self.pooled.shape[2])

    @abstractmethod
    def add_block(self, block: VectorBlock) -> None: ...

    def compute_attributions(self, vectors: np.ndarray, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Return [words, scores]: what each word of one text adds to `(pooled - centre) @ coef`.

        vectors: [words, columns]; centre: [slots, columns]; coef: [slots, columns, scores].
        """
        raise NotImplementedError


class Average(Pool):
    def add_block(self, block: VectorBlock) -> None:
        self.reducer.add_sums(block, 0, self.batch.shares)

    def compute_block_attributions(self, block: VectorBlock, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Return the attributions of a block's tokens. A mean needs no whole texts, so only scores leave the device."""
        return self.batch.shares[block.layout.tokens, None] * (block.project_vectors(coef[0]) - centre[0] @ coef[0])


class Max(Pool):
    combiners: tuple[np.ufunc, ...] = (np.maximum,)
    """One for each slot. `np.add` stands for the mean."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        neutral: dict[np.ufunc, float] = {np.add: 0, np.minimum: np.inf, np.maximum: -np.inf}
        self.pooled[batch.words.lengths > 0] = [[neutral[combine]] for combine in self.combiners]

    def add_block(self, block: VectorBlock) -> None:
        self.reducer.add_extremes(block, {slot: x for slot, x in enumerate(self.combiners) if x is not np.add})

    def compute_attributions(self, vectors: np.ndarray, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """An extreme is credited to the words that reach it, a mean to all words."""
        total = np.zeros((len(vectors), coef.shape[2]), np.float32)
        for slot, combine in enumerate(self.combiners):
            is_credited = np.ones(vectors.shape, bool) if combine is np.add else vectors == combine.reduce(vectors)
            total += (is_credited / is_credited.sum(axis=0) * (vectors - centre[slot])) @ coef[slot]
        return total


class PowerMeans(Max):
    slots = 3
    combiners = (np.add, np.minimum, np.maximum)

    def add_block(self, block: VectorBlock) -> None:
        self.reducer.add_sums(block, 0, self.batch.shares)
        super().add_block(block)


class Median(Pool):
    holds_texts = True

    def add_block(self, block: VectorBlock) -> None:
        self.reducer.add_medians(block)

    def compute_attributions(self, vectors: np.ndarray, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """A median is no sum over words, so a word is credited with what the score loses without it."""
        count = len(vectors)
        if count == 1:
            return (vectors - centre[0]) @ coef[0]
        ordered = sort_columns(vectors)

        def rank_without_word(rank: int) -> np.ndarray:
            return np.where(vectors <= ordered[:, rank], ordered[:, rank + 1], ordered[:, rank])

        without = (rank_without_word((count - 2) // 2) + rank_without_word((count - 1) // 2)) / 2
        return (get_sorted_median(ordered, count) - without) @ coef[0]


class Concat(Pool):
    slots = CONCAT_WORDS

    def __init__(self, batch: Batch) -> None:
        words, text_indices = batch.words, batch.words.get_text_indices()
        positions = np.arange(len(words.ids)) - words.offsets[text_indices]
        head = np.flatnonzero(positions < CONCAT_WORDS)
        # Where context does not matter, all uses of a word share one row of the table.
        distinct, rows = np.unique(head if batch.contextual else words.ids[head], return_inverse=True)
        self.token_rows = np.zeros(len(words.ids), np.int32)
        self.token_rows[head] = rows + 1
        self.ids = np.zeros((len(words), CONCAT_WORDS), np.int32)
        self.ids[text_indices[head], positions[head]] = rows + 1
        self.table = np.zeros((len(distinct) + 1, batch.dimension), np.float32)

    def add_block(self, block: VectorBlock) -> None:
        rows, first = np.unique(self.token_rows[block.layout.tokens], return_index=True)
        self.table[rows[rows > 0], block.columns] = block.gather_rows(block.layout.rows[first[rows > 0]])

    def get_features(self) -> Features:
        return Sequences(self.table, self.ids)

    def compute_attributions(self, vectors: np.ndarray, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
        count = min(len(vectors), CONCAT_WORDS)
        total = np.zeros((len(vectors), coef.shape[2]), np.float32)
        total[:count] = np.einsum("wc,wcs->ws", vectors[:count] - centre[:count], coef[:count])
        return total
