"""The engine on a GPU, where each new shape costs a compilation and the host must stay ahead of the device.

A run of steps always has `RUN_WORDS` rows, in one of two lane counts, and is a single call that does not block.
"""

from collections.abc import Collection, Iterator

import numpy as np
from keras import ops

from featurizers.models.elmo.engine import packing
from featurizers.models.elmo.engine.backend import Tensor, compile_function
from featurizers.models.elmo.engine.base import Engine, PackedBatch
from featurizers.models.elmo.engine.device_pooling import DeviceBlock, DeviceReducer, round_up, take_rows
from featurizers.models.elmo.engine.network import Layers, State
from featurizers.models.elmo.engine.products import Products
from featurizers.models.elmo.layers import LaneLayout
from featurizers.models.elmo.weights import Weights
from featurizers.pooling.blocks import VectorBlock, View

LANE_COUNTS = (128, 1024)
RUN_WORDS = 2**16
ENCODED_WORDS = 4096
"""In one call of the word encoder."""
_MIN_ENCODER_CALLS = 32
"""The table of word vectors has room for this many calls, or for a power of two more."""


class GpuEngine(Engine):
    reducer_type = DeviceReducer

    def __init__(self, weights: Weights, precision: str) -> None:
        super().__init__(weights, Products(precision))
        self._layers = list(map(self.lstm.prepare_layers, weights.cells))
        self._run_compiled, self._mix_layers = compile_function(self._run_steps), compile_function(self.lstm.mix_layers)

    def _encode_words(self, characters: np.ndarray) -> tuple[Tensor, np.ndarray]:
        call_count = -(-len(characters) // ENCODED_WORDS)
        groups = np.resize(characters, (call_count, ENCODED_WORDS, characters.shape[1])).astype(np.int32)
        vectors = list(map(self.encoder, groups))
        padding = vectors[:1] * (round_up(call_count, _MIN_ENCODER_CALLS) - call_count)
        return _concatenate(vectors + padding), np.arange(len(characters), dtype=np.int32)

    def _pack_texts(self, lengths: np.ndarray, holds_texts: bool) -> packing.Packing:
        return packing.pack_texts(lengths, LANE_COUNTS, holds_texts, RUN_WORDS)

    def _run_direction(self, batch: PackedBatch, direction: int, views: Collection[View]) -> Iterator[VectorBlock]:
        state, step_count = self.lstm.create_state(batch.packing.lanes), RUN_WORDS // batch.packing.lanes
        for start in range(0, batch.packing.steps, step_count):
            steps = batch.read_steps(start, start + step_count, direction)
            words = take_rows(batch.table, steps.table_rows.ravel())
            state, outputs = self._run_compiled(self._layers[direction], state, words, steps.carried)
            layout = LaneLayout(steps.tokens.ravel(), steps.texts.ravel())
            for view in views:
                parts = self.lstm.select_layers(view, direction, words, *outputs, mix_layers=self._mix_layers)
                for index, vectors in enumerate(parts):
                    first = self._get_first_column(view, direction) + index * self.width
                    yield DeviceBlock(view, slice(first, first + self.width), layout, vectors)

    def _run_steps(self, layers: Layers, state: State, words: Tensor, carried: Tensor) -> tuple[State, list[Tensor]]:
        """Return the last state, and both layers' outputs, which like `words` are [steps * lanes, width]."""
        step_count, lane_count = carried.shape

        def run_step(step: Tensor, loop_state: tuple[State, list[Tensor]]) -> tuple[State, list[Tensor]]:
            (state, outputs), corner = loop_state, (step * lane_count, 0)
            step_words = ops.slice(words, corner, (lane_count, self.width))
            state, step_outputs = self.lstm.run_step(layers, state, step_words, carried[step][:, None])
            return state, [ops.slice_update(x, corner, update) for x, update in zip(outputs, step_outputs, strict=True)]

        return ops.fori_loop(0, step_count, run_step, (state, [ops.zeros_like(words)] * 2))


_concatenate = compile_function(ops.concatenate)
