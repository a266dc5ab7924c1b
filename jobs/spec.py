"""What a user asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Metric = Literal["macro-f1", "accuracy", "balanced-accuracy", "f1"]

DEFAULT_DATA = "stanfordnlp/imdb"


@dataclass(frozen=True)
class DataSpec:
    source: str
    test: str | None = None
    text_columns: tuple[str, ...] = ()
    label_column: str | None = None
    other_label_columns: tuple[str, ...] = ()
    label_separator: str | None = None
    multi_label: bool | None = None
    """Whether a text can have several labels. None detects it."""
    added: tuple[str, ...] = ()
    """The files of --add."""
    id_column: str | None = None
    group_column: str | None = None
    split_by: Literal["auto", "random", "time"] = "auto"
    date_column: str | None = None
    date_format: str | None = None
    """In the codes of `strptime`. None detects it."""
    was_split_randomly: bool = False
    """Whether the output directory holds a run with a random split, which `auto` then keeps."""
    vector_columns: tuple[str, ...] = ()
    """Columns of vectors that the user made elsewhere."""
    language: str | None = None
    """An ISO 639-1 code. None detects it."""
    title: str | None = None
    """What messages call the data, where `source` is a temporary file."""
    limit: int | None = None
    truncate: int | None = None
    seed: int = 0
    similar_labels: Literal["merge", "keep"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    no_header: bool = False
    config: str | None = None
    train_split: str | None = None
    test_split: str | None = None
    dry_run: bool = False
    """Download nothing, and stop after the plan."""
    listed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By directory or glob: the only files to read, as an earlier attempt at this run found them."""

    @property
    def name(self) -> str:
        return self.title or self.source

    def apply_run_columns(self, columns: Mapping[str, Any]) -> "DataSpec":
        """Take the text, label and group columns and the truncation from the `columns` of a run.json, unless given."""
        if not self.label_column:
            self = replace(
                self, label_column=columns["label"], other_label_columns=tuple(columns.get("other_labels", ()))
            )
        text_columns, group_column = self.text_columns or tuple(columns["text"]), self.group_column or columns["group"]
        return replace(
            self, text_columns=text_columns, group_column=group_column, truncate=self.truncate or columns["truncate"]
        )

    @property
    def requires_time_split(self) -> bool:
        return self.split_by == "time" or (self.split_by == "auto" and bool(self.date_column or self.date_format))


@dataclass(frozen=True)
class Placement:
    """Where the work runs. The actors are those of neural models; None leaves them to what the cluster has."""

    actors: int | None = None
    gpus_per_actor: float | None = None
    device: Literal["auto", "cpu"] = "auto"
    engine: Literal["auto", "ray", "local"] = "auto"

    @property
    def needs_ray(self) -> bool:
        return bool(self.actors or self.gpus_per_actor) or self.device != "auto"


@dataclass(frozen=True)
class Judging:
    metric: Metric = "macro-f1"
    tolerance: float = 1.0
    """In percentage points."""
    positive_class: str | None = None
    learning_curves: bool = False
    show_texts: bool | None = None
    """None keeps the setting of the run in the output directory, and is True for a new run."""


@dataclass(frozen=True)
class RunSpec:
    data: DataSpec
    out: str
    methods: tuple[str, ...] | None = None
    """None for the defaults."""
    recipe: Literal["tuned", "plain"] = "tuned"
    quick: bool = False
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By kind of model: the `[NAME=]SOURCE` values of its option."""
    precision: str = "auto"
    placement: Placement = Placement()
    judging: Judging = Judging()
    task_memory: float | None = None
    """In GB, for one training matrix."""
    overwrite: bool = False
    update: bool = False
    refit: bool | None = None
    """None keeps the setting of the run in the output directory, and is True for a new run."""
    offline: bool = False
    """Leave out the models that would have to be downloaded."""
    reuse: str | None = None
    """For featurize: the run whose vocabularies and models are to be used."""


@dataclass(frozen=True)
class PredictSpec:
    run: str
    data: DataSpec
    out: str
    method: str | None = None
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By kind: where the run's models are, if they have moved since."""
    placement: Placement = Placement()
    explain: bool = False
    min_precision: float | None = None
    per_class: bool = False
    top_k: int = 1
    count: int = 0
    """For suggest: the number of texts to select."""
    overwrite: bool = False
