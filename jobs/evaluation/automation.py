"""Fit the confidence thresholds on validation rows, and measure their coverage and precision on test rows."""

from dataclasses import dataclass, replace

import numpy as np

from featurizers.prediction.acceptance import AcceptanceCurve, AcceptanceRule
from featurizers.prediction.decision_rule import MultiLabelRule
from jobs.evaluation.evaluation import Interval, ScoredRows, compute_wilson_interval
from jobs.evaluation.resampling import compute_effective_sample_size

_THRESHOLD_COUNT, _CLASS_THRESHOLD_COUNT = 100, 20
_PRECISIONS = (0.99, 0.97, 0.95, 0.9, 0.8)
_MIN_ROW_COUNT = 5


@dataclass(frozen=True)
class PrecisionGuarantee:
    """The common threshold from the validation rows, and the result of the whole rule on the test rows."""

    min_precision: float
    threshold: float | None
    share: float = 0.0
    precision: float | None = None
    interval: Interval | None = None
    """Of `precision`."""
    weakest_class: int | None = None
    """The class that has the largest share of its rows accepted under a wrong label."""
    weakest_class_missed: float = 0.0
    """That share."""
    contradicted: bool = False
    """Whether the test rows that reach `threshold` have a precision significantly below `min_precision`."""
    class_shares: list[float] | None = None
    """For each label, the share of its test rows that is accepted. None if no row is accepted."""


@dataclass(frozen=True)
class Automation:
    promises: list[PrecisionGuarantee]
    curve: list[tuple[float, float]]
    """On the test rows, the share accepted and its precision at each threshold."""


def fit_acceptance_curve(
    confidence: np.ndarray, is_correct: np.ndarray, group_ids: np.ndarray, threshold_count: int = _THRESHOLD_COUNT
) -> AcceptanceCurve:
    """From validation predictions. The thresholds are percentiles of `confidence`, so they do not depend on labels."""
    if not len(confidence):
        return AcceptanceCurve([], [], [], [])
    order = np.argsort(-confidence, kind="stable")
    confidence, is_correct = confidence[order], is_correct[order]
    group_ids = np.unique(group_ids[order], return_inverse=True)[1]
    indices = np.ceil(np.arange(1, threshold_count + 1) * len(order) / threshold_count).astype(int) - 1
    # Rounded down, so that rounding errors in a text's confidence do not change its decision.
    thresholds = np.unique(np.floor(confidence[indices] * 1e7) / 1e7)[::-1]
    row_counts = np.searchsorted(-confidence, -thresholds, "right").clip(1).tolist()
    return AcceptanceCurve(
        thresholds.tolist(),
        row_counts,
        [int(np.sum(~is_correct[:count])) for count in row_counts],
        [round(compute_effective_sample_size(is_correct[:count], group_ids[:count]), 1) for count in row_counts],
    )


def fit_acceptance_rule(validation: ScoredRows, test: ScoredRows) -> AcceptanceRule:
    """From in-distribution rows. `test` only gives the bounds by which a guarantee counts as contradicted."""
    confidence, is_correct, group_ids = validation.list_predicted_labels()
    classes = validation.predicted.nonzero()[1]
    masks = (classes == index for index in range(validation.predicted.shape[1]))
    class_curves = [
        fit_acceptance_curve(confidence[x], is_correct[x], group_ids[x], _CLASS_THRESHOLD_COUNT) for x in masks
    ]
    return AcceptanceRule(_add_test_bounds(fit_acceptance_curve(confidence, is_correct, group_ids), test), class_curves)


def _add_test_bounds(curve: AcceptanceCurve, test: ScoredRows) -> AcceptanceCurve:
    confidence, is_correct, group_ids = test.list_predicted_labels()
    masks = (confidence >= threshold for threshold in curve.thresholds)
    return replace(curve, test_upper_bounds=[compute_wilson_interval(is_correct[x], group_ids[x])[1] for x in masks])


def measure_automation(rule: AcceptanceRule, test: ScoredRows, is_outlier: np.ndarray) -> Automation:
    """The test rows check the thresholds, and do not change them."""
    confidence, is_correct, group_ids = test.list_predicted_labels()
    (rows, classes), class_sizes, curve = test.predicted.nonzero(), test.targets.sum(axis=0), rule.curve
    confidence = np.where(is_outlier[rows], -1, confidence)
    is_binary = not class_sizes[2:].any()

    def check_guarantee(min_precision: float) -> PrecisionGuarantee:
        threshold = curve.find_threshold(min_precision)
        accepted = confidence >= rule.find_thresholds(min_precision, False, test.predicted.shape[1])[classes]
        if not accepted.any():
            return PrecisionGuarantee(min_precision, threshold)
        missed = test.targets[rows[accepted & ~is_correct]].sum(axis=0)
        # Among many small classes, one always has a high error rate by chance.
        shares = missed * ((missed >= _MIN_ROW_COUNT) | is_binary) / class_sizes.clip(1)
        accepted_counts = test.targets[rows[accepted]].sum(axis=0)
        if isinstance(test.rule, MultiLabelRule):  # a wrong label does not replace the right ones
            shares, accepted_counts = 0 * shares, np.bincount(classes[accepted & is_correct], minlength=len(shares))
        return PrecisionGuarantee(
            min_precision,
            threshold,
            share=float(accepted.mean()),
            precision=float(is_correct[accepted].mean()),
            interval=compute_wilson_interval(is_correct[accepted], group_ids[accepted]),
            weakest_class=int(shares.argmax()) if shares.any() else None,
            weakest_class_missed=float(shares.max()),
            contradicted=curve.is_contradicted(min_precision),
            class_shares=(accepted_counts / class_sizes.clip(1)).tolist(),
        )

    masks = (mask for threshold in [*curve.thresholds, 0] if (mask := confidence >= threshold).sum() >= _MIN_ROW_COUNT)
    points = {round(float(mask.mean()), 4): round(float(is_correct[mask].mean()), 4) for mask in masks}
    return Automation(list(map(check_guarantee, _PRECISIONS)), list(points.items()))
