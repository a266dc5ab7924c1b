"""The interface through which splitting, training and calibration use labels.

`scores` have the shape [rows, scores], and `log_probabilities` the shape [rows, classes].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from featurizers.prediction.decision_rule import DecisionRule, Targets
from jobs.spec import Judging
from jobs.tasks.losses import Loss
from jobs.tasks.metrics import MetricConfig

type Label = str | int | float | bool

BLEND_PENALTY = 0.1
"""On the squared distance from the members' unweighted mean. It matters only with very few rows or errors."""
_MIN_WEIGHT = 0.005
"""Cross-validated scores of noise are anticorrelated with the labels, which a negative weight would exploit."""


class Task(Protocol):
    @property
    def score_count(self) -> int: ...

    @property
    def default_rule(self) -> DecisionRule: ...

    def encode_labels(self, stored_labels: np.ndarray) -> Targets:
        """Convert from the form in which a run directory stores predicted labels."""

    def decode_labels(self, targets: Targets) -> np.ndarray:
        """The inverse of `encode_labels`."""

    def compute_strata(self, targets: Targets) -> np.ndarray:
        """Return each row's stratum, from 0. Splits and samples keep the strata's proportions."""

    def configure_metrics(self, options: Judging, classes: Sequence[Label], train_targets: Targets) -> MetricConfig:
        """Validate the options for the metric."""

    def compute_prior(self, targets: Targets) -> np.ndarray:
        """Return the [scores] whose probabilities are the classes' frequencies."""

    def create_loss(self, targets: Targets) -> Loss: ...

    def fit_blend(
        self, member_scores: np.ndarray, targets: Targets, prior: np.ndarray, start: np.ndarray | None = None
    ) -> Blend:
        """Fit to out-of-fold `member_scores` [members, rows, scores], from the parameters `start`."""

    def fit_decision_rule(
        self, scores: np.ndarray, targets: Targets, prior: np.ndarray, metrics: MetricConfig
    ) -> DecisionRule:
        """Return the rule that maximizes the ranking metric, given calibrated out-of-fold `scores`."""

    def find_suspects(
        self, log_probabilities: np.ndarray, targets: Targets, predicted: Targets
    ) -> tuple[np.ndarray, Targets, np.ndarray]:
        """Return the row index, suggested labels and probability of each likely label error, the likeliest first."""


@dataclass(frozen=True)
class Blend:
    """`prior + weights @ (member_scores - prior) + shift * shift_direction`

    With one member, this is a calibration (Platt scaling or temperature scaling). With several, it is a stack.
    """

    parameters: np.ndarray
    """The members' weights, then the shift."""
    prior: np.ndarray
    shift_direction: np.ndarray
    loss: float
    """Summed over the rows that it was fitted on."""
    hessian: np.ndarray
    converged: bool
    label_shifts: np.ndarray | float = 0
    """Added to the scores, if each label has its own shift."""

    @property
    def weights(self) -> np.ndarray:
        """The members' weights. Their sum is positive."""
        weights = self.parameters[:-1]
        return (weights if weights.sum() > _MIN_WEIGHT else np.maximum(weights, _MIN_WEIGHT)).astype(np.float32)

    @property
    def intercept(self) -> np.ndarray:
        shifts = float(self.parameters[-1]) * self.shift_direction + self.label_shifts
        return self.prior * (1 - self.weights.sum()) + shifts

    def compute_scores(self, member_scores: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, member_scores, 1) + self.intercept

    def estimate_loss_without(self, members: Sequence[int]) -> float:
        """Return a quadratic approximation of the loss after a refit without the indices in `members`."""
        weights, covariance = self.parameters[members], np.linalg.inv(self.hessian)[np.ix_(members, members)]
        return self.loss + float(weights @ np.linalg.solve(covariance, weights)) / 2
