"""Select the confidence thresholds above which predictions have a guaranteed minimum precision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurizers.errors import InputError

_SIGNIFICANCE_LEVEL = 0.025
"""The probability that the precision is below the guarantee, which is the lower end of a 95% interval.

A one-sided 5% would leave too small a margin for the sampling error of the batch that a user checks.
"""
_FIRST_START_ROW_COUNT = 80
"""The first threshold that gets a share of the significance level has this many rows. With fewer, the last gets all."""
_MAX_LISTED_CLASSES = 5
_CAVEAT = "The guaranteed precision holds only for texts like the training ones."


@dataclass(frozen=True)
class AcceptanceCurve:
    """Counts of the in-distribution validation predictions at each confidence threshold, in descending order."""

    thresholds: list[float]
    rows: list[int]
    """The number of predictions at or above the threshold."""
    mistakes: list[int]
    independent_rows: list[float]
    """The effective sample size. It is less than `rows` if there are duplicates or groups."""
    test_upper_bounds: list[float] | None = None
    """The upper end of the 95% interval of the accepted test rows' precision. It never changes a threshold."""

    def find_threshold(self, min_precision: float) -> float | None:
        """Return the lowest confidence to accept, or None if no threshold guarantees `min_precision`."""
        index = self._find_threshold_index(min_precision)
        return None if index is None else self.thresholds[index]

    def _find_threshold_index(self, min_precision: float) -> int | None:
        """Test the thresholds in a fixed order, because selecting the best-looking one would void the guarantee.

        Each exact binomial test that succeeds passes its significance level on to the next (Wiens's fallback
        procedure). Initially the level is divided among a few thresholds, each with twice the rows of the previous
        one, so that a few high-confidence errors do not end the search.

        That division does not depend on `min_precision`, and every p-value rises with it. So a test that fails for
        one `min_precision` fails for every higher one, and a higher one never accepts more.
        """
        from scipy.special import betainc  # slow to import, and plain predictions do not need it

        if not 0 < min_precision < 1:
            raise InputError(f"The minimum precision must lie between 0 and 1, such as 0.97, not {min_precision}.")
        if not self.rows:
            return None
        row_counts, trials = np.array(self.rows), np.array(self.independent_rows)
        failures = trials * self.mistakes / row_counts
        p_values = betainc(trials - failures, failures + 1, min_precision)
        stages = np.floor(np.log2(row_counts / _FIRST_START_ROW_COUNT)).clip(-1)
        starts = np.flatnonzero(np.diff(stages, prepend=-1)).tolist() or [len(row_counts) - 1]
        level, last_passed = 0.0, None
        for index, p_value in enumerate(p_values):
            level += _SIGNIFICANCE_LEVEL / len(starts) * (index in starts)
            level, last_passed = (level, index) if p_value < level else (0.0, last_passed)
        return last_passed

    def find_correcting_threshold(self, min_precision: float) -> float:
        """Return 0, unless the precision at some threshold is significantly below `min_precision`.

        Then return the lowest threshold whose observed precision reaches `min_precision`, or infinity.
        Neither step lowers the result for a higher `min_precision`.
        """
        from scipy.special import betainc

        trials, precisions = np.array(self.independent_rows), 1 - np.divide(self.mistakes, self.rows)
        p_values = betainc(trials * (1 - precisions), trials * precisions + 1, 1 - min_precision)
        if not np.any(p_values[precisions < min_precision] < _SIGNIFICANCE_LEVEL):
            return 0
        return float(np.min(self.thresholds, where=precisions >= min_precision, initial=np.inf))

    def is_contradicted(self, min_precision: float) -> bool:
        """Whether the test rows that reach the threshold for `min_precision` have a significantly lower precision."""
        if self.test_upper_bounds is None or (index := self._find_threshold_index(min_precision)) is None:
            return False
        return self.test_upper_bounds[index] < min_precision

    def describe_guarantee(self, min_precision: float, unit: str = "text") -> str:
        """Return a message that gives the threshold for `min_precision`, or says that there is none."""
        if (index := self._find_threshold_index(min_precision)) is None:
            return self._describe_missing_threshold(min_precision, unit)
        caveat = _CAVEAT
        if self.is_contradicted(min_precision):
            caveat += f" The run's test rows contradict it: their precision was clearly below {min_precision:g}."
        return (
            f"{unit.title()}s are accepted from a confidence of {self.thresholds[index]:.4g}, which "
            f"{self.rows[index] / self.rows[-1]:.0%} of the in-distribution validation predictions reach. {caveat}"
        )

    def _describe_missing_threshold(self, min_precision: float, unit: str) -> str:
        message = (
            f"No threshold can guarantee a precision of {min_precision:g} from this classifier's "
            f"{max(self.rows, default=0):,} in-distribution validation predictions, so no {unit} is accepted."
        )
        precisions = (percent / 100 for percent in range(99, 49, -1))
        if not (highest := next((each for each in precisions if self.find_threshold(each) is not None), None)):
            return message
        if self.is_contradicted(highest):
            return f"{message} They support {highest:g}, but the run's test rows contradict that."
        return f"{message} It can guarantee {highest:g}."


@dataclass(frozen=True)
class AcceptanceRule:
    """Gives each predicted class a confidence threshold."""

    curve: AcceptanceCurve
    class_curves: Sequence[AcceptanceCurve]
    """Of the rows that are predicted as each class. Empty for a classifier of an earlier release."""

    @classmethod
    def from_json(cls, curve: Mapping[str, Any] | None, class_curves: Sequence[Mapping[str, Any]]) -> AcceptanceRule:
        if curve is None:
            raise InputError(_describe_missing_curves("a minimum precision"))
        return cls(AcceptanceCurve(**curve), [AcceptanceCurve(**each) for each in class_curves])

    def find_thresholds(self, min_precision: float, per_class: bool, class_count: int) -> np.ndarray:
        """Return [classes]: the lowest confidence to accept, which is infinite if nothing can be accepted."""
        if per_class and not self.class_curves:
            raise InputError(_describe_missing_curves("each class"))
        curves = self.class_curves if per_class else [self.curve]
        thresholds = [np.inf if (x := curve.find_threshold(min_precision)) is None else x for curve in curves]
        if per_class:
            return np.array(thresholds)
        corrections = [curve.find_correcting_threshold(min_precision) for curve in self.class_curves]
        return np.maximum(thresholds, corrections or np.zeros(class_count))

    def describe_guarantee(self, min_precision: float, per_class: bool, classes: np.ndarray, unit: str = "text") -> str:
        """`unit` is what is accepted: a text, or one of its labels."""
        thresholds = self.find_thresholds(min_precision, per_class, len(classes))
        if per_class:
            message = f"Each class has its own threshold for a precision of {min_precision:g}. {_CAVEAT}"
            reason, selected = f"No threshold can guarantee it, so no {unit} is accepted, for", np.isinf(thresholds)
        else:
            message, common = (
                self.curve.describe_guarantee(min_precision, unit),
                self.curve.find_threshold(min_precision),
            )
            reason = f"The threshold is stricter, as their validation precision is below {min_precision:g}, for"
            selected = thresholds > (np.inf if common is None else common)
        if not (names := list(map(repr, classes[selected].tolist()))):
            return message
        listed = ", ".join(names[:_MAX_LISTED_CLASSES] + ["..."] * (len(names) > _MAX_LISTED_CLASSES))
        return f"{message} {reason} {len(names):,} of {len(classes):,} classes ({listed})."


def _describe_missing_curves(purpose: str) -> str:
    return (
        f"An earlier embedpool saved this classifier without the thresholds for {purpose}. "
        "Run the `embedpool compare` command that created it again."
    )
