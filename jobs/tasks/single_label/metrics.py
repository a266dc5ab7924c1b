"""The metrics of predicted classes, and the selection of the positive class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from featurizers.errors import InputError
from featurizers.prediction.decision_rule import Targets
from jobs.tasks.classes import compute_class_key
from jobs.tasks.metrics import Counts
from jobs.tasks.task import Label

_POSITIVE_NAMES = ("1", "true", "yes", "pos", "positive")


@dataclass(frozen=True)
class SingleLabelMetricConfig:
    ranking_key: str
    positive_class: int | None = None

    @property
    def keys(self) -> list[str]:
        return ["accuracy", "precision", "recall", "f1", "macro_f1", "balanced_accuracy"]

    @property
    def row_keys(self) -> list[str]:
        return ["accuracy"]

    def compute_metric(self, counts: Counts, key: str | None = None) -> np.ndarray:
        key = key or self.ranking_key
        if key == "accuracy":
            return counts.correct.sum(axis=-1) / counts.actual.sum(axis=-1)
        if key == "balanced_accuracy":
            return counts.recall.sum(axis=-1) / np.count_nonzero(counts.actual, axis=-1)
        if self.positive_class is not None and key != "macro_f1":
            return getattr(counts, key)[..., self.positive_class]
        return counts.average_labels(key.removeprefix("macro_"))

    def compute_chance_counts(self, counts: Counts) -> Counts:
        correct = counts.actual * counts.predicted / counts.actual.sum(axis=-1, keepdims=True)
        return Counts(correct, counts.predicted, counts.actual)

    def compute_log_losses(self, log_probabilities: np.ndarray, targets: Targets) -> np.ndarray:
        return -log_probabilities[targets.nonzero()].astype(np.float64)

    def find_correct_rows(self, targets: Targets, predicted: Targets) -> np.ndarray:
        return targets.indices == predicted.indices

    def tabulate_outcomes(self, targets: Targets, predicted: Targets) -> sparse.csr_array:
        columns = np.column_stack([targets.indices, predicted.indices, targets.indices])
        columns += np.arange(3) * targets.shape[1]
        values = np.ones(columns.shape, np.int64)
        values[:, 0] = self.find_correct_rows(targets, predicted)
        row_starts = np.arange(0, columns.size + 1, 3)
        return sparse.csr_array((values.ravel(), columns.ravel(), row_starts), (len(columns), 3 * targets.shape[1]))

    def compute_outcome_ids(self, targets: Targets, *predictions: Targets) -> np.ndarray:
        coordinates = [each.indices for each in (targets, *predictions)]
        return np.ravel_multi_index(coordinates, (targets.shape[1],) * len(coordinates))


def select_positive_class(classes: Sequence[Label], row_counts: np.ndarray, requested: str | None) -> int:
    """Return the index of `requested`; else of a name in `_POSITIVE_NAMES`; else of the rarer class; else 1."""
    exact_keys, folded_keys = ([compute_class_key(label, merge) for label in classes] for merge in (False, True))
    if requested is not None:
        for keys, merge in ((exact_keys, False), (folded_keys, True)):
            if (key := compute_class_key(requested.strip(), merge)) in keys:
                return keys.index(key)
        raise InputError(f"--positive-class must be {classes[0]!r} or {classes[1]!r}, not {requested!r}.")
    if len(matches := [index for index, key in enumerate(folded_keys) if key in _POSITIVE_NAMES]) == 1:
        return matches[0]
    return int(row_counts[1] <= row_counts[0])
