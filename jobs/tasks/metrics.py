"""The interface through which evaluation scores predicted labels, for one set of rows or many resamples at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from featurizers.prediction.decision_rule import Targets

METRIC_NAMES = {
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "macro_f1": "macro F1",
    "balanced_accuracy": "balanced accuracy",
    "micro_f1": "micro F1",
    "exact_match": "exact match",
}
"""By key in results.json."""


@dataclass(frozen=True)
class Counts:
    """Each [..., labels]: the numbers of true positives, of predicted positives and of actual positives."""

    correct: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray

    @classmethod
    def from_outcomes(cls, sums: np.ndarray) -> Counts:
        """`sums` [3 * labels, ...] are weighted sums of the rows of `MetricConfig.tabulate_outcomes`."""
        return cls(*(part.T for part in sums.reshape(3, -1, *sums.shape[1:])))

    def add_rows(self, row_counts: np.ndarray, is_correct: bool) -> Counts:
        """Return the counts with more rows of each label, all correct or all confused with each other."""
        return Counts(self.correct + row_counts * is_correct, self.predicted + row_counts, self.actual + row_counts)

    def average_labels(self, key: str) -> np.ndarray:
        """Return the mean precision, recall or f1 of the labels that occur or are predicted, as scikit-learn does."""
        return _divide_counts(getattr(self, key).sum(axis=-1), np.count_nonzero(self.actual + self.predicted, axis=-1))

    @property
    def precision(self) -> np.ndarray:
        return _divide_counts(self.correct, self.predicted)

    @property
    def recall(self) -> np.ndarray:
        return _divide_counts(self.correct, self.actual)

    @property
    def f1(self) -> np.ndarray:
        return _divide_counts(2 * self.correct, self.predicted + self.actual)


class MetricConfig(Protocol):
    @property
    def keys(self) -> list[str]:
        """The metrics that `compute_metric` supports."""

    @property
    def row_keys(self) -> list[str]:
        """The names of the share of rows that `find_correct_rows` selects."""

    @property
    def ranking_key(self) -> str: ...

    @property
    def positive_class(self) -> int | None:
        """With two classes, the index of the one whose precision, recall and F1 are reported."""

    def compute_metric(self, counts: Counts, key: str | None = None) -> np.ndarray:
        """`key` defaults to `ranking_key`."""

    def compute_chance_counts(self, counts: Counts) -> Counts:
        """Return the expected counts of the same predictions in random order."""

    def compute_log_losses(self, log_probabilities: np.ndarray, targets: Targets) -> np.ndarray:
        """Return each row's loss. `targets` has no label that only test rows have."""

    def find_correct_rows(self, targets: Targets, predicted: Targets) -> np.ndarray:
        """Return a mask of the rows that count towards the accuracy."""

    def tabulate_outcomes(self, targets: Targets, predicted: Targets) -> sparse.csr_array:
        """Return [rows, 3 * labels]: each row's contribution to the three arrays of `Counts`."""

    def compute_outcome_ids(self, targets: Targets, *predictions: Targets) -> np.ndarray:
        """Return an integer for each row, equal for rows with equal labels and equal predictions."""


def count_outcomes(metrics: MetricConfig, targets: Targets, predicted: Targets) -> Counts:
    return Counts.from_outcomes(metrics.tabulate_outcomes(targets, predicted).sum(axis=0))


def score_predictions(metrics: MetricConfig, targets: Targets, predicted: Targets) -> float:
    """Return the ranking metric."""
    return float(metrics.compute_metric(count_outcomes(metrics, targets, predicted)))


def compute_all_metrics(metrics: MetricConfig, targets: Targets, predicted: Targets) -> dict[str, float]:
    counts, accuracy = count_outcomes(metrics, targets, predicted), metrics.find_correct_rows(targets, predicted).mean()
    by_key = {key: float(metrics.compute_metric(counts, key)) for key in metrics.keys}
    return dict.fromkeys(metrics.row_keys, float(accuracy)) | by_key


def match_columns(predicted: Targets, targets: Targets) -> Targets:
    """Return `predicted` with the shape of `targets`, which may have labels that cannot be predicted."""
    return sparse.csr_array((predicted.data, predicted.indices, predicted.indptr), targets.shape)


def _divide_counts(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, 1)
