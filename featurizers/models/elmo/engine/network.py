"""ELMo's arithmetic in `keras.ops`: the word encoder and a step of the LSTM.

Products take their operands in the chosen precision; states, gates and outputs are float32.
"""

from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from featurizers.models.elmo.engine.backend import Tensor, compile_function, upload_array
from featurizers.models.elmo.engine.products import Layer, Products
from featurizers.models.elmo.weights import Cell, Weights
from featurizers.pooling.blocks import View

State = list[tuple[Tensor, Tensor]]
"""Each layer's memory [lanes, cells] and last output [lanes, width]."""
Layers = list[tuple[Layer, Layer]]
"""Each layer's gates and projection."""


class WordEncoder:
    def __init__(self, weights: Weights, products: Products) -> None:
        self.options, self.products = weights.options, products
        characters = upload_array(weights.characters, products.precision)
        convolutions = [products.create_layer(*dense) for dense in weights.convolutions]
        highways = [(products.create_layer(*gate), products.create_layer(*change)) for gate, change in weights.highways]
        self._convolve = partial(compile_function(self._apply_convolutions), (characters, convolutions))
        projection = products.create_layer(*weights.projection)
        self._transform = products.bind_weights(self._apply_highways, (highways, projection))

    def __call__(self, characters: np.ndarray) -> Tensor:
        """Map [words, characters] character ids to [words, width]."""
        return self._transform(self._convolve(characters))

    def _apply_convolutions(self, weights: tuple[Tensor, list[Layer]], characters: Tensor) -> Tensor:
        embedded = ops.take(weights[0], characters, axis=0)
        words, character_count, depth = embedded.shape
        pooled = []
        for kernel, bias in weights[1]:
            window = kernel.shape[0] // depth
            shifted = [embedded[:, n : character_count - window + n + 1] for n in range(window)]
            responses = ops.matmul(ops.reshape(ops.concatenate(shifted, axis=2), (-1, window * depth)), kernel)
            maxima = ops.max(_to_float32(ops.reshape(responses, (words, -1, *bias.shape))), axis=1)
            pooled.append(maxima + _to_float32(bias))
        return keras.activations.get(self.options.activation)(ops.concatenate(pooled, axis=1))

    def _apply_highways(self, weights: tuple[list[tuple[Layer, Layer]], Layer], x: Tensor) -> Tensor:
        for layers in weights[0]:
            x = _apply_highway(x, *(self.products.apply_layer(x, layer) for layer in layers))
        return _to_float32(self.products.apply_layer(x, weights[1]))


class Lstm:
    """The two layers of either direction."""

    def __init__(self, weights: Weights, products: Products) -> None:
        self.products, self.options, self.mix = products, weights.options, weights.mix.tolist()
        self.cell_count, self.width = weights.cells[0][0].projection.shape

    def prepare_layers(self, cells: list[Cell], skipped_rows: int = 0) -> Layers:
        """Return one direction's weights for `run_step`, without `skipped_rows` of the first layer's kernel."""
        forget_bias = np.repeat(np.array([0, 0, 1, 0], np.float32), self.cell_count)
        create_layer = self.products.create_layer
        return [
            (create_layer(cell.kernel[start:], cell.bias + forget_bias), create_layer(cell.projection))
            for cell, start in zip(cells, (skipped_rows, 0), strict=True)
        ]

    def create_state(self, lane_count: int) -> State:
        return [(ops.zeros((lane_count, self.cell_count)), ops.zeros((lane_count, self.width)))] * 2

    def run_step(
        self, layers: Layers, state: State, words: Tensor, carried: Tensor, word_gates: Tensor = None
    ) -> tuple[State, list[Tensor]]:
        """Return the next state, and both layers' outputs.

        words: [lanes, width]; carried: [lanes, 1], 0 where a text begins, else 1; word_gates: the product of `words`
        with the first layer's skipped rows, if there are any.
        """
        affine, clip = self.products.apply_layer, self.options.projection_clip
        inputs, updated = words, State()
        for (gates, projection), (memory, last) in zip(layers, state, strict=True):
            if updated or word_gates is None:
                products = [affine(ops.concatenate([inputs, last * carried], axis=1), gates)]
            else:
                products = [affine(last * carried, gates), word_gates]
            memory, exposed = _update_cell(products, memory, carried, np.float32(self.options.cell_clip))
            inputs = ops.clip(_to_float32(affine(exposed, projection)), -clip, clip)
            updated.append((memory, inputs))
        (_, first), (_, second) = updated
        return updated, [first, second + first if self.options.residual else second]

    def mix_layers(self, words: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return self.mix[0] * words + self.mix[1] * first + self.mix[2] * second

    def select_layers(self, view: View, direction: int, *layers: Tensor, mix_layers: Any = None) -> list[Tensor]:
        """Return a direction's parts of a view, from the word layer and both LSTM layers."""
        return [(mix_layers or self.mix_layers)(*layers)] if view == "own" else list(layers[direction:])


def _to_float32(x: Tensor) -> Tensor:
    return ops.cast(x, "float32")


def _clip_fast(x: Tensor, bound: Tensor) -> Tensor:
    """Clip `x` to ±`bound`. `ops.clip` is slower on a CPU, because it handles NaN."""
    return ops.where(x > bound, bound, ops.where(x < -bound, -bound, x))


def _approximate_tanh(x: Tensor) -> Tensor:
    """Return Padé's approximation: within 1e-4, far below the rounding of bfloat16, at half the cost."""
    x = _clip_fast(x, np.float32(4.97))
    square = x * x
    numerator = 135135 + square * (17325 + square * (378 + square))
    return x * numerator / (135135 + square * (62370 + square * (3150 + 28 * square)))


@compile_function
def _apply_highway(x: Tensor, gate: Tensor, change: Tensor) -> Tensor:
    return x + ops.sigmoid(_to_float32(gate)) * (ops.relu(_to_float32(change)) - x)


@compile_function
def _update_cell(products: list[Tensor], memory: Tensor, carried: Tensor, clip: Tensor) -> tuple[Tensor, Tensor]:
    """Return the new cell state, and the output before its projection."""
    tanh = ops.tanh if ops.dtype(products[0]) == "float32" else _approximate_tanh

    def compute_sigmoid(x: Tensor) -> Tensor:
        return 0.5 + 0.5 * tanh(0.5 * x)  # cheaper than by the exponential

    i, j, f, o = ops.split(sum(map(_to_float32, products)), 4, axis=1)
    memory = _clip_fast(compute_sigmoid(f) * carried * memory + compute_sigmoid(i) * tanh(j), clip)
    return memory, ops.cast(compute_sigmoid(o) * tanh(memory), products[0].dtype)
