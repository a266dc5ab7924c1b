"""Fit the mappings from out-of-fold scores to each label's probability and threshold."""

import numpy as np
from scipy.special import expit

from featurizers.prediction.decision_rule import DecisionRule, MultiLabelRule, Targets
from jobs.tasks.metrics import Counts, MetricConfig
from jobs.tasks.task import BLEND_PENALTY, Blend

_MAX_STEPS = 50
_TOLERANCE = 0.02
"""In the summed log loss, to which one error contributes about 1."""
_SHIFT_PENALTY = 1.0
"""On the square of each label's own shift, so that a rare label keeps the shift that all labels share."""
_THRESHOLDS = np.linspace(-4, 1, 51)
"""The candidates, as log-odds."""
_PRIOR_ROW_COUNT = 50
"""For a label with this many rows, its probabilities count as much as its rows when a threshold is scored."""


def fit_blend(member_scores: np.ndarray, targets: Targets, prior: np.ndarray, start: np.ndarray | None = None) -> Blend:
    """Minimize the log loss by Newton's method. All labels share the weights, since a rare one cannot fit its own."""
    member_count, row_count, label_count = member_scores.shape
    inputs = np.ones((member_count + 1, row_count, label_count), np.float32)
    np.subtract(member_scores, prior, out=inputs[:-1])
    # Label smoothing by one row, so that error-free validation rows do not lead to probabilities of 1.
    smoothed = ((row_count + 1) * targets.astype(np.float32).toarray() + expit(prior)) / np.float32(row_count + 2)
    uniform = np.append(np.full(member_count, 1 / member_count), 0)

    def compute_loss(shared: np.ndarray, shifts: np.ndarray) -> tuple[float, np.ndarray]:
        scores = np.tensordot(shared.astype(np.float32), inputs, 1) + (prior + shifts).astype(np.float32)
        exponentials = np.exp(-np.abs(scores))
        loss = (np.maximum(scores, 0) + np.log1p(exponentials) - smoothed * scores).sum(dtype=np.float64)
        penalty = BLEND_PENALTY * np.square(shared - uniform).sum() + _SHIFT_PENALTY * shifts @ shifts
        return float(loss + penalty / 2), np.where(scores > 0, 1, exponentials) / (1 + exponentials)

    shared, shifts, converged = uniform if start is None else start, np.zeros(label_count), False
    loss, probabilities = compute_loss(shared, shifts)
    for _ in range(_MAX_STEPS):
        residuals, weighted = probabilities - smoothed, inputs * (probabilities * (1 - probabilities))
        gradient = np.tensordot(inputs, residuals, 2) + BLEND_PENALTY * (shared - uniform)
        shift_gradient = residuals.sum(axis=0) + _SHIFT_PENALTY * shifts
        # The Hessian of the shifts is diagonal, so they are eliminated first (the Schur complement).
        coupling = weighted.sum(axis=1).astype(np.float64)
        curvature = coupling[-1] + _SHIFT_PENALTY
        hessian = np.inner(*(x.reshape(member_count + 1, -1) for x in (weighted, inputs))).astype(np.float64)
        hessian += np.diag(BLEND_PENALTY + 1e-4 * hessian.diagonal()) - (coupling / curvature) @ coupling.T
        step = np.linalg.solve(hessian, gradient - coupling @ (shift_gradient / curvature))
        shift_step = (shift_gradient - step @ coupling) / curvature
        if converged := bool(step @ gradient + shift_step @ shift_gradient < 2 * _TOLERANCE + 1e-5 * loss):
            break
        for length in 0.5 ** np.arange(20):
            if (trial := compute_loss(shared - length * step, shifts - length * shift_step))[0] < loss:
                shared, shifts, (loss, probabilities) = shared - length * step, shifts - length * shift_step, trial
                break
        else:
            break
    return Blend(shared, prior, np.ones_like(prior), loss, hessian, converged, shifts.astype(np.float32))


def fit_decision_rule(scores: np.ndarray, targets: Targets, prior: np.ndarray, metrics: MetricConfig) -> DecisionRule:
    """Select each label's threshold for its F1. The few rows of a rare label alone would give an arbitrary one."""
    probability_weights = _PRIOR_ROW_COUNT / (_PRIOR_ROW_COUNT + targets.sum(axis=0))
    soft_targets = probability_weights * expit(scores) + (1 - probability_weights) * targets.toarray()
    label_count, bin_count = scores.shape[1], len(_THRESHOLDS) + 1
    bins = (np.searchsorted(_THRESHOLDS, scores) * label_count + np.arange(label_count)).ravel()

    def sum_above_thresholds(weights: np.ndarray | None) -> np.ndarray:
        """Return [thresholds, labels]."""
        histogram = np.bincount(bins, weights, bin_count * label_count).reshape(bin_count, label_count)
        return histogram[::-1].cumsum(axis=0)[::-1][1:]

    f1 = Counts(sum_above_thresholds(soft_targets.ravel()), sum_above_thresholds(None), soft_targets.sum(axis=0)).f1
    is_best = f1 >= f1.max(axis=0) - 1e-9  # several are, if no score lies between them
    return MultiLabelRule((-(_THRESHOLDS @ is_best) / is_best.sum(axis=0)).astype(np.float32))
