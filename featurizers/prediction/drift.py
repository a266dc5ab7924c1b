"""Compare a batch of predictions with the validation rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

_MIN_ROW_COUNT = 50
"""Below this, the normal approximations do not hold."""
_STANDARD_ERRORS = 3
_OUT_OF_DISTRIBUTION_TOLERANCE, _CONFIDENCE_TOLERANCE, _CLASS_SHARE_TOLERANCE = 0.04, 0.02, 0.15
"""A change must exceed its sampling error by this much, since any change is significant in a large batch."""


@dataclass(frozen=True)
class BatchStatistics:
    """Sums over predictions, so that those of a file's chunks can be added. The field names are stored keys."""

    class_counts: list[int]
    out_of_distribution_count: int = 0
    confidence_sum: float = 0
    confidence_square_sum: float = 0

    @classmethod
    def from_predictions(
        cls, class_indices: np.ndarray, confidence: np.ndarray, is_out_of_distribution: np.ndarray, class_count: int
    ) -> BatchStatistics:
        counts = np.bincount(class_indices, minlength=class_count).tolist()
        return cls(counts, int(is_out_of_distribution.sum()), float(confidence.sum()), float(confidence @ confidence))

    def __add__(self, other: BatchStatistics) -> BatchStatistics:
        return BatchStatistics(
            np.add(self.class_counts, other.class_counts).tolist(),
            self.out_of_distribution_count + other.out_of_distribution_count,
            self.confidence_sum + other.confidence_sum,
            self.confidence_square_sum + other.confidence_square_sum,
        )

    @property
    def row_count(self) -> int:
        return sum(self.class_counts)


def describe_drift(validation: BatchStatistics, batch: BatchStatistics, classes: Sequence[object]) -> str | None:
    """Return the drift notice, or None if `batch` is small or resembles `validation`."""
    if batch.row_count < _MIN_ROW_COUNT or not (changes := list(_list_changes(validation, batch, classes))):
        return None
    return (
        f"These texts show drift from the validation rows: {'; '.join(changes)}. The run's scores and its guaranteed "
        "precision may not hold for them. Label a random sample of them and check it with `embedpool evaluate`. "
        "If it scores lower, add it to the training data and run `embedpool compare --update`."
    )


def _list_changes(validation: BatchStatistics, batch: BatchStatistics, classes: Sequence[object]) -> Iterator[str]:
    both, error_scale = validation + batch, sqrt(1 / validation.row_count + 1 / batch.row_count)

    def compute_margin(mean: float, mean_square: float) -> float:
        return _STANDARD_ERRORS * error_scale * sqrt(max(mean_square - mean**2, 0))

    before, after, pooled = (x.out_of_distribution_count / x.row_count for x in (validation, batch, both))
    if after - before > _OUT_OF_DISTRIBUTION_TOLERANCE + compute_margin(pooled, pooled):
        yield f"{after:.0%} are out of distribution, against {before:.0%}"

    before, after, pooled = (x.confidence_sum / x.row_count for x in (validation, batch, both))
    if before - after > _CONFIDENCE_TOLERANCE + compute_margin(pooled, both.confidence_square_sum / both.row_count):
        yield f"their mean confidence is {after:.0%}, against {before:.0%}"

    old_shares, new_shares, shares = (np.array(x.class_counts) / x.row_count for x in (validation, batch, both))
    differences, errors = np.abs(new_shares - old_shares), error_scale * np.sqrt(shares * (1 - shares))
    # The total variation distance, less the mean and the margin that sampling alone gives it.
    excess = (differences.sum() - sqrt(2 / np.pi) * errors.sum() - _STANDARD_ERRORS * sqrt(errors @ errors)) / 2
    if excess > _CLASS_SHARE_TOLERANCE:
        index = differences.argmax()
        yield f"{new_shares[index]:.0%} are predicted as {classes[index]!r}, against {old_shares[index]:.0%}"
