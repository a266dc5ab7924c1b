"""Convert a classifier's scores to probabilities and labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from scipy import sparse

from featurizers.prediction.linear import expand_binary_scores
from featurizers.text.matrices import create_csr

type Targets = sparse.csr_array
"""A boolean [rows, labels] matrix. Its columns are the classes, then any labels that only test rows have."""


def create_targets(label_indices: np.ndarray, label_count: int) -> Targets:
    """Return targets with one label in each row."""
    row_starts = np.arange(len(label_indices) + 1, dtype=np.int32)
    return create_csr(np.ones(len(label_indices), bool), label_indices.astype(np.int32), row_starts, label_count)


def stack_label_sets(label_sets: Sequence[Collection[int]], label_count: int) -> Targets:
    """Return targets with one row for each set of label indices."""
    indices = np.array([index for labels in label_sets for index in sorted(labels)], np.int32)
    row_starts = np.cumsum([0, *map(len, label_sets)], dtype=np.int32)
    return sparse.csr_array((np.ones(len(indices), bool), indices, row_starts), (len(label_sets), label_count))


def get_entries(targets: Targets, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` has its entry of `labels`."""
    return targets[rows, labels] if len(rows) else np.zeros(0, bool)  # SciPy would return a sparse array


class DecisionRule(Protocol):
    """The part of a task that a saved classifier needs. `scores` have the shape [rows, scores]."""

    @property
    def offsets(self) -> np.ndarray | None:
        """[classes]: the fitted parameters, which `Linear.offsets` stores. None for the default rule."""

    def compute_log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return [rows, classes]."""

    def predict_labels(self, scores: np.ndarray) -> Targets: ...

    def find_top_labels(self, scores: np.ndarray) -> np.ndarray:
        """Return the index of each row's strongest label, whether or not it is predicted."""

    def compute_margins(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's distance from another prediction. The most uncertain row has the smallest."""

    def get_label_names(self, targets: Targets, names: Any) -> Any:
        """Return one value for each row of `targets`, given a NumPy or Arrow array with the name of each label."""


@dataclass(frozen=True)
class SingleLabelRule:
    """Predicts the class with the largest sum of log probability and offset."""

    offsets: np.ndarray | None = None

    def compute_log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return compute_log_softmax(scores)

    def predict_labels(self, scores: np.ndarray) -> Targets:
        return create_targets(self.find_top_labels(scores), max(scores.shape[1], 2))

    def find_top_labels(self, scores: np.ndarray) -> np.ndarray:
        return (compute_log_softmax(scores) + (0 if self.offsets is None else self.offsets)).argmax(axis=1)

    def compute_margins(self, scores: np.ndarray) -> np.ndarray:
        return np.diff(np.exp(np.partition(compute_log_softmax(scores), -2)[:, -2:]))[:, 0]

    def get_label_names(self, targets: Targets, names: Any) -> Any:
        return names.take(targets.indices)


@dataclass(frozen=True)
class MultiLabelRule:
    """Predicts each label whose log-odds, plus its offset, are positive."""

    offsets: np.ndarray | None = None

    def compute_log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, -scores)

    def predict_labels(self, scores: np.ndarray) -> Targets:
        return sparse.csr_array(self._add_offsets(scores) > 0)

    def find_top_labels(self, scores: np.ndarray) -> np.ndarray:
        return self._add_offsets(scores).argmax(axis=1)

    def compute_margins(self, scores: np.ndarray) -> np.ndarray:
        return np.abs(self._add_offsets(scores)).min(axis=1)

    def get_label_names(self, targets: Targets, names: Any) -> Any:
        values = names.take(targets.indices)
        if isinstance(names, pa.Array):
            return pa.ListArray.from_arrays(targets.indptr.astype(np.int32), values)
        return np.fromiter((values[a:b].tolist() for a, b in pairwise(targets.indptr)), object)

    def _add_offsets(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.offsets is None else scores + self.offsets


def compute_log_softmax(scores: np.ndarray) -> np.ndarray:
    """Return [rows, classes]. A single score is the log-odds of the second of two classes."""
    if scores.shape[1] == 1:
        return -np.logaddexp(0, -expand_binary_scores(scores))
    shifted = scores - scores.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
