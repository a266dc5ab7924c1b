"""Two algorithms that minimize an `Objective`. Each returns the parameters, and whether it converged."""

from dataclasses import replace

import numpy as np

from jobs.solver.objective import Objective
from jobs.tasks.losses import SigmoidLoss

_MAX_STEPS = 2_000
_MAX_TRIALS = 30
_MIN_GRADIENT_NORM = 1e-10
"""For each row. A smaller squared norm of the preconditioned gradient is float32 rounding error."""
_MIN_VALUE = 0.1
"""A label without rows has no optimum: its objective tends to 0."""
_SLOPE_TOLERANCE = 0.1
"""The line search ends at this fraction of the initial slope. Conjugate gradients need it to be nearly exact."""
_DIAGONAL_SHARE = 0.3
"""Of the data's curvature in the preconditioner. A share of 1 damps frequent terms too much."""


def minimize_conjugate_gradient(
    objective: Objective, parameters: np.ndarray, variances: np.ndarray, tolerance: float
) -> tuple[np.ndarray, bool]:
    """Take Polak-Ribiere steps in place, until two steps gain less than `tolerance` of the objective.

    A step takes two matrix products, because the line search needs only scores. It uses float32: under 40 bytes per
    parameter, against L-BFGS-B's 260. The `variances` of the scaled columns approximate the Hessian's diagonal.
    """
    loss, point = objective.loss, _Point(objective, parameters)
    if parameters[:-1].any():  # the optimum for another `C` or other rows differs mostly in scale
        point.search_line(np.vstack([parameters[:-1], 0 * parameters[-1]]), point.scores - parameters[-1])
    direction, gradient, last_gradient = (np.zeros(parameters.shape, np.float32) for _ in range(3))
    last_norm = last_gain = value = np.full(1, np.inf, np.float32)
    for step in range(_MAX_STEPS):
        descent = point.precondition_gradient(point.compute_gradient(gradient), variances)
        if (norm := loss.compute_dots(gradient, descent)).max() < _MIN_GRADIENT_NORM * len(point.scores):
            return parameters, True
        beta = np.maximum((norm - loss.compute_dots(last_gradient, descent)) / last_norm, 0)
        direction *= beta * (beta * loss.compute_dots(gradient, direction) < norm / 2)  # ensures a descent direction
        direction -= descent
        gain = point.search_line(direction, objective.compute_scores(direction))
        if step and np.mean((gain + last_gain) / value) <= tolerance:  # `value` only decreases, and is costly to update
            value = loss.compute_values(point.scores) + objective.compute_penalty_dots(parameters, parameters) / 2
            if np.mean((gain + last_gain) / (value := value.clip(_MIN_VALUE))) <= tolerance:
                return parameters, True
        gradient, last_gradient, last_norm, last_gain = last_gradient, gradient, norm.clip(1e-20), gain
    return parameters, False


def minimize_lbfgs(objective: Objective, variances: np.ndarray) -> tuple[np.ndarray, bool]:
    """Reproduce `LogisticRegression(max_iter=1000)`: L-BFGS from zero, with the same stopping rule."""
    from scipy.optimize import minimize

    loss, scale, (row_count, score_count) = objective.loss, objective.scale, objective.loss.indicators.shape
    if isinstance(loss, SigmoidLoss) and score_count > 1:  # `OneVsRestClassifier` stops at another step for each label
        results = []
        for index in range(score_count):
            label_scale, label_loss = None if scale is None else scale[:, [index]], loss.indicators[:, [index]]
            label_objective = replace(objective, scale=label_scale, loss=SigmoidLoss(label_loss))
            results.append(minimize_lbfgs(label_objective, variances[:, [index % variances.shape[1]]]))
        return np.hstack([parameters for parameters, _ in results]), all(converged for _, converged in results)

    def evaluate_point(point: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = point.astype(np.float32).reshape(-1, score_count)
        scores = objective.compute_scores(parameters)
        residuals = loss.compute_probabilities(scores) - loss.indicators
        gradient = objective.compute_gradient(parameters, residuals, np.empty_like(parameters))
        penalty = np.square(point[:-score_count]).sum() / (2 * objective.C)
        value = penalty + loss.compute_values(scores.astype(np.float64)).sum()
        return float(value) / row_count, gradient.astype(np.float64).ravel() / row_count

    options = {"maxiter": 1000, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}
    start = np.zeros((len(variances) + 1) * score_count)
    result = minimize(evaluate_point, start, method="L-BFGS-B", jac=True, options=options)
    parameters = result.x.astype(np.float32).reshape(-1, score_count)
    return (parameters, True) if result.success else minimize_conjugate_gradient(objective, parameters, variances, 1e-5)


class _Point:
    """The current `parameters`, which it updates in place, and their scores.

    Gradients and directions apply to columns that are centred, for each score, midway between the mean of its class and
    that of the other rows. Each side has half of the curvature at the optimum, so this removes the Hessian's largest
    eigenvalues. The intercept is not penalized, so the optimum stays the same.
    """

    def __init__(self, objective: Objective, parameters: np.ndarray) -> None:
        self._objective, self._parameters, inside = objective, parameters, objective.loss.indicators
        self._weights = inside / inside.sum(axis=0).clip(1) + (outside := 1 - inside) / outside.sum(axis=0).clip(1)
        self._weights /= self._weights.sum(axis=0)
        self._buffer = np.empty_like(parameters)  # the page faults of a new array take longer than the arithmetic
        self._set_scores(objective.compute_scores(parameters))

    def compute_gradient(self, output: np.ndarray) -> np.ndarray:
        sums = self._residuals.sum(axis=0)
        self._objective.compute_gradient(self._parameters, self._residuals - self._weights * sums, output)[-1] = sums
        return output

    def precondition_gradient(self, gradient: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Divide by an approximation of the Hessian's diagonal. The result is valid until the next line search."""
        curvature, diagonal = np.einsum("ij,ij->j", self._probabilities, 1 - self._probabilities), self._buffer
        np.multiply(variances, _DIAGONAL_SHARE * curvature, out=diagonal[:-1])
        diagonal[-1] = curvature
        diagonal += 1 / self._objective.C
        return np.divide(gradient, diagonal, out=diagonal)

    def search_line(self, direction: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Move along `direction`, whose uncentred scores are `change`. Return each component's approximate gain.

        It applies Newton's method to the slope, and bisects whenever that leaves the interval around the minimum.
        """
        objective, loss, scores = self._objective, self._objective.loss, self.scores
        change -= (shift := np.einsum("ij,ij->j", self._weights, change) - direction[-1])
        penalty_slope = objective.compute_penalty_dots(self._parameters, direction)
        penalty_curvature = objective.compute_penalty_dots(direction, direction)
        slope = first_slope = loss.compute_dots(self._residuals, change) + penalty_slope
        length = low = np.zeros_like(slope)
        high, is_active = low + np.inf, first_slope < 0
        for _ in range(_MAX_TRIALS):
            curvature = loss.compute_curvatures(self._probabilities, change) + penalty_curvature
            trial = length - slope / curvature.clip(1e-20)
            length = np.where(is_active, np.where((low < trial) & (trial < high), trial, (low + high) / 2), length)
            self._set_scores(length * change + scores)
            slope = loss.compute_dots(self._residuals, change) + penalty_slope + length * penalty_curvature
            if not (is_active := is_active & (abs(slope) > -_SLOPE_TOLERANCE * first_slope)).any():
                break
            low, high = np.where(slope < 0, length, low), np.where(slope < 0, high, length)
        self._parameters += np.multiply(length, direction, out=self._buffer)
        self._parameters[-1] -= length * shift
        return -length * (first_slope + slope) / 2

    def _set_scores(self, scores: np.ndarray) -> None:
        self.scores, self._probabilities = scores, self._objective.loss.compute_probabilities(scores)
        self._residuals = self._probabilities - self._objective.loss.indicators
