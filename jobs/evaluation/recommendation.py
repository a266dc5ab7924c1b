"""Select the recommended method, using only the validation rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from featurizers.prediction.decision_rule import Targets, create_targets
from jobs.evaluation.resampling import Patterns, compute_group_size, resample_deficits
from jobs.tasks.metrics import METRIC_NAMES, MetricConfig, score_predictions

_ALPHA = 0.05
_EXCLUSION_ALPHA = 0.005
"""A method that exceeds the tolerance at this significance level is no longer a candidate."""
_MIN_WORK_RATIO = 1.5
"""Estimates of work that are closer than this factor count as the same."""
_MIN_GROUP_COUNT = 50
_USEFUL_ROC_AUC = 0.7

Reason = Literal["best", "cheaper", "too-small", "weak", "no-signal"]


@dataclass(frozen=True)
class Candidate:
    name: str
    """The display name."""
    predicted: Targets
    work: float
    """Infinite if it is unknown."""
    roc_auc: float | None = None


@dataclass(frozen=True)
class Recommendation:
    method: str
    leader: str
    """The method with the best validation score."""
    reason: Reason
    sentence: str


def is_cheaper(work: float, other_work: float) -> bool:
    """An unknown (infinite) work is neither cheaper nor more expensive than another."""
    return work * _MIN_WORK_RATIO < other_work < math.inf


def recommend_method(
    targets: Targets,
    group_ids: np.ndarray,
    candidates: Mapping[str, Candidate],
    metrics: MetricConfig,
    tolerance: float,
) -> Recommendation:
    """`tolerance` is in percentage points."""
    scores = {method: score_predictions(metrics, targets, each.predicted) for method, each in candidates.items()}
    ranked = sorted(scores, key=lambda method: (-scores[method], candidates[method].work))
    leader, best, group_count = ranked[0], candidates[ranked[0]], len(np.unique(group_ids))
    rows_text = f"{len(group_ids):,} validation rows"
    if group_count < 0.9 * len(group_ids):
        rows_text += f" ({group_count:,} independent)"
    score_text = f"{METRIC_NAMES[metrics.ranking_key]} {scores[leader]:.1%}"
    tolerance_text = f"{tolerance:g} point{'s' * (tolerance != 1)}"

    class_sizes = targets.sum(axis=0)
    class_sizes = class_sizes[class_sizes > 0]
    sizes, rarest = class_sizes / compute_group_size(group_ids), class_sizes.min()

    def create_result(reason: Reason, sentence: str, method: str = leader) -> Recommendation:
        return Recommendation(method, leader, reason, sentence)

    def select_cheapest(methods: list[str]) -> str:
        """Return the best of the `methods` whose work is within `_MIN_WORK_RATIO` of the minimum."""
        min_work = min(candidates[method].work for method in methods)
        return next(method for method in methods if candidates[method].work <= min_work * _MIN_WORK_RATIO)

    if group_count < _MIN_GROUP_COUNT:
        sentence = f"The data is too small to judge by: {best.name} has {score_text}, on only {rows_text}."
        return create_result("too-small", sentence)
    if not _exceeds_baselines(targets, group_ids, best.predicted, metrics, len(ranked)):
        ranker = max(ranked, key=lambda method: candidates[method].roc_auc or 0)
        area, error = candidates[ranker].roc_auc or 0.5, _compute_roc_auc_error(sizes)
        if area - 0.5 > error * ndtri(1 - _ALPHA / len(ranked)):
            sentence = (
                f"No method's labels clearly beat guessing on {rows_text}, but {candidates[ranker].name} does sort "
                f"texts better than chance (ROC AUC {area:.1%}): use its probabilities to choose what people read "
                "first."
            )
            return create_result("weak", sentence, ranker)
        if area + error * ndtri(1 - _ALPHA) > _USEFUL_ROC_AUC:
            sentence = f"The rare classes have too few rows to tell whether {best.name} ({score_text}) beats guessing."
            return create_result("too-small", sentence)
        sentence = (
            f"No method beats guessing or always naming the largest class ({best.name} has {score_text} "
            f"on {rows_text}), so check the labels or bring more data before you rely on any."
        )
        return create_result("no-signal", sentence, select_cheapest(ranked))
    # A mean over classes is as noisy as a mean over this many rows.
    if metrics.ranking_key != "accuracy" and len(sizes) ** 2 / np.sum(1 / sizes) < _MIN_GROUP_COUNT:
        sentence = (
            f"The rare classes have too few rows to judge by (the rarest has {rarest}): {best.name} has {score_text} "
            f"on {rows_text}, which may be far off. Label more texts of those classes."
        )
        return create_result("too-small", sentence)
    if len(ranked) == 1:
        sentence = f"Only {best.name} ran, so nothing else was compared. It has {score_text} on {rows_text}."
        return create_result("best", sentence)

    cheaper = [method for method in ranked if is_cheaper(candidates[method].work, best.work)]
    deficits = {
        x: resample_deficits(targets, group_ids, best.predicted, candidates[x].predicted, metrics) for x in cheaper
    }
    # Bonferroni correction for the number of remaining candidates.
    remaining = [method for method in cheaper if np.quantile(deficits[method], _EXCLUSION_ALPHA) <= tolerance]
    bounds = {x: np.quantile(deficits[x], 1 - _ALPHA / len(remaining), method="weibull") for x in remaining}
    if within := [method for method, bound in bounds.items() if bound <= tolerance]:
        method = select_cheapest(within)
        sentence = (
            f"Use {candidates[method].name}: it is cheaper than the best method, {best.name}, and with 95% "
            f"confidence no more than {min(math.ceil(10 * bounds[method]) / 10, tolerance):g} points behind it "
            f"({METRIC_NAMES[metrics.ranking_key]} {scores[method]:.1%} against {scores[leader]:.1%} on {rows_text})."
        )
        return create_result("cheaper", sentence, method)
    if undecided := next((method for method in remaining if np.quantile(deficits[method], _ALPHA) <= tolerance), None):
        sentence = (
            f"Use {best.name}: it scored best ({score_text} on {rows_text}). These rows cannot tell whether the "
            f"cheaper {candidates[undecided].name} ({scores[undecided]:.1%}) is within {tolerance_text} of it."
        )
        return create_result("too-small", sentence)
    justification = "no other is clearly cheaper"
    if cheaper:
        justification = f"every clearly cheaper method is more than {tolerance_text} behind"
    return create_result("best", f"Use {best.name}: it scored best ({score_text} on {rows_text}), and {justification}.")


def _exceeds_baselines(
    targets: Targets, group_ids: np.ndarray, predicted: Targets, metrics: MetricConfig, method_count: int
) -> bool:
    """Test against the majority class, and against the same predictions in random order, which F1 can rate higher.

    The significance level is corrected for the selection of the best of `method_count` methods.
    """
    majority = create_targets(np.full(len(group_ids), targets.sum(axis=0).argmax()), targets.shape[1])
    score, patterns = metrics.compute_metric, Patterns.from_rows(metrics, group_ids, targets, predicted, majority)
    margins = []
    for (counts, majority_counts), pseudo_rows in patterns.draw_bootstrap():
        baseline = np.maximum(score(majority_counts), score(metrics.compute_chance_counts(counts)))
        margins.append(score(counts.add_rows(pseudo_rows, is_correct=False)) - baseline)
    return bool(np.quantile(np.concatenate(margins), _ALPHA / method_count) > 0)


def _compute_roc_auc_error(sizes: np.ndarray) -> float:
    """Return the standard error of the ROC AUC of random scores, given the classes' effective sample `sizes`."""
    if len(sizes) < 2:
        return math.inf
    return math.sqrt(np.mean(1 / sizes + 1 / (sizes.sum() - sizes)) / 12 / (len(sizes) - 1))
