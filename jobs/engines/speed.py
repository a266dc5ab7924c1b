"""This machine's slowdown: the ratio of one core's seconds to those of `CostEstimator`'s formulas.

Each probe is timed once per machine and cached, so that the same command gets the same plan.
"""

import platform
from collections.abc import Callable
from functools import partial
from time import thread_time
from timeit import repeat

import numpy as np

from featurizers.models.registry import prepare_neural_probe
from featurizers.storage import cache

_SCALAR_SECONDS = 1.5e-3
_PRODUCT_SECONDS = 1.7e-3
"""The time of each probe on a core whose slowdown is 1."""
_FLOAT32_SHARE = 0.15
"""A neural model's work outside its matrix products, as a fraction of their time in float32."""


def measure_scalar_slowdown() -> float:
    """Return the slowdown of everything but neural models, which is bound by hashing and memory access."""
    return _measure_seconds("scalar") / _SCALAR_SECONDS


def measure_neural_slowdown(precision: str) -> float:
    """Return the slowdown of a neural model on a CPU. Without hardware support, bfloat16 is timed as float32."""
    float32 = _measure_seconds("float32")
    fastest = float32 if precision == "float32" else min(float32, _measure_seconds("bfloat16"))
    return (fastest + _FLOAT32_SHARE * float32) / _PRODUCT_SECONDS


def _measure_seconds(probe: str) -> float:
    """Return the minimum CPU time of `probe`: "scalar", or the precision of a matrix product."""
    key = f"{probe} {platform.node()} {np.show_config('dicts')['SIMD Extensions']}"
    time_probe = partial(repeat, timer=thread_time, number=1, repeat=10)
    return float(cache.get_cached_value("speeds", key, lambda: str(min(time_probe(_prepare_probe(probe))))))


def _prepare_probe(probe: str) -> Callable[[], object]:
    if probe == "scalar":
        return lambda: {str(number) for number in range(10_000)}
    return prepare_neural_probe(probe)
