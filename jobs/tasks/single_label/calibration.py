"""Fit the mappings from out-of-fold scores to probabilities and to classes. Both can favour the rare classes."""

import numpy as np

from featurizers.prediction.decision_rule import DecisionRule, SingleLabelRule, Targets, compute_log_softmax
from jobs.tasks.metrics import Counts, MetricConfig
from jobs.tasks.task import BLEND_PENALTY, Blend

_MAX_STEPS = 50
_TOLERANCE = 0.02
"""In the summed log loss, to which one row contributes about 1."""
_OFFSET_STRENGTHS = np.arange(11) / 8
"""The candidates with more than two classes. A strength of 1 corresponds to a uniform prior."""
_THRESHOLD_STEP = 0.2
_THRESHOLD_MARGIN = 1.5
"""With two classes, the candidate log-odds range from 0 to the prior, and this far beyond both."""
_PROBABILITY_WEIGHT = 0.5
"""The weight of a row's probabilities against its label, when candidate rules are scored.

With labels alone, each rare row would change the choice. Probabilities alone would depend too much on the calibration.
"""
_METRIC_TOLERANCE = 0.0005
"""Of the rules within this of the best, the weakest is selected, so that balanced classes get no offsets."""


def encode_one_hot(labels: np.ndarray, score_count: int) -> np.ndarray:
    """Return [rows, scores] in Fortran order. A single score indicates the second class."""
    return ((np.arange(score_count) + (score_count == 1))[:, None] == labels).T.astype(np.float32)


def fit_blend(member_scores: np.ndarray, targets: Targets, prior: np.ndarray, start: np.ndarray | None = None) -> Blend:
    """Minimize the log loss by Newton's method."""
    member_count, row_count, score_count = member_scores.shape
    # Rows are the last axis, because NumPy is slow to sum a few adjacent values.
    inputs = np.empty((member_count + 1, score_count, row_count), np.float32)
    np.subtract(member_scores.transpose(0, 2, 1), prior[:, None], out=inputs[:-1])
    inputs[-1] = (shift_direction := _compute_rare_class_direction(prior))[:, None]
    flat_inputs, identity = inputs.reshape(member_count + 1, -1), np.eye(member_count + 1)
    # Label smoothing by one row, so that error-free validation rows do not lead to probabilities of 1.
    smoothing, frequencies = 1 / (row_count + 2), np.exp(compute_log_softmax(prior[None])).T
    smoothed = (1 - smoothing) * encode_one_hot(targets.indices, max(score_count, 2)).T + smoothing * frequencies
    uniform = np.append(np.full(member_count, 1 / member_count), 0)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (parameters.astype(np.float32) @ flat_inputs).reshape(score_count, row_count)
        logs = compute_log_softmax(np.add(scores, prior[:, None], out=scores).T).T
        cross_entropy = -np.einsum("ij,ij->j", smoothed, logs).sum(dtype=np.float64)
        return float(BLEND_PENALTY * np.square(parameters - uniform).sum() / 2 + cross_entropy), logs[-score_count:]

    parameters = uniform if start is None else start
    loss, logs = compute_loss(parameters)
    for _ in range(_MAX_STEPS):
        residuals = (probabilities := np.exp(logs)) - smoothed[-score_count:]
        gradient = flat_inputs @ residuals.ravel() + BLEND_PENALTY * (parameters - uniform)
        hessian = BLEND_PENALTY * identity
        for row, values in zip(hessian, inputs, strict=True):
            centred = values - np.einsum("ij,ij->j", probabilities, values)
            row += flat_inputs @ np.multiply(centred, probabilities, out=centred).ravel()
        hessian *= 1 + 1e-5 * identity  # above float32's rounding error, because two members may be identical
        step = np.linalg.solve(hessian, gradient)
        if (expected_gain := float(step @ gradient) / 2) < _TOLERANCE:
            return Blend(parameters - step, prior, shift_direction, loss - expected_gain, hessian, True)
        for length in 0.5 ** np.arange(20):
            if (trial := compute_loss(parameters - length * step))[0] < loss:
                parameters, (loss, logs) = parameters - length * step, trial
                break
        else:
            break
    return Blend(parameters, prior, shift_direction, loss, hessian, False)


def fit_decision_rule(scores: np.ndarray, targets: Targets, prior: np.ndarray, metrics: MetricConfig) -> DecisionRule:
    log_probabilities = np.ascontiguousarray(compute_log_softmax(np.asfortranarray(scores)))  # for `argmax`
    rows, class_count = np.arange(len(scores)), log_probabilities.shape[1]
    soft_targets = _PROBABILITY_WEIGHT * np.exp(log_probabilities)
    soft_targets[rows, targets.indices] += 1 - _PROBABILITY_WEIGHT
    candidates, correct, predicted = _list_candidate_offsets(prior), [], []
    for offsets in candidates:
        classes = (log_probabilities + offsets).argmax(axis=1)
        correct.append(np.bincount(classes, soft_targets[rows, classes], class_count))
        predicted.append(np.bincount(classes, minlength=class_count))
    values = metrics.compute_metric(Counts(np.array(correct), np.array(predicted), soft_targets.sum(axis=0)))
    return SingleLabelRule(candidates[np.argmax(values >= values.max() - _METRIC_TOLERANCE)])


def _list_candidate_offsets(prior: np.ndarray) -> np.ndarray:
    """Return [candidates, classes], the weakest first."""
    direction = _compute_rare_class_direction(prior)
    if len(prior) > 1:
        return (_OFFSET_STRENGTHS[:, None] * direction).astype(np.float32)
    steps = np.arange(-_THRESHOLD_MARGIN // _THRESHOLD_STEP, (abs(prior[0]) + _THRESHOLD_MARGIN) / _THRESHOLD_STEP)
    shifts = _THRESHOLD_STEP * steps[np.argsort(np.abs(steps), kind="stable")] * direction
    return np.column_stack([0 * shifts, shifts]).astype(np.float32)


def _compute_rare_class_direction(prior: np.ndarray) -> np.ndarray:
    """Return [scores]. Only a multiple of this is fitted, because a class may have too few rows for its own shift."""
    return -prior if len(prior) > 1 else np.where(prior > 0, -1, 1).astype(np.float32)
