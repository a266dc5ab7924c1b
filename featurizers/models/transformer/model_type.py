"""A sentence-embedding model as a `Model`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import ClassVar

import pyarrow as pa

from featurizers.errors import InputError
from featurizers.models.components import CostEstimator, EncoderFactory, ModelDescription, ModelFiles, ModelRuntime
from featurizers.models.encoder import Encoder, FittedState
from featurizers.models.model import Method, Model, TextSize
from featurizers.models.transformer import loading
from featurizers.models.transformer.config import Config, Shape, read_config, select_inner_layers
from featurizers.models.transformer.loading import Hardware
from featurizers.models.transformer.prompts import get_classification_prompt
from featurizers.sources.hugging_face import HuggingFace
from featurizers.sources.object_store import locate_path
from featurizers.sources.source import Source
from featurizers.storage import cache

ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_DEFAULTS_SHAPE = Shape(layers=12, width=384, inner=1536, window=512)
_VERSION_2_PATTERNS = ["*.json", "*.txt", "*.model", "*.safetensors", "*_Dense/*"]
_PATTERNS = [*_VERSION_2_PATTERNS, "*.jinja", "*.codes"]
_IGNORED_PATTERNS = ["onnx/*", "openvino/*"]
_TOKENS_PER_WORD = 1.3
_TOKENS_PER_TEXT = 4
_PRODUCTS_PER_SECOND = 1.4e11
"""Between float32's and bfloat16's. The precision is chosen by timing, so `estimate_seconds` must not depend on it."""
_STATIC_TOKENS_PER_SECOND = 5e5


class TransformerFiles(ModelFiles["TransformerModel"]):
    def locate_source(self) -> Source:
        source, advice = self.model.source, self.model.source_advice
        name = f"sentence-transformers/{source}" if re.fullmatch(r"\w[\w.-]*", source) else source
        patterns = {"allow_patterns": _PATTERNS, "ignore_patterns": _IGNORED_PATTERNS}
        repo = HuggingFace(name, advice, self.model.revision, patterns=patterns, is_pinned=self._has_digest)
        return locate_path(source, advice, repo if HuggingFace.is_repo(name) else None)

    def list_files(self, path: Path) -> list[Path]:
        if path.is_file():
            raise InputError(f"{path} is a file. {self.model.source_advice}")
        paths = super().list_files(path)
        if not isinstance(self.locate_source(), HuggingFace):
            return paths
        # Other programs add files to the same snapshot. Earlier releases computed the digest of other selections.
        selections = [_select_files(paths, path, _PATTERNS), _select_files(paths, path, _VERSION_2_PATTERNS), paths]
        digest = self.model.digest
        return next((files for files in selections if digest and cache.compute_digest(files) == digest), selections[0])

    def pin_model(self) -> TransformerModel:
        model = super().pin_model()
        if self.model.prompt is not None or self.model.version == 1:
            return model
        with replace(model, prompt="").files.open_config() as config:
            return replace(model, prompt=model.files.get_prompt(config))

    def validate_model(self) -> None:
        with self.open_config() as config:
            loading.require_library(config.library, self.model.description.title, config.unsupported)

    def list_required_files(self, path: Path) -> list[Path]:
        """Omit other formats of the same weights, which a clone of a model's repo often holds."""
        if self._read_config(path).library != "openvino":
            return self.list_files(path)
        return _select_files(self.list_files(path), path, _PATTERNS)

    @contextmanager
    def open_config(self) -> Iterator[Config]:
        with self.open_pinned_path() as path:
            assert path
            yield self._read_config(path)

    def find_local_config(self) -> Config | None:
        """Return the config without downloading, or None if the files are missing or damaged."""
        try:
            return self._read_config(path) if (path := self.locate_source().find_local_path()) else None
        except (ValueError, KeyError, OSError):
            return None

    def _read_config(self, path: Path) -> Config:
        return read_config(path, self.model.source, strict=self.model.version >= 3)

    def _has_digest(self, path: Path) -> bool:
        """Earlier versions may have been fitted on a snapshot that lacks files, or whose tree is not cached."""
        digest = self.model.digest
        return self.model.version < 3 and bool(digest) and cache.compute_digest(self.list_files(path)) == digest

    def get_prompt(self, config: Config) -> str:
        """Return the stored prompt, or derive it for a model of version 1, which stored none."""
        return get_classification_prompt(config, self.model.source) if self.model.prompt is None else self.model.prompt


class TransformerFactory(EncoderFactory["TransformerModel"]):
    def open_encoder(self, methods: Sequence[Method], fitted: FittedState) -> Encoder:
        from featurizers.models.transformer.encoder import FirstEncoder, TransformerEncoder

        model, hardware = self.model, self.model.runtime.hardware
        with model.files.open_config() as config:
            loading.require_library(hardware.select_library(config), model.description.title, config.unsupported)
            loaded = loading.load_network(config.directory, model.digest, hardware, config.strict)
            if config.library == "model2vec":
                from featurizers.models.transformer.runtimes.static import StaticEncoder

                return StaticEncoder(loaded, model.name, keeps_unknown=config.strict)
            precision = model.precision
            if hardware.select_library(config) == "torch" and precision != "float32":
                # Whichever 16-bit type the run chose, this device uses float16 if that passes the check here.
                precision = model.runtime.choose_precision(config)
            if model.version == 1:
                return FirstEncoder(loaded, model.name, precision)
            prompt = model.files.get_prompt(config)
            return TransformerEncoder(loaded, model.name, precision, prompt, model.recipe == "tuned")

    def list_requirements(self, methods: Sequence[Method]) -> list[str]:
        with self.model.files.open_config() as config:
            loading.require_library(config.library, self.model.description.title, config.unsupported)
            return [config.library.replace("_", "-"), "tokenizers"]

    def explains_method(self, method: Method) -> bool:
        config = self.model.files.find_local_config()
        return self.model.version > 1 and (config is None or config.pooling == "mean")


class TransformerRuntime(ModelRuntime["TransformerModel"]):
    _claimed: ClassVar[Hardware | None] = None

    def resolve_precision(self) -> TransformerModel:
        if not self.needs_precision_check:
            return self.model
        self.model.files.validate_model()
        with self.model.files.open_config() as config:
            return replace(self.model, precision=self.choose_precision(config))

    def choose_precision(self, config: Config) -> str:
        return loading.choose_precision(config, self.model.digest, self.model.files.get_prompt(config), self.hardware)

    def claim_hardware(self, threads: int, gpu: bool) -> None:
        TransformerRuntime._claimed = Hardware(threads, gpu)
        os.environ["RAYON_NUM_THREADS"] = str(threads)  # the tokenizers' threads

    def find_gpu_problem(self) -> str | None:
        if (config := self.model.files.find_local_config()) and config.library == "model2vec":
            return "a static model has no use for one."
        if problem := super().find_gpu_problem():
            return problem
        import torch

        return None if torch.cuda.is_available() else "PyTorch cannot use it."

    @property
    def hardware(self) -> Hardware:
        """A process that is no worker uses all its cores, and no GPU."""
        return self._claimed or Hardware(pa.cpu_count())


class TransformerCost(CostEstimator["TransformerModel"]):
    def estimate_seconds(self, size: TextSize) -> float:
        shape, tokens = self._get_shape(), _TOKENS_PER_WORD * size.words + _TOKENS_PER_TEXT * size.texts
        if not shape.layers:
            return tokens / _STATIC_TOKENS_PER_SECOND
        # Attention makes two products with each token of the piece, at about half the speed of the others.
        products = shape.layer_weights + 4 * shape.width * min(tokens / max(size.texts, 1), shape.window)
        return tokens * shape.layers * products / _PRODUCTS_PER_SECOND

    def estimate_feature_bytes(self, method: Method, size: TextSize) -> int:
        shape = self._get_shape()
        inner = select_inner_layers(shape.layers) if self.model.recipe == "tuned" and self.model.version > 1 else []
        return 4 * shape.width * (len(inner) + 1) * size.texts

    def _get_shape(self) -> Shape:
        config = self.model.files.find_local_config()
        return config.shape if config else _DEFAULTS_SHAPE


class TransformerDescription(ModelDescription["TransformerModel"]):
    def get_metadata(self) -> dict[str, str]:
        return super().get_metadata() | ({"prompt": self.model.prompt} if self.model.prompt else {})

    def list_notices(self) -> list[str]:
        config = self.model.files.find_local_config()
        if config and config.library != "model2vec" and not (config.directory / "modules.json").exists():
            return [f"{self.title} has no modules.json, so it may not have been trained to give sentence vectors."]
        return []

    def list_count_notices(self, counts: Mapping[str, int]) -> list[str]:
        if text_count := counts.get("texts_in_pieces"):
            return [f"{text_count:,} texts were longer than the window of {self.title}, and were read in pieces."]
        return []


@dataclass(frozen=True)
class TransformerModel(Model):
    type_name = "transformer"
    summary = "a pretrained sentence encoder"
    VERSION = 3
    compared_poolings = ("",)
    is_quick = True
    is_neural = True
    is_explainable = True
    source_advice = "Give --transformer a local model directory or a sentence-transformers model's name."
    libraries = ("openvino", "tokenizers", "model2vec", "sentence-transformers", "torch")
    gpu_modules = ("torch", "sentence_transformers")
    stored_keys = (*Model.stored_keys, "prompt")

    prompt: str | None = None
    """Decided when it is pinned, and then kept, because a model's name can be what tells it."""

    files = TransformerFiles()
    factory = TransformerFactory()
    runtime = TransformerRuntime()
    cost = TransformerCost()
    description = TransformerDescription()

    @classmethod
    def get_default_source(cls, language: str) -> str:
        return ENGLISH if language == "en" else MULTILINGUAL

    @property
    def features_key(self) -> tuple[object, ...]:
        return *super().features_key, *([self.prompt] if self.prompt else [])


def _select_files(files: Sequence[Path], directory: Path, patterns: Sequence[str]) -> list[Path]:
    """Return the files that the hub's client downloads with `patterns` as its `allow_patterns`."""

    def matches_any(file: Path, candidates: Sequence[str]) -> bool:
        return any(fnmatch(file.relative_to(directory).as_posix(), pattern) for pattern in candidates)

    return [file for file in files if matches_any(file, patterns) and not matches_any(file, _IGNORED_PATTERNS)]
