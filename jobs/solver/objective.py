"""The objective of L2-regularized logistic regression, as scikit-learn defines it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from featurizers.threads import map_in_threads
from jobs.solver.matrices import Matrix, multiply_transposed
from jobs.tasks.losses import Loss

_MIN_SLICE_WIDTH, _MAX_SLICE_WIDTH = 16, 128
"""The number of scores in one sparse product. Narrow slices keep its operands in the CPU cache."""


@dataclass(frozen=True)
class Objective:
    """The summed loss of `matrix @ (scale * coef) + intercept`, plus the squared coefficients over `2 * C`.

    The parameters are [columns + 1, scores], the intercept last.
    """

    matrix: Matrix
    scale: np.ndarray | None
    loss: Loss
    C: float
    threads: int = 1

    def compute_scores(self, parameters: np.ndarray) -> np.ndarray:
        scores = np.empty_like(self.loss.indicators, order="F")  # NumPy is slow to sum a few adjacent values

        def fill_slice(span: slice) -> None:
            coef = parameters[:-1, span] if self.scale is None else parameters[:-1, span] * self.scale[:, span]
            np.add((self.matrix @ coef).T, parameters[-1, span, None], out=scores.T[span])

        self._map_slices(fill_slice)
        return scores

    def compute_gradient(self, parameters: np.ndarray, residuals: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Write to `gradient`, and return it. `residuals` is the gradient of the loss."""
        gradient[-1] = residuals.sum(axis=0)

        def fill_slice(span: slice) -> None:
            product = multiply_transposed(self.matrix, residuals[:, span])
            if self.scale is not None:
                product *= self.scale[:, span]
            output = np.multiply(parameters[:-1, span], 1 / self.C, out=gradient[:-1, span])
            output += product

        self._map_slices(fill_slice)
        return gradient

    def compute_penalty_dots(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.loss.compute_dots(first[:-1], second[:-1]) / self.C

    def _map_slices(self, function: Callable[[slice], None]) -> None:
        """SciPy's sparse products use one thread. Each score's result is the same in every slice that contains it."""
        score_count, slice_count = self.loss.indicators.shape[1], 1
        if sparse.issparse(self.matrix):
            slice_count = max(-(-score_count // _MAX_SLICE_WIDTH), min(self.threads, score_count // _MIN_SLICE_WIDTH))
        bounds = np.arange(slice_count + 1) * score_count // slice_count
        list(map_in_threads(function, list(map(slice, bounds, bounds[1:])), self.threads))
