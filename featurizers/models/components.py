"""The five components of a `Model`, with their defaults. A model type subclasses those that it needs to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from featurizers.errors import InputError, get_first_line
from featurizers.features import Features
from featurizers.gpus import get_cuda_version
from featurizers.models.encoder import Encoder, FittedState
from featurizers.sources.source import Source
from featurizers.sources.web import Web
from featurizers.storage import cache
from featurizers.text.vocabulary import VocabularyRules
from featurizers.text.weighting import TermScale, Weighting

if TYPE_CHECKING:
    from featurizers.models.model import Method, Model, TextSize


class Component[M: Model]:
    """A class attribute of a model type. Each access binds a new instance, so a model holds nothing but its fields."""

    model: M

    def __get__(self, model: M, model_type: type[Model]) -> Self:
        component = type(self)()
        component.model = model
        return component


class ModelFiles[M: Model](Component[M]):
    """Locates, downloads and pins a model's files."""

    def locate_source(self) -> Source:
        """Return the source without downloading it. Raise `InputError` if it is invalid for this model type."""
        return Source(self.model.source)

    def list_files(self, path: Path) -> list[Path]:
        """Return the files whose content identifies the model at `path`."""
        paths = [file for file in sorted(path.rglob("*")) if "/." not in f"/{file.relative_to(path)}"] or [path]
        return [file for file in paths if file.is_file()]

    def pin_model(self) -> M:
        """Return the model with its `digest` and `revision` set. Download its files if necessary."""
        source = self.locate_source()
        path = source.fetch_files()
        digest = source.name if path is None else cache.compute_digest(self.list_files(path))
        return replace(self.model, source=source.name, digest=digest, revision=source.get_revision(path))

    def pin_column(self, keys: Mapping[str, str], dimensions: Mapping[str, int]) -> M:
        """Return the model identified by its `vector_column`. `keys` and `dimensions` are by column name."""
        return self.model

    def validate_model(self) -> None:
        """Raise an `InputError` if a pinned model cannot be used, as far as a quick check can tell."""

    def list_required_files(self, path: Path) -> list[Path]:
        """Return the subset of `list_files` that `open_encoder` requires."""
        return self.list_files(path)

    @contextmanager
    def open_pinned_path(self) -> Iterator[Path | None]:
        """Yield the model's path after verifying its digest. Convert a read failure to an `InputError`."""
        if self.pin_model().digest != self.model.digest:
            option = self.model.type_name
            raise InputError(
                f"{self.model.source} is not the {option} model that was used in fitting: its content differs. "
                f"Point --{option} (in Python, {option}=) at the original."
            )
        path = (source := self.locate_source()).fetch_files()
        try:
            yield path
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each format's reader has exceptions of its own
            advice = f"To download it again, delete {path}." if isinstance(source, Web) else self.model.source_advice
            raise InputError(
                f"Cannot read the model {self.model.source}, which may be damaged: {get_first_line(error)}. {advice}"
            ) from error


class EncoderFactory[M: Model](Component[M], ABC):
    """Declares what a model fits on the training texts, and opens its encoder."""

    def list_vocabularies(self, methods: Sequence[Method]) -> dict[str, VocabularyRules]:
        """Return the vocabularies that `methods` need, by name. Models share a vocabulary of the same name."""
        return {}

    def list_weightings(self) -> list[Weighting]:
        """Return the weighting of each vocabulary in column order, or an empty list for dense features."""
        return []

    @property
    def term_scale(self) -> TermScale | None:
        """The label-dependent scale that the classifier applies to each sparse term, if any."""
        return None

    def removes_component(self, method: Method) -> bool:
        """Return whether the training vectors' common component is removed from the vectors of `method`."""
        return False

    def learn_weights(self, batches: Iterable[pa.Array], fitted: FittedState) -> np.ndarray:
        """Return the bytes for `FittedState.learned`. `fitted` holds the vocabularies of `list_vocabularies([])`."""
        raise NotImplementedError

    @abstractmethod
    def open_encoder(self, methods: Sequence[Method], fitted: FittedState) -> Encoder: ...

    def round_features(self, method: Method, features: Features) -> Features:
        """Return `features` in their stored precision, so that prediction sees the same values as training."""
        return features

    def list_requirements(self, methods: Sequence[Method]) -> list[str]:
        """Return the packages that predicting with `methods` needs, in addition to those that `load` needs."""
        # The plain recipe's vocabularies leave out its stop words.
        return ["scikit-learn"] if self.model.recipe == "plain" and self.list_vocabularies(methods) else []

    def explains_method(self, method: Method) -> bool:
        """Return whether the encoder attributes the scores of `method` to words."""
        return self.model.is_explainable


class ModelRuntime[M: Model](Component[M]):
    """Chooses a model's precision and hardware. Only neural models need more than these defaults."""

    def check_installation(self) -> None:
        """Raise `MissingExtraError` if fitting this model needs an extra that is not installed."""

    @property
    def needs_precision_check(self) -> bool:
        """Whether `resolve_precision` has anything to decide."""
        return self.model.precision == "auto"

    def resolve_precision(self) -> M:
        """Return the model with its hardware-dependent fields set. It runs on the worker, and may load the model."""
        return replace(self.model, precision="float32") if self.model.precision == "auto" else self.model

    def matches_precision(self, precision: str) -> bool:
        """Return whether the resolved model satisfies the --precision value `precision`."""
        return precision in ("auto", self.model.precision)

    def claim_hardware(self, threads: int, gpu: bool) -> None:
        """Set the worker process's thread count and device. Call it before `open_encoder`."""

    @property
    def has_gpu_modules(self) -> bool:
        return bool(self.model.gpu_modules) and all(map(find_spec, self.model.gpu_modules))

    def find_gpu_problem(self) -> str | None:
        """Return why this worker's GPU is unusable and how to fix that, or None if it is usable."""
        if not self.has_gpu_modules:
            return 'the gpu extra is not installed. On Linux, run pip install ".[gpu]" in the checkout.'
        # Checked before any library starts CUDA, because JAX crashes the process without a driver.
        if get_cuda_version() < 13:
            return "NVIDIA's driver is missing or older than 580, which CUDA 13 needs."
        return None


class CostEstimator[M: Model](Component[M], ABC):
    """Estimates a model's seconds and bytes. Downloads nothing."""

    @abstractmethod
    def estimate_seconds(self, size: TextSize) -> float:
        """Return the seconds that one core of a recent x86 server needs to encode texts of `size`.

        A formula of the texts and the model's shape, so that timing noise cannot change a recommendation.
        """

    def estimate_fitting_seconds(self, size: TextSize) -> float:
        """Return the seconds that one core needs to fit on training texts of `size`."""
        return 0

    @abstractmethod
    def estimate_feature_bytes(self, method: Method, size: TextSize) -> int:
        """Return the approximate disk bytes of the features of `method` for texts of `size`."""

    def count_file_bytes(self) -> int:
        """Return the bytes of the model's files, or 0 if they are not on this machine."""
        path = self.model.files.locate_source().find_local_path()
        return sum(file.stat().st_size for file in self.model.files.list_files(path)) if path else 0


class ModelDescription[M: Model](Component[M]):
    """Describes a model to the reader of a report."""

    @property
    def title(self) -> str:
        """The real model's name, such as all-MiniLM-L6-v2. Empty for a model type without sources."""
        return self.model.source.rstrip("/").rpartition("/")[2]

    @property
    def origin(self) -> str:
        """One of "none", "published", "own file", "trained on this data" and "untrained"."""
        if not self.model.source:
            return "none"
        if self.model.learns_weights:
            return "trained on this data"
        is_user_file = self.model.source.startswith("/") or Source.is_object_store_uri(self.model.source)
        return "own file" if is_user_file else "published"

    def get_metadata(self) -> dict[str, str]:
        """Return additional entries for the model in results.json."""
        return {"precision": self.model.precision} if self.model.is_neural else {}

    def list_notices(self) -> list[str]:
        """Return the notices to print before the model runs."""
        return []

    def list_count_notices(self, counts: Mapping[str, int]) -> list[str]:
        """Return the notices about a method's results, given the sums of its encoder's `counts`."""
        return []

    def is_in_word_comparison(self, method: Method) -> bool:
        return method.pooling in self.model.compared_poolings and self.model.factory.explains_method(method)
