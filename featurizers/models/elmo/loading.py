"""Open an ELMo model, and decide once how it is to be run."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from keras import ops

from featurizers.models.elmo.engine.backend import find_gpu, get_device_name, get_engine_name
from featurizers.models.elmo.engine.base import Engine
from featurizers.models.elmo.engine.cpu_engine import CpuEngine
from featurizers.models.elmo.engine.gpu_engine import GpuEngine
from featurizers.models.elmo.engine.products import create_fastest_products
from featurizers.models.elmo.weights import SIZES, Weights, create_untrained_weights, is_module, read_bilm
from featurizers.models.embedder import WordModel
from featurizers.models.precision import TOLERANCES, choose_by_accuracy, choose_precision, compute_relative_error
from featurizers.storage import cache

EncodeProbes = Callable[[WordModel], np.ndarray]


def read_weights(name: str, path: Path | None) -> Weights:
    if path is None:
        return create_untrained_weights(SIZES[name.partition(":")[2]])
    if is_module(path):
        from featurizers.models.elmo.module import read_module

        return read_module(path)
    return read_bilm(path)


class Loader:
    """Reads one model's weights once for its checks and the engine that follows them."""

    def __init__(self, name: str, path: Path | None, digest: str) -> None:
        self.name, self.path = name, path
        self._cache_key = digest, get_engine_name(), get_device_name()
        self._engines: dict[str, Engine] = {}

    def open_model(self, precision: str, own_graph: bool) -> WordModel:
        """Return the model, and free what only the checks needed."""
        if own_graph and self.path:
            from featurizers.models.elmo.module import ModuleGraph

            model: WordModel = ModuleGraph(self.path)
        else:
            model = self._get_engine(precision)
        get_loader.cache_clear()
        return model

    def needs_own_graph(self, encode_probes: EncodeProbes) -> bool:
        """Return whether this is a module whose output differs from the engine's output for the same weights."""

        def compare_vectors() -> str:
            import tensorflow as tf

            from featurizers.models.elmo.module import ModuleGraph

            assert self.path
            # Not the module's output "default", in which versions 1 and 2 count the padding.
            expected = encode_probes(ModuleGraph(self.path))
            try:
                error = compute_relative_error(encode_probes(self._get_engine("float32")), expected)
            except tf.errors.NotFoundError:
                return "differs"
            return "agrees" if error <= TOLERANCES["float32"] else "differs"

        if not is_module(self.path):
            return False
        return cache.get_cached_value("module-checks", repr(self._cache_key), compare_vectors) == "differs"

    def choose_precision(self, encode_probes: EncodeProbes) -> str:
        def compute_vectors(precision: str) -> np.ndarray:
            return encode_probes(self._get_engine(precision))

        if gpu := find_gpu():
            return choose_by_accuracy("bfloat16", self._cache_key, compute_vectors) if gpu.has_bfloat16 else "float32"
        layer_weights = self._model_weights.cells[0][0].kernel.size
        return choose_precision(self._cache_key, layer_weights, _prepare_product, compute_vectors)

    @cached_property
    def _model_weights(self) -> Weights:
        return read_weights(self.name, self.path)

    def _get_engine(self, precision: str) -> Engine:
        if precision not in self._engines:
            self._engines[precision] = (GpuEngine if find_gpu() else CpuEngine)(self._model_weights, precision)
        return self._engines[precision]


get_loader = lru_cache(maxsize=1)(Loader)


def _prepare_product(precision: str) -> Callable[[], object]:
    multiply = create_fastest_products(precision).create_multiplier(np.ones((2048, 2048), np.float32))
    x = ops.ones((256, 2048))
    return lambda: ops.convert_to_numpy(multiply(x)[0, 0])
