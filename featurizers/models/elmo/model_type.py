"""ELMo as a `Model`. Keras is imported only by the methods that run it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from featurizers.errors import InputError, require_extra
from featurizers.features import Features, Sequences
from featurizers.models.components import ModelDescription, ModelFiles, ModelRuntime
from featurizers.models.elmo.weights import SIZES, Size, find_bilm_files, is_module, read_bilm
from featurizers.models.embedder import Embedder, WordModel
from featurizers.models.encoder import FittedState
from featurizers.models.model import Method, Model, TextSize
from featurizers.models.pooled import PooledCost, PooledFactory, PooledModel
from featurizers.models.precision import PROBES
from featurizers.pooling.blocks import View
from featurizers.sources.object_store import locate_path
from featurizers.sources.source import Source
from featurizers.sources.web import Web

HUB_MODULE = "https://tfhub.dev/google/elmo/3"
ALLENAI_VARIABLE = "EMBEDPOOL_ALLENAI_URL"
_ALLENAI_URL = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo"
_ALLENAI_MODELS = {
    "small": "2x1024_128_2048cnn_1xhighway",
    "medium": "2x2048_256_2048cnn_1xhighway",
    "original": "2x4096_512_2048cnn_2xhighway",
    "5.5b": "2x4096_512_2048cnn_2xhighway_5.5B",
}
_WEIGHTS_PER_SECOND = 150e9
"""Weights times words, on one core."""
_WEIGHTS_READ_PER_SECOND = 13e9
"""Every step reads all the weights, however few lanes it has."""
_WORD_SECONDS, _STEP_SECONDS = 25e-6, 1e-3
"""The fixed overhead per word and per step."""
_OWN_GRAPH_FACTOR = 10
_PACKAGES = ("h5py", "keras", "tensorflow")


class ElmoFiles(ModelFiles["ElmoModel"]):
    def locate_source(self) -> Source:
        """A keyword takes precedence over a directory of the same name, which `./small` selects."""
        keyword, _, size = (name := self.model.source.lower()).partition(":")
        if keyword == "untrained":
            if size and size not in SIZES:
                raise InputError(f"There is no ELMo size {size!r}. The sizes are {', '.join(SIZES)}.")
            return Source(f"untrained:{size or 'original'}")
        if stem := _ALLENAI_MODELS.get(name):
            base = f"{os.environ.get(ALLENAI_VARIABLE, _ALLENAI_URL)}/{stem}/elmo_{stem}"
            return Web(name, self.model.source_advice, (f"{base}_options.json", f"{base}_weights.hdf5"))
        if keyword in ("http", "https"):
            url = self.model.source + ("&" if "?" in self.model.source else "?") + "tf-hub-format=compressed"
            return Web(self.model.source, self.model.source_advice, (url,), is_archive=True)
        return locate_path(self.model.source, self.model.source_advice)

    def list_files(self, path: Path) -> list[Path]:
        if path.is_file():
            raise InputError(f"{path} is a file. {self.model.source_advice}")
        return super().list_files(path) if is_module(path) else list(find_bilm_files(path))

    def validate_model(self) -> None:
        with self.open_pinned_path() as path:
            if path and not is_module(path):
                self.model.runtime.check_installation()
                read_bilm(path)


class ElmoFactory(PooledFactory["ElmoModel"]):
    def load_weights(self) -> WordModel:
        self.model.runtime.check_installation()
        from featurizers.models.elmo import loading

        with self.model.files.open_pinned_path() as path:
            loader = loading.get_loader(self.model.source, path, self.model.digest)
            return loader.open_model(self.model.precision, self.model.own_graph)

    def round_features(self, method: Method, features: Features) -> Features:
        """Every word of `concat` has a vector of its own, so they are kept in half precision."""
        if isinstance(features, Sequences):
            return Sequences(features.table.astype(np.float16), features.ids)
        return features

    def list_requirements(self, methods: Sequence[Method]) -> list[str]:
        require_extra("elmo", _PACKAGES, "ELMo")
        return [*super().list_requirements(methods), *_PACKAGES]


class ElmoRuntime(ModelRuntime["ElmoModel"]):
    def check_installation(self) -> None:
        """A GPU node needs no TensorFlow if it has JAX."""
        require_extra("elmo", ["keras", "jax" if find_spec("jax") else "tensorflow"], "ELMo")

    @property
    def needs_precision_check(self) -> bool:
        return super().needs_precision_check or is_module(self.model.files.locate_source().find_local_path())

    def resolve_precision(self) -> ElmoModel:
        self.check_installation()
        from featurizers.models.elmo import loading

        with self.model.files.open_pinned_path() as path:
            loader = loading.get_loader(self.model.source, path, self.model.digest)
            if loader.needs_own_graph(encode_probes):
                return replace(self.model, precision="float32", own_graph=True)
            if self.model.precision == "auto":
                return replace(self.model, precision=loader.choose_precision(encode_probes))
        return self.model

    def matches_precision(self, precision: str) -> bool:
        return self.model.own_graph or super().matches_precision(precision)

    def claim_hardware(self, threads: int, gpu: bool) -> None:
        self.check_installation()
        if gpu:  # TensorFlow's CUDA libraries conflict with PyTorch's. On a CPU it is faster than JAX.
            os.environ["KERAS_BACKEND"] = "jax"
        from featurizers.models.elmo.engine import backend

        backend.configure_backend(threads)

    def find_gpu_problem(self) -> str | None:
        if problem := super().find_gpu_problem():
            return problem
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch may share the GPU
        import jax

        return None if any(device.platform == "gpu" for device in jax.devices()) else "JAX cannot use it."


class ElmoCost(PooledCost["ElmoModel"]):
    concat_value_bytes = 2

    def estimate_size(self) -> Size:
        """Return the known size nearest to the files' byte count. Reading a module would need TensorFlow."""
        if not (weights := self.count_file_bytes() / 4):
            return SIZES.get(self.model.source.removeprefix("untrained:"), SIZES["original"])
        return min(SIZES.values(), key=lambda size: abs(size.weight_count - weights))

    def estimate_width(self, view: View) -> int:
        return self.estimate_size().width * (2 if view == "own" else 5)

    def estimate_seconds(self, size: TextSize) -> float:
        """The longest text takes a step for each word, even once all other lanes stand idle."""
        weights = self.estimate_size().weight_count
        word, step = weights / _WEIGHTS_PER_SECOND + _WORD_SECONDS, weights / _WEIGHTS_READ_PER_SECOND + _STEP_SECONDS
        return size.words * word * (_OWN_GRAPH_FACTOR if self.model.own_graph else 1) + size.longest * step


class ElmoDescription(ModelDescription["ElmoModel"]):
    @property
    def title(self) -> str:
        if self.origin == "published":
            return f"ELMo {self.model.source.partition('://')[2] or self.model.source}"
        return f"ELMo {self.model.source}" if self.origin == "untrained" else super().title

    @property
    def origin(self) -> str:
        return "untrained" if self.model.source.startswith("untrained") else super().origin

    def get_metadata(self) -> dict[str, str]:
        return super().get_metadata() | {"engine": "module" if self.model.own_graph else "embedpool"}

    def list_notices(self) -> list[str]:
        notice = (
            "This ELMo module computes something other than standard ELMo, so its own graph is used. "
            "The values are right, but it is many times slower."
        )
        return [notice] if self.model.own_graph else []


@dataclass(frozen=True)
class ElmoModel(PooledModel):
    type_name = "elmo"
    summary = "pooled word vectors that depend on their context"
    poolings = ("native", "mean", "idf", "sif", "max", "pmeans", "median", "concat")
    default_poolings = ("native", "mean", "idf", "median", "concat")
    is_neural = True
    source_advice = "Give --elmo a local model directory, a TF-Hub handle, small, medium, original, 5.5b or untrained."
    libraries = ("tensorflow", "keras", "jax")
    gpu_modules = ("jax_plugins",)
    demo_sources = ("small", "untrained:small")
    stored_keys = (*Model.stored_keys, "own_graph")

    own_graph: bool = False
    """Whether a module is run by its own graph instead of our engine."""

    files = ElmoFiles()
    factory = ElmoFactory()
    runtime = ElmoRuntime()
    cost = ElmoCost()
    description = ElmoDescription()

    @classmethod
    def get_default_source(cls, language: str) -> str | None:
        return HUB_MODULE if language == "en" else None

    @property
    def features_key(self) -> tuple[object, ...]:
        return *super().features_key, self.own_graph


def encode_probes(model: WordModel) -> np.ndarray:
    embedder = Embedder(model, ElmoModel("elmo").list_methods(["native"]), "plain", FittedState())
    return np.asarray(embedder.encode_texts(PROBES)["elmo-native"])
