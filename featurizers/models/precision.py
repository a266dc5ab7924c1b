"""The rule for `--precision auto`: 16 bits where the hardware runs them faster and the model stays accurate."""

from collections.abc import Callable
from timeit import timeit

import numpy as np
import pyarrow as pa

from featurizers.storage import cache

TOLERANCES = {"float32": 1e-4, "float16": 0.005, "bfloat16": 0.01}
"""The largest `compute_relative_error` that each precision may have."""
PROBES = pa.array(
    [
        "the cat ate apple",
        "Naïve, but \u201cfun\u201d!<br />10/10 映画 " + "long" * 14,
        "I had not expected much of this film , and for the first hour it gave me no reason to think again . " * 3,
        "No",
    ],
    pa.large_string(),
)
"""The texts on which a model's accuracy is judged."""

_MIN_SPEEDUP = 1.25
_MIN_LAYER_WEIGHTS = 2**20
_TIMING_COUNT = 12

Product = Callable[[str], Callable[[], object]]
"""Given a precision, prepares one large matrix product in it. Calling the result computes that product."""
ProbeVectors = Callable[[str], np.ndarray]
"""Given a precision, returns the vectors of `PROBES`."""
CacheKey = tuple[str, ...]
"""The model's digest, the library that runs it with its version, and the processor. Rounding depends on all three."""


def compute_relative_error(vectors: np.ndarray, expected: np.ndarray) -> float:
    """Return the maximum over rows of the distance from `expected`, relative to its norm."""
    return float(np.max(np.linalg.norm(vectors - expected, axis=1) / np.linalg.norm(expected, axis=1)))


def is_bfloat16_faster(product: Product) -> bool:
    """Compare the minima of alternating timings, so that other load on the machine does not affect the result."""
    products = product("float32"), product("bfloat16")
    float32, bfloat16 = np.min([[timeit(run, number=1) for run in products] for _ in range(_TIMING_COUNT)], axis=0)
    return bool(float32 > _MIN_SPEEDUP * bfloat16)


def choose_precision(cache_key: CacheKey, layer_weights: int, product: Product, vectors: ProbeVectors) -> str:
    """Return "bfloat16" or "float32". `layer_weights` counts the weights of one layer."""
    # In a smaller model, products are not where the time goes.
    if layer_weights < _MIN_LAYER_WEIGHTS or not is_bfloat16_faster(product):
        return "float32"
    return choose_by_accuracy("bfloat16", cache_key, vectors)


def choose_by_accuracy(precision: str, cache_key: CacheKey, vectors: ProbeVectors) -> str:
    """Return `precision` if the `PROBES`' vectors in it are within its tolerance of float32, else "float32"."""

    def compare_vectors() -> str:
        error = compute_relative_error(vectors(precision), vectors("float32"))
        return precision if error <= TOLERANCES[precision] else "float32"

    return cache.get_cached_value("precision-checks", repr(cache_key), compare_vectors)
