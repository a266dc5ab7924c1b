"""The losses that the solver minimizes. `scores` have the shape [rows, scores]."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from featurizers.prediction.decision_rule import compute_log_softmax


class Loss(Protocol):
    """The summed log loss of fixed targets. Its gradient is `probabilities - indicators`.

    It is a sum of components that share no score, so each has its own line search. Sums have the shape [components].
    """

    @property
    def indicators(self) -> np.ndarray:
        """The targets [rows, scores], as float32 in Fortran order."""

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray: ...

    def compute_values(self, scores: np.ndarray) -> np.ndarray: ...

    def compute_curvatures(self, probabilities: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Return the second derivatives along `direction`, which has the shape of `scores`."""

    def compute_dots(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the inner products of two arrays whose columns are the scores."""


@dataclass(frozen=True)
class SoftmaxLoss:
    """One component. A single score is the log-odds of the second class."""

    labels: np.ndarray
    indicators: np.ndarray

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1] == 1:
            return _compute_sigmoid(scores)
        exponentials = scores - scores.max(axis=1, keepdims=True)
        np.exp(exponentials, out=exponentials)
        return np.multiply(exponentials, 1 / exponentials.sum(axis=1, keepdims=True), out=exponentials)

    def compute_values(self, scores: np.ndarray) -> np.ndarray:
        return -compute_log_softmax(scores)[np.arange(len(scores)), self.labels].sum(keepdims=True)

    def compute_curvatures(self, probabilities: np.ndarray, direction: np.ndarray) -> np.ndarray:
        weighted = probabilities * direction
        return np.maximum(self.compute_dots(weighted, direction) - np.square(weighted.sum(axis=1)).sum(), 0)

    def compute_dots(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.atleast_1d(np.vdot(first.T, second.T) if first.flags.f_contiguous else np.vdot(first, second))


@dataclass(frozen=True)
class SigmoidLoss:
    """One component for each label: its binary log loss."""

    indicators: np.ndarray

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return _compute_sigmoid(scores)

    def compute_values(self, scores: np.ndarray) -> np.ndarray:
        return (np.log1p(np.exp(-np.abs(scores))) + (np.maximum(scores, 0) - self.indicators * scores)).sum(axis=0)

    def compute_curvatures(self, probabilities: np.ndarray, direction: np.ndarray) -> np.ndarray:
        weighted = probabilities * direction
        return np.maximum(self.compute_dots(weighted, direction) - self.compute_dots(weighted, weighted), 0)

    def compute_dots(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", first, second)


def _compute_sigmoid(scores: np.ndarray) -> np.ndarray:
    """NumPy's `exp` is vectorized, unlike SciPy's `expit`. Its argument is limited, so that float32 cannot overflow."""
    values = np.maximum(scores, -80)
    np.exp(np.negative(values, out=values), out=values)
    return np.divide(1, np.add(values, 1, out=values), out=values)
