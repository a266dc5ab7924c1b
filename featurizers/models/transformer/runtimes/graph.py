"""BERT's layers as an OpenVINO graph.

Every layer norm's scale and shift are folded into the products that follow it. That computes the same, and halves the
error of bfloat16, because what gets rounded is then centred and evenly scaled.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from featurizers.models.transformer.config import Config
from featurizers.models.transformer.runtimes.openvino_import import openvino
from featurizers.models.transformer.weights import convert_to_float32

op = openvino.opset13
Node = Any


@dataclass(frozen=True)
class Affine:
    """A linear layer with `weight` [outputs, inputs], or a layer norm with `weight` [inputs]."""

    weight: np.ndarray
    bias: np.ndarray

    def apply_to_vector(self, vector: np.ndarray) -> np.ndarray:
        # Not `@`, here and in bert.py: the threads that BLAS wakes would go on spinning on OpenVINO's cores.
        return self.bias + np.einsum("oi,i->o", self.weight, vector)

    def fold_norm(self, norm: "Affine") -> "Affine":
        return Affine(self.weight * norm.weight, self.apply_to_vector(norm.bias))


Weights = Mapping[str, np.ndarray]


def read_last_norm(weights: Weights, layer: int) -> Affine:
    """Return the scale and shift that turn the graph's output for a layer into that layer's states."""
    return _read_weight(weights, f"encoder.layer.{layer - 1}.output.LayerNorm" if layer else "embeddings.LayerNorm")


def build_graph(config: Config, weights: Weights, layers: Sequence[int]) -> Any:
    """Return a graph with an output [pieces, tokens, width] for each of `layers`.

    Inputs: summed embeddings [pieces, tokens, width], and a mask [pieces, 1, 1, tokens] to add to attention scores.
    """
    width, heads = config.shape.width, config.architecture["num_attention_heads"]
    activation = config.architecture.get("hidden_act", "gelu")
    read = partial(_read_weight, weights)

    def standardize_states(x: Node) -> Node:
        return op.mvn(x, np.array([2]), True, config.architecture.get("layer_norm_eps", 1e-12), "inside_sqrt")

    def split_heads(x: Node) -> Node:
        return op.transpose(op.reshape(x, np.array([0, 0, heads, width // heads]), True), np.array([0, 2, 1, 3]))

    def add_residual(inner: Node, output: Affine, x: Node, norm: Affine) -> Node:
        update = _add_linear(inner, output.weight, output.bias + norm.bias)
        return standardize_states(op.add(op.multiply(x, _create_constant(norm.weight)), update))

    def add_attention(x: Node, norm: Affine, name: str) -> Node:
        query, key, value = (read(f"{name}.self.{part}").fold_norm(norm) for part in ("query", "key", "value"))
        # The keys' bias moves all of a token's scores alike, and the values' passes through the weighted mean.
        parts = _add_linear(x, query.weight, query.bias), _add_linear(x, key.weight), _add_linear(x, value.weight)
        mixed = op.scaled_dot_product_attention(*map(split_heads, parts), mask)
        mixed = op.reshape(op.transpose(mixed, np.array([0, 2, 1, 3])), np.array([0, 0, width]), True)
        output = read(f"{name}.output.dense")
        return add_residual(mixed, Affine(output.weight, output.apply_to_vector(value.bias)), x, norm)

    def add_feed_forward(x: Node, norm: Affine, name: str) -> Node:
        first = read(f"{name}.intermediate.dense").fold_norm(norm)
        inner = _add_linear(x, first.weight, first.bias)
        inner = op.relu(inner) if activation == "relu" else op.gelu(inner, "erf" if activation == "gelu" else "tanh")
        return add_residual(inner, read(f"{name}.output.dense"), x, norm)

    embeddings, mask = op.parameter([-1, -1, width], np.float32), op.parameter([-1, 1, 1, -1], np.float32)
    outputs = [standardize_states(embeddings)]
    for layer in range(config.shape.layers):
        name = f"encoder.layer.{layer}"
        middle = add_attention(outputs[-1], read_last_norm(weights, layer), f"{name}.attention")
        outputs.append(add_feed_forward(middle, read(f"{name}.attention.output.LayerNorm"), name))
    return openvino.Model([outputs[layer] for layer in layers], [embeddings, mask])


def build_product_graph(rows: int, size: int) -> Any:
    """Return a graph of one matrix product, for timing."""
    x = op.parameter([1, rows, size], np.float32)
    return openvino.Model([_add_linear(x, np.random.default_rng(0).random((size, size), np.float32))], [x])


def _read_weight(weights: Weights, name: str) -> Affine:
    return Affine(convert_to_float32(weights[f"{name}.weight"]), convert_to_float32(weights[f"{name}.bias"]))


def _add_linear(x: Node, weight: np.ndarray, bias: np.ndarray | None = None) -> Node:
    y = op.matmul(x, _create_constant(weight), False, True)
    return y if bias is None else op.add(y, _create_constant(bias[None, None]))


def _create_constant(array: np.ndarray) -> Node:
    return op.constant(array, shared_memory=True)
