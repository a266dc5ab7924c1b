"""The content of results.json, from which every other output is generated. Field names are its keys."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from featurizers.saved.layout import FORMAT
from jobs.evaluation.automation import Automation
from jobs.evaluation.evaluation import Interval
from jobs.evaluation.periods import TimeScores
from jobs.evaluation.recommendation import Recommendation
from jobs.evaluation.update import Update
from jobs.explanation.importance import WordImportance
from jobs.tasks.task import Label


@dataclass(frozen=True)
class Difference:
    """From the leader, in the ranking metric on the test rows."""

    difference: float
    p_value: float
    p_corrected: float


@dataclass(frozen=True)
class Confusion:
    """The nonzero cells of the confusion matrix. With several labels, it pairs a row's missed and wrong labels."""

    actual: list[int]
    predicted: list[int]
    rows: list[int]

    def find_most_frequent(self) -> dict[int, tuple[int, int]]:
        """By actual class, return the other class that it is most often predicted as, and that row count."""
        cells = sorted(zip(self.rows, self.actual, self.predicted, strict=True))
        return {actual: (predicted, count) for count, actual, predicted in cells if actual != predicted}


@dataclass(frozen=True)
class PerClass:
    precision: list[float]
    recall: list[float]
    f1: list[float]
    rows: list[int]
    missed: list[int]
    wrong: list[int]
    """The number of other rows that were given the class."""

    def rank_classes(self) -> list[int]:
        """Return the indices of the classes that have rows, with the lowest F1 first."""
        return sorted((index for index, count in enumerate(self.rows) if count), key=self.f1.__getitem__)

    def rank_errors(self) -> list[int]:
        """Return the indices of the classes with errors, the most first."""
        errors = [missed + wrong for missed, wrong in zip(self.missed, self.wrong, strict=True)]
        return sorted((index for index, count in enumerate(errors) if count), key=lambda index: -errors[index])


@dataclass(frozen=True)
class MethodResult:
    name: str
    """The display name, with the model's title, or a warning if the model is untrained."""
    model: str
    model_name: str
    """As `name`, without the pooling."""
    pooling: str
    summary: str
    """A description of its features."""
    members: list[str]
    """Of a stack."""
    test: dict[str, float]
    """By metric, on the test rows without a copy in training. `roc_auc` is None if the rows hold only one class."""
    all_test_rows: dict[str, Any]
    """The same metrics and their `intervals`, with the copies of training rows included."""
    validation: dict[str, float]
    intervals: dict[str, Interval]
    """Of the test scores."""
    validation_interval: Interval
    """Of the ranking metric."""
    per_class: PerClass
    confusion: Confusion
    automation: Automation
    out_of_distribution: dict[str, Any]
    """The `basis` of the check, "embeddings" or "n-grams", and the `test_share` that it flags."""
    cost: dict[str, float]
    training: dict[str, Any]
    weights: dict[str, Any]
    """The model's metadata, whose keys depend on the model type."""
    versus_leader: Difference | None = None

    @property
    def work(self) -> float:
        """Infinite if it is unknown."""
        return self.cost["work"] if self.has_known_cost else math.inf

    @property
    def has_known_cost(self) -> bool:
        return self.cost["work"] is not None

    @property
    def texts_per_second(self) -> float:
        return self.cost["texts_per_second"]

    @property
    def learning_curve(self) -> list[tuple[int, float]]:
        """Training rows, and the ranking metric on the validation rows."""
        return self.training.get("learning_curve", [])

    @property
    def is_untrained(self) -> bool:
        return "untrained" in self.weights["origin"]


@dataclass(frozen=True)
class DataSummary:
    source: str
    columns: dict[str, Any]
    rows: dict[str, int]
    """Of `train`, `test` and `validation`."""
    words: int
    classes: list[Label]
    test_only_labels: list[Label]
    positive_class: Label | None
    test_texts_in_training: int
    notices: list[str]
    fingerprint: str
    split_strategy: str
    """How the test rows were selected: `given`, `random` or `time`."""
    label_separator: str | None
    """None unless a text can have several labels."""

    @property
    def labels(self) -> list[Label]:
        return self.classes + self.test_only_labels

    @property
    def headline_row_count(self) -> int:
        """The number of test rows without a copy in training."""
        return self.rows["test"] - self.test_texts_in_training


@dataclass(frozen=True)
class Settings:
    recipe: str
    tolerance: float
    seed: int
    refit: bool
    """Whether the saved classifiers have also learned from the test rows."""


@dataclass(frozen=True)
class Results:
    recommendation: Recommendation | None
    """None until a method has finished."""
    metric: str
    methods: dict[str, MethodResult]
    """The best on the validation rows first."""
    floor: dict[str, Any]
    """The largest training `class`, its `training_share`, and the test scores of always predicting it."""
    notices: list[str]
    data: DataSummary
    settings: Settings
    command: str
    versions: dict[str, str]
    stage_seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    word_importance: WordImportance | None = None
    suspect_labels: int | None = None
    """The row count of suspect-labels.csv. None until it is written."""
    time: TimeScores | None = None
    """None unless validation runs forward in time, and until the run has finished."""
    update: Update | None = None
    """The last one, if the data has changed."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """For each version of the data: its labelled `rows`, the recommended `method`, and that one's test `score`."""

    @property
    def recommended_method(self) -> MethodResult:
        assert self.recommendation
        return self.methods[self.recommendation.method]

    @property
    def leading_method(self) -> MethodResult:
        assert self.recommendation
        return self.methods[self.recommendation.leader]

    @property
    def headline_metrics(self) -> list[str]:
        return ["exact_match" if self.data.label_separator else "accuracy", "precision", "recall", "f1"]

    @property
    def shown_metrics(self) -> list[str]:
        """The ranking metric, and the headline metrics that differ from it."""
        if self.data.label_separator:
            return [self.metric, "micro_f1", "exact_match", "precision", "recall"]
        equivalent = "f1" if self.metric == "macro_f1" and self.data.positive_class is None else self.metric
        return [self.metric, *(key for key in self.headline_metrics if key != equivalent)]

    def to_json(self) -> dict[str, Any]:
        content = {"format": FORMAT, **asdict(self)}
        for method in content["methods"].values():
            method.update(method.pop("test"))
            if method["versus_leader"] is None:
                del method["versus_leader"]
        return content
