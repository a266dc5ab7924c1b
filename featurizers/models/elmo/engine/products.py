"""Two ways to multiply by weights. The network is written once, against either."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from featurizers.models.elmo.engine import backend
from featurizers.models.elmo.engine.backend import Tensor, compile_function, upload_array

Layer = tuple[Tensor, Tensor]
"""A kernel and a bias."""


class Products:
    """XLA compiles whole functions, products and all."""

    def __init__(self, precision: str) -> None:
        self.precision = precision

    def create_layer(self, kernel: np.ndarray, bias: np.ndarray | None = None) -> Layer:
        bias = np.zeros(kernel.shape[-1], np.float32) if bias is None else bias
        return upload_array(kernel.reshape(-1, len(bias)), self.precision), upload_array(bias, self.precision)

    def apply_layer(self, x: Tensor, layer: Layer) -> Tensor:
        """Return `x @ kernel + bias` in the chosen precision. Call it inside a bound function."""
        return ops.matmul(ops.cast(x, self.precision), layer[0]) + layer[1]

    def bind_weights(self, function: Callable[..., Any], weights: Any) -> Callable[..., Any]:
        """Return the compiled `function`, with `weights` as its first argument."""
        return partial(compile_function(function), weights)

    def create_multiplier(self, kernel: np.ndarray) -> Callable[[Tensor], Tensor]:
        """Return the function `x @ kernel`."""
        return self.bind_weights(lambda layer, x: self.apply_layer(x, layer), self.create_layer(kernel))


class PackedProducts(Products):
    """oneDNN multiplies, and keeps each kernel in the layout that it reads fastest. XLA would repack it every step.

    TensorFlow arranges this by itself only for constants of a graph, at seconds and gigabytes for ELMo's. So we ask
    for the operation by name. Each instance caches its first kernel, which `bind_weights` makes safe.
    """

    def apply_layer(self, x: Tensor, layer: Layer) -> Tensor:
        from tensorflow.compat import v1 as tf

        value, (kernel, bias) = tf.AttrValue, layer
        attributes = {
            "T": value(type=kernel.dtype.as_datatype_enum),
            "fused_ops": value(list=value.ListValue(s=[b"BiasAdd"])),
            "num_args": value(i=1),
            "is_filter_const": value(b=True),
            "_kernel": value(s=b"MklNameChangeOp"),
        }
        operands = [tf.cast(x, kernel.dtype), kernel, bias]
        product = tf.get_default_graph().create_op("_MklNativeFusedMatMul", operands, name="affine", attrs=attributes)
        return tf.ensure_shape(product.outputs[0], (None, *bias.shape))

    def bind_weights(self, function: Callable[..., Any], weights: Any) -> Callable[..., Any]:
        """Return a graph that is specific to `weights`, and accepts any row count."""
        import tensorflow as tf

        graph = tf.function(lambda *arguments: function(weights, *arguments), autograph=False)
        traced: list[Callable[..., Any]] = []

        def call_graph(*arguments: Any) -> Any:
            if not traced:
                shapes = keras.tree.map_structure(lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), arguments)
                traced.append(graph.get_concrete_function(*shapes))
            return traced[0](*arguments)

        return call_graph


def create_fastest_products(precision: str) -> Products:
    """Return `PackedProducts` where supported. Without AVX-512, oneDNN aborts the process on bfloat16."""
    has_avx512 = {"AVX512_SKX", "X86_V4"} & set(backend.list_simd_extensions())
    packs = not backend.ON_JAX and not backend.find_gpu() and sys.platform == "linux" and has_avx512
    return PackedProducts(precision) if packs else Products(precision)
