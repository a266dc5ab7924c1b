"""Pool vectors on the device that holds them, without waiting for it, and copy the result to the host once.

Every block has the same shape, and other sizes are rounded up to a few values, because each shape costs a compilation.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
from keras import ops

from featurizers.models.elmo.engine.backend import Tensor, compile_function, upload_array
from featurizers.models.elmo.engine.packing import MAX_WORDS_HELD
from featurizers.pooling.blocks import VectorBlock
from featurizers.pooling.reducer import Reducer
from featurizers.text.words import Words

SORTED_WORDS = 16_384
"""Texts of similar length are sorted together, this many words at a time, padding included."""
_MIN_SORTED_LENGTH = 32
_MIN_ROWS = 4096
_SKIPPED = np.iinfo(np.int32).max
"""XLA ignores an update whose index is out of range."""


class DeviceBlock(VectorBlock):
    def gather_rows(self, rows: np.ndarray) -> np.ndarray:
        padded_rows = np.resize(rows, round_up(len(rows), _MIN_ROWS)).astype(np.int32)
        return np.asarray(take_rows(self.vectors, padded_rows))[: len(rows)]

    def project_vectors(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(_multiply(self.vectors, weights.astype(np.float32)))[self.layout.rows]


class DeviceReducer(Reducer):
    """For the blocks of a `LaneLayout`."""

    def __init__(self, words: Words, pooled: np.ndarray) -> None:
        super().__init__(words, pooled)
        self._totals: dict[tuple[int, int], Tensor] = {}
        """[padded texts, columns], by slot and first column."""
        self._medians: dict[int, _DeviceMedians] = {}

    def add_sums(self, block: VectorBlock, slot: int, shares: np.ndarray) -> None:
        self._accumulate_block(block, slot, "add", 0, shares[block.layout.row_tokens])

    def add_extremes(self, block: VectorBlock, combiners: Mapping[int, np.ufunc]) -> None:
        for slot, combine in combiners.items():
            self._accumulate_block(block, slot, *(("max", -np.inf) if combine is np.maximum else ("min", np.inf)))

    def add_medians(self, block: VectorBlock) -> None:
        if block.columns.start not in self._medians:
            self._medians[block.columns.start] = _DeviceMedians(self.words, *block.vectors.shape)
        self._medians[block.columns.start].add_block(block)

    def finish_batch(self) -> None:
        for (slot, first), totals in self._totals.items():
            self.pooled[:, slot, first : first + totals.shape[1]] = np.asarray(totals)[: len(self.words)]
        for first, medians in self._medians.items():
            for texts, values in medians.results:
                self.pooled[texts, 0, first : first + values.shape[1]] = np.asarray(values)[: len(texts)]
        self.pooled[self.words.lengths == 0] = 0

    def _accumulate_block(
        self, block: VectorBlock, slot: int, reduction: str, initial: float, factors: np.ndarray | None = None
    ) -> None:
        if (key := (slot, block.columns.start)) not in self._totals:
            shape = round_up(len(self.words), _MIN_ROWS), block.vectors.shape[1]
            self._totals[key] = ops.full(shape, initial, "float32")
        texts = np.where(block.layout.row_tokens < 0, _SKIPPED, block.layout.row_texts).astype(np.int32)
        self._totals[key] = _SCATTERS[reduction](self._totals[key], texts, block.vectors, factors)


class _DeviceMedians:
    """Keeps some columns of the unfinished texts in a buffer on the device, and sorts each text there when it ends."""

    def __init__(self, words: Words, block_rows: int, column_count: int) -> None:
        capacity = -(-words.lengths.max() // MAX_WORDS_HELD) * MAX_WORDS_HELD + block_rows
        self.results: list[tuple[np.ndarray, Tensor]] = []
        """Text indices, with their medians in the first rows."""
        self._words, self._missing_counts = words, words.lengths
        self._buffer, self._free_rows = ops.full((capacity, column_count), 0, "float32"), np.arange(capacity)
        self._token_rows = np.zeros(len(words.ids), np.int32)

    def add_block(self, block: VectorBlock) -> None:
        is_token = block.layout.row_tokens >= 0
        destinations = np.full(len(is_token), _SKIPPED, np.int32)
        destinations[is_token], self._free_rows = np.split(self._free_rows, [np.count_nonzero(is_token)])
        self._token_rows[block.layout.row_tokens[is_token]] = destinations[is_token]
        self._buffer = _SCATTERS[None](self._buffer, destinations, block.vectors, None)
        counts = np.bincount(block.layout.row_texts[is_token], minlength=len(self._words))
        self._missing_counts = self._missing_counts - counts
        self._sort_texts(finished := np.flatnonzero((counts > 0) & (self._missing_counts == 0)))
        self._free_rows = np.concatenate([self._free_rows, self._token_rows[self._words.get_token_indices(finished)]])

    def _sort_texts(self, texts: np.ndarray) -> None:
        lengths = self._words.lengths
        padded_lengths = np.array([round_up(length, _MIN_SORTED_LENGTH) for length in lengths[texts].tolist()])
        for length in set(padded_lengths.tolist()):
            similar, group_size = texts[padded_lengths == length], max(SORTED_WORDS // length, 1)
            for group in np.split(similar, range(group_size, len(similar), group_size)):
                filled = np.resize(group, group_size)
                rows = self._token_rows.take(self._words.offsets[filled, None] + np.arange(length), mode="clip")
                self.results.append(
                    (group, _compute_medians(self._buffer, rows, upload_array(lengths[filled], "int32")))
                )


@compile_function
def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    return ops.take(table, rows, axis=0)


def round_up(count: int, minimum: int) -> int:
    """Return the smallest power of two that is at least `count` and `minimum`."""
    return 1 << (max(count, minimum) - 1).bit_length()


@compile_function
def _compute_medians(buffer: Tensor, rows: Tensor, lengths: Tensor) -> Tensor:
    """Return [texts, columns]. Of `rows` [texts, positions], each text's first `lengths` [texts] are its own."""
    positions, lengths = ops.arange(rows.shape[1], dtype="int32"), lengths[:, None, None]
    vectors = ops.transpose(ops.take(buffer, rows, axis=0), (0, 2, 1))
    ordered = ops.sort(ops.where(positions < lengths, vectors, np.inf), axis=2)
    low, high = (ops.sum(ops.where(positions == rank // 2, ordered, 0), axis=2) for rank in (lengths - 1, lengths))
    return (low + high) / 2


def _scatter_rows(reduction: str | None, target: Tensor, indices: Tensor, rows: Tensor, factors: Tensor) -> Tensor:
    return ops.scatter_update(target, indices[:, None], rows if factors is None else rows * factors[:, None], reduction)


_multiply = compile_function(ops.matmul)
_SCATTERS = {each: compile_function(partial(_scatter_rows, each), donates=True) for each in ("add", "min", "max", None)}
