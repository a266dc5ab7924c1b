"""The engine on a CPU, where arithmetic is the bottleneck: no product is computed twice."""

from collections.abc import Collection, Iterator
from functools import cache, partial

import numpy as np
from keras import ops

from featurizers.models.elmo.engine import packing
from featurizers.models.elmo.engine.backend import Tensor
from featurizers.models.elmo.engine.base import PAD, Engine, PackedBatch
from featurizers.models.elmo.engine.network import Layers, State
from featurizers.models.elmo.engine.products import create_fastest_products
from featurizers.models.elmo.layers import LaneLayout
from featurizers.models.elmo.weights import Weights
from featurizers.pooling.blocks import VectorBlock, View
from featurizers.threads import map_in_threads

LANE_COUNTS = (4, 16, 32, 64, 96, 128, 160, 192, 224, 256)
"""oneDNN needs its kernels in another layout for a single row, so a lone text gets four lanes."""
_RUN_STEPS = 32
_DISTINCT_WORDS_PER_LANE = 8
"""A run of steps also ends at this many distinct words per lane."""
_ENCODED_WORDS, _FEW_ENCODED_WORDS = 512, 16
"""In one call of the word encoder: for a batch, and for a lone sentence."""
_SHORT_WORD_LENGTH = 20


class CpuEngine(Engine):
    def __init__(self, weights: Weights, precision: str) -> None:
        super().__init__(weights, products := create_fastest_products(precision))
        self._widest_window = max(len(layer.kernel) for layer in weights.convolutions)
        # The first layer's input product depends on the word alone, so it is taken once for each distinct word.
        self._word_gates = [products.create_multiplier(first.kernel[: self.width]) for first, _ in weights.cells]
        layers = [self.lstm.prepare_layers(cells, skipped_rows=self.width) for cells in weights.cells]
        self._get_step = cache(
            lambda direction, views: products.bind_weights(partial(self._run_step, direction, views), layers[direction])
        )

    def _encode_words(self, characters: np.ndarray) -> tuple[Tensor, np.ndarray]:
        # Past one window of pure padding, more padding cannot change a maximum, so short words drop the rest.
        short_length = min(_SHORT_WORD_LENGTH, characters.shape[1])
        is_short = (characters[:, max(short_length - self._widest_window, 0) :] == PAD).all(axis=1)
        groups, rows, row_count = [], np.empty(len(characters), np.int32), 0
        for words, length in [(np.flatnonzero(is_short), short_length), (np.flatnonzero(~is_short), None)]:
            size = _ENCODED_WORDS if len(words) > 4 * _FEW_ENCODED_WORDS else _FEW_ENCODED_WORDS
            for start in range(0, len(words), size):
                group = words[start : start + size]
                groups.append(characters[np.resize(group, size), :length].astype(np.int32))
                rows[group], row_count = row_count + np.arange(len(group)), row_count + size
        return ops.concatenate(list(map_in_threads(self.encoder, groups, thread_count=2))), rows

    def _pack_texts(self, lengths: np.ndarray, holds_texts: bool) -> packing.Packing:
        return packing.pack_texts(lengths, LANE_COUNTS, holds_texts)

    def _run_direction(self, batch: PackedBatch, direction: int, views: Collection[View]) -> Iterator[VectorBlock]:
        lane_count, step = batch.packing.lanes, self._get_step(direction, frozenset(views))
        max_distinct, state, start = _DISTINCT_WORDS_PER_LANE * lane_count, self.lstm.create_state(lane_count), 0
        while start < batch.packing.steps:
            steps = batch.read_steps(start, min(start + _RUN_STEPS, batch.packing.steps), direction)
            count = packing.count_steps_within(steps.table_rows, max_distinct)
            distinct, rows = np.unique(steps.table_rows[:count], return_inverse=True)
            vectors = ops.take(batch.table, np.resize(distinct, max_distinct), axis=0)
            word_gates, outputs = self._word_gates[direction](vectors), []
            for step_rows, carried in zip(rows.astype(np.int32), steps.carried[:count], strict=True):
                state, output = step(state, vectors, word_gates, step_rows, carried[:, None])
                outputs.append(output)
            del word_gates  # the largest array here, which should not overlap with the next run's
            layout = LaneLayout(steps.tokens[:count].ravel(), steps.texts[:count].ravel())
            for view in views:
                vectors, first = ops.concatenate([x[view] for x in outputs]), self._get_first_column(view, direction)
                yield VectorBlock(view, slice(first, first + vectors.shape[1]), layout, vectors)
            start += count

    def _run_step(
        self,
        direction: int,
        views: frozenset[View],
        layers: Layers,
        state: State,
        vectors: Tensor,
        word_gates: Tensor,
        rows: Tensor,
        carried: Tensor,
    ) -> tuple[State, dict[View, Tensor]]:
        """Return the next state, and this direction's [lanes, columns] of each view. `rows` [lanes] are the words."""
        words = ops.take(vectors, rows, axis=0)
        state, outputs = self.lstm.run_step(layers, state, words, carried, ops.take(word_gates, rows, axis=0))
        parts = {view: self.lstm.select_layers(view, direction, words, *outputs) for view in views}
        return state, {view: ops.concatenate(parts[view], axis=1) for view in views}
