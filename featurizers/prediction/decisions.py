"""Decide which predictions to accept, and convert the result to the columns of `predict`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from featurizers.errors import InputError
from featurizers.prediction.decision_rule import DecisionRule, MultiLabelRule, Targets
from featurizers.prediction.drift import BatchStatistics

_REASONS = np.array(["", "empty_text", "out_of_distribution", "low_confidence"], object)


@dataclass(frozen=True)
class Decisions:
    """Each array has one entry for each text. `classes` are in the order of the run."""

    classes: np.ndarray
    rule: DecisionRule
    scores: np.ndarray
    """[texts, scores]"""
    is_empty: np.ndarray
    is_out_of_distribution: np.ndarray
    thresholds: np.ndarray | None
    """[classes]: the lowest confidence to accept. None without a minimum precision."""

    @cached_property
    def labels(self) -> Targets:
        return self.rule.predict_labels(self.scores)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """[texts, classes]"""
        return np.exp(self.rule.compute_log_probabilities(self.scores))

    @cached_property
    def predicted(self) -> np.ndarray:
        """A class for each text, or a list of labels."""
        return self.rule.get_label_names(self.labels, self.classes)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The probability of the predicted class, or of the strongest label."""
        return self.probabilities[np.arange(len(self.scores)), self._top_labels]

    @cached_property
    def accepted_labels(self) -> Targets:
        """The subset of `labels` that has the minimum precision."""
        is_usable = ~(self.is_empty | self.is_out_of_distribution)
        return self.labels.multiply(self._is_confident & is_usable[:, None]).tocsr() > 0

    @cached_property
    def accepted(self) -> np.ndarray:
        """Whether each text's class is accepted, or the list of its accepted labels."""
        return self._format_accepted(self.classes)

    @cached_property
    def reason(self) -> np.ndarray:
        """Why the prediction is not accepted in full, or the empty string."""
        is_uncertain = self.labels.multiply(~self._is_confident).sum(axis=1) > 0
        return _REASONS[np.select([self.is_empty, self.is_out_of_distribution, is_uncertain], [1, 2, 3])]

    def compute_statistics(self) -> BatchStatistics:
        """Empty texts are left out, as they are in training."""
        columns = self._top_labels, self.confidence, self.is_out_of_distribution
        class_indices, confidence, is_out = (column[~self.is_empty] for column in columns)
        return BatchStatistics.from_predictions(class_indices, confidence, is_out, len(self.classes))

    def to_table(self, top_k: int = 1, has_probabilities: bool = True) -> pa.Table:
        check_top_k(top_k, len(self.classes))
        names = pa.array(self.classes.tolist())
        columns = {"predicted": self.rule.get_label_names(self.labels, names)}
        if top_k > 1:
            order = np.argsort(np.where(self.labels.toarray(), 1, -self.probabilities), axis=1, kind="stable")
            columns |= {f"predicted_{rank}": names.take(order[:, rank - 2]) for rank in range(2, top_k + 1)}
        if has_probabilities:
            columns |= {f"probability_{x}": self.probabilities[:, index] for index, x in enumerate(self.classes)}
        if self.thresholds is not None:
            reason = pa.array(self.reason, pa.string())
            columns |= {"confidence": self.confidence, "accepted": self._format_accepted(names), "reason": reason}
        return pa.table(columns)

    @cached_property
    def _top_labels(self) -> np.ndarray:
        return self.rule.find_top_labels(self.scores)

    @cached_property
    def _is_confident(self) -> np.ndarray:
        """[texts, classes]"""
        return self.probabilities >= (0 if self.thresholds is None else self.thresholds)

    def _format_accepted(self, names: Any) -> Any:
        if isinstance(self.rule, MultiLabelRule):
            return self.rule.get_label_names(self.accepted_labels, names)
        return self.reason == ""


def check_top_k(top_k: int, class_count: int) -> None:
    if not isinstance(top_k, int | np.integer) or not 1 <= top_k <= class_count:
        raise InputError(f"--top-k (top_k) must be an integer from 1 to the {class_count:,} classes, not {top_k!r}.")
