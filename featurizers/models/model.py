"""What a model is. Each model type is one subclass, listed in `registry.py`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from featurizers.models.components import CostEstimator, EncoderFactory, ModelDescription, ModelFiles, ModelRuntime
from featurizers.text.tokenizing import Recipe

PRECISIONS = ("auto", "float32", "bfloat16")
TEXT = "text"
"""The column of a corpus shard that holds the texts."""


@dataclass(frozen=True)
class TextSize:
    """The text and word counts of a set of texts."""

    texts: int
    words: int
    longest: int = 0
    """The words of the longest text."""


@dataclass(frozen=True)
class Method:
    """One way from a text to a vector: a model, and one of its poolings if it has several."""

    model: Model
    pooling: str = ""

    @property
    def name(self) -> str:
        return f"{self.model.name}-{self.pooling}" if self.pooling else self.model.name


@dataclass(frozen=True)
class Model:
    """The stored specification of one model. Class variables describe its type; `components.py` has its behaviour."""

    type_name: ClassVar[str]
    """Names the class in saved files and, if it has sources, its command-line option."""
    summary: ClassVar[str]
    """What its vectors are, in a few plain words for the report."""
    VERSION: ClassVar[int] = 1
    """Increment it when a text's features change. `open_encoder` must still serve the earlier versions."""
    poolings: ClassVar[tuple[str, ...]] = ("",)
    default_poolings: ClassVar[tuple[str, ...]] = ("",)
    compared_poolings: ClassVar[tuple[str, ...]] = ()
    """Those in the report's comparison of word importance."""
    is_explainable: ClassVar[bool] = False
    """Whether its encoder attributes scores to words."""
    is_quick: ClassVar[bool] = False
    """Whether --quick compares it."""
    is_on_request: ClassVar[bool] = False
    """Whether it has no default model. One that the user gives is then compared whatever --methods says."""
    is_neural: ClassVar[bool] = False
    """Whether it runs on several threads or a GPU, in a process of its own, and has a choice of precision."""
    source_advice: ClassVar[str] = ""
    """A sentence on what its option accepts. Empty for a model type without sources."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """The packages that may run it, whose versions a run records."""
    gpu_modules: ClassVar[tuple[str, ...]] = ()
    """The modules that it needs on a GPU, all of which the `gpu` extra installs."""
    demo_sources: ClassVar[tuple[str, ...]] = ()
    """The demo uses the first available source, or the default if this is empty."""

    stored_keys: ClassVar[tuple[str, ...]] = ("name", "source", "recipe", "precision", "digest", "revision", "version")
    """The keys of `to_json` in run directories. Each names a field, so renaming that field fails loudly."""

    name: str
    source: str = ""
    recipe: Recipe = "tuned"
    precision: str = "float32"
    """May be "auto" until `resolve_precision` is called."""
    digest: str = ""
    """Of the model's files, or its source if it has none. Empty until `pin_model` is called."""
    revision: str = ""
    """The commit of a model from the Hugging Face hub."""
    version: int = 0
    """The `VERSION` that made a run's features. Left out, it is the current one."""

    files: ClassVar[ModelFiles[Any]] = ModelFiles()
    factory: ClassVar[EncoderFactory[Any]]
    runtime: ClassVar[ModelRuntime[Any]] = ModelRuntime()
    cost: ClassVar[CostEstimator[Any]]
    description: ClassVar[ModelDescription[Any]] = ModelDescription()

    def __post_init__(self) -> None:
        object.__setattr__(self, "version", self.version or self.VERSION)

    @property
    def vector_column(self) -> str:
        """The column of the user's data that it reads in place of the texts, if any."""
        return ""

    @property
    def column(self) -> str:
        """The column of a corpus shard that it reads."""
        return f"vectors:{self.vector_column}" if self.vector_column else TEXT

    def list_methods(self, poolings: Iterable[str] | None = None) -> list[Method]:
        return [Method(self, pooling) for pooling in (self.poolings if poolings is None else poolings)]

    @classmethod
    def get_default_source(cls, language: str) -> str | None:
        """Return the source for the ISO 639-1 code `language`, or None if this type has no model for it."""
        return ""

    @property
    def features_key(self) -> tuple[object, ...]:
        """Everything about the model that its features depend on."""
        return self.type_name, self.recipe, self.digest, self.precision, self.version

    @property
    def learns_weights(self) -> bool:
        """Whether its weights come from `learn_weights`."""
        return False

    @property
    def is_pretrained(self) -> bool:
        """Whether it encodes texts with weights that do not depend on the training texts."""
        return bool(self.source) and not self.learns_weights and not self.vector_column

    def to_json(self) -> dict[str, Any]:
        return {"model": self.type_name, **{key: getattr(self, key) for key in self.stored_keys}}
