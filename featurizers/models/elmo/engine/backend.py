"""The operations that differ between Keras's TensorFlow and JAX backends."""

import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np

from featurizers.storage.cache import get_cache_root

Tensor = Any
ON_JAX = keras.backend.backend() == "jax"
_ENGINE_VERSION = 3
"""Increment it when the engine's arithmetic or the checks change, to invalidate the cached checks."""

if ON_JAX:
    import jax
else:
    import tensorflow as tf


class Gpu(NamedTuple):
    name: str
    has_bfloat16: bool
    """Whether it is of the Ampere generation or later."""


def compile_function(function: Callable[..., Any], donates: bool = False) -> Callable[..., Any]:
    """Compile with XLA, once per set of shapes. If it `donates` its first argument, the result may reuse its memory."""
    if ON_JAX:
        return jax.jit(jax.default_matmul_precision("highest")(function), donate_argnums=(0,) * donates)
    return tf.function(function, jit_compile=True, autograph=False)


def upload_array(array: np.ndarray, dtype: str) -> Tensor:
    """Convert on the host, since on JAX a conversion on the device is compiled for each shape."""
    if ON_JAX:
        return jax.device_put(array.astype(dtype, copy=False))
    return keras.ops.cast(array, dtype)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TensorFlow's rounding of float32 products to TF32 on a GPU. `compile_function` does so for JAX."""
    if "tensorflow" not in sys.modules:
        yield
        return

    from tensorflow import config

    allowed = config.experimental.tensor_float_32_execution_enabled()
    config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        config.experimental.enable_tensor_float_32_execution(allowed)


def find_gpu() -> Gpu | None:
    """Return the GPU that the backend computes on, if any."""
    if ON_JAX:
        device = jax.devices()[0]
        return Gpu(device.device_kind, float(device.compute_capability) >= 8) if device.platform == "gpu" else None
    if not (devices := tf.config.get_visible_devices("GPU")):
        return None
    details = tf.config.experimental.get_device_details(devices[0])
    return Gpu(details.get("device_name", "GPU"), details.get("compute_capability", (0, 0)) >= (8, 0))


def list_simd_extensions() -> list[str]:
    return np.show_config("dicts")["SIMD Extensions"].get("found", [])


def get_engine_name() -> str:
    """Return the engine's name, with the versions that its output depends on."""
    library = jax if ON_JAX else tf
    return f"ELMo {_ENGINE_VERSION}, Keras {keras.__version__}, {library.__name__} {library.__version__}"


def get_device_name() -> str:
    return gpu.name if (gpu := find_gpu()) else " ".join([platform.machine(), *list_simd_extensions()])


def configure_backend(threads: int) -> None:
    """Limit the process to `threads`. Call it before the first computation."""
    if ON_JAX:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    else:
        # Two threads do best with a direction each.
        tf.config.threading.set_intra_op_parallelism_threads(1 if threads == 2 else threads)
        tf.config.threading.set_inter_op_parallelism_threads(min(threads, 2))
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
