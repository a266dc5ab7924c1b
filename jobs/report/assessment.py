"""The result of `evaluate`: a saved classifier's scores on newly labelled rows. Field names are the keys of --json."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jobs.evaluation.evaluation import Interval, ScoredRows, compute_wilson_interval
from jobs.report.results import Confusion, PerClass
from jobs.tasks.task import Label


@dataclass(frozen=True)
class AcceptedRows:
    """The accepted predictions among some rows, against the target of --min-precision."""

    rows: int
    share: float
    precision: float | None = None
    """None without accepted rows, as are `interval` and `held`."""
    interval: Interval | None = None
    held: bool | None = None
    """Whether `precision` reaches the target."""
    contradicted: bool = False
    """Whether all of `interval` lies below the target."""

    @classmethod
    def from_masks(
        cls, is_accepted: np.ndarray, is_correct: np.ndarray, group_ids: np.ndarray, target: float
    ) -> AcceptedRows:
        if not (row_count := int(is_accepted.sum())):
            return cls(0, 0.0)
        precision = float(is_correct[is_accepted].mean())
        interval = compute_wilson_interval(is_correct[is_accepted], group_ids[is_accepted])
        return cls(
            row_count, row_count / len(is_accepted), precision, interval, precision >= target, interval[1] < target
        )


@dataclass(frozen=True)
class PrecisionCheck:
    min_precision: float
    per_class: bool
    overall: AcceptedRows
    classes: list[AcceptedRows]
    """Among the rows that are predicted as each class."""

    @classmethod
    def from_rows(cls, rows: ScoredRows, is_accepted: np.ndarray, target: float, per_class: bool) -> PrecisionCheck:
        """`is_accepted` has an item for each entry of `rows.predicted`."""
        _, is_correct, group_ids = rows.list_predicted_labels()
        masks = (rows.predicted.indices == index for index in range(rows.predicted.shape[1]))
        classes = [AcceptedRows.from_masks(is_accepted[x], is_correct[x], group_ids[x], target) for x in masks]
        return cls(target, per_class, AcceptedRows.from_masks(is_accepted, is_correct, group_ids, target), classes)


@dataclass(frozen=True)
class Assessment:
    method: str
    rows: int
    """The number of rows that were scored."""
    training_rows: int | None
    """The number that were left out as training texts. None if the classifier has no hashes of them."""
    classes: list[Label]
    unknown_labels: list[Label]
    """They follow `classes` in `per_class` and `confusion`."""
    positive_class: Label | None
    scores: dict[str, float | None]
    intervals: dict[str, Interval]
    per_class: PerClass
    confusion: Confusion
    run: dict[str, Any]
    """The run's own test scores, and their `intervals`."""
    precision_check: PrecisionCheck | None

    def to_json(self) -> dict[str, Any]:
        content = asdict(self)
        return content.pop("scores") | content
