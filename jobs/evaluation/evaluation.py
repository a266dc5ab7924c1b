"""One method's metrics on one set of rows, and their 95% intervals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from featurizers.prediction.decision_rule import DecisionRule, Targets, get_entries
from jobs.evaluation.resampling import Patterns, compute_effective_sample_size
from jobs.tasks.metrics import Counts, MetricConfig, compute_all_metrics, count_outcomes

_Z = float(ndtri(0.975))
_BLOCK_ROWS = 1_000
Interval = tuple[float, float]


@dataclass(frozen=True)
class ScoredRows:
    """Labelled rows, with the output of a classifier that was not trained on them."""

    targets: Targets
    scores: np.ndarray
    predicted: Targets
    group_ids: np.ndarray
    rule: DecisionRule

    def select_rows(self, mask: np.ndarray) -> ScoredRows:
        return ScoredRows(self.targets[mask], self.scores[mask], self.predicted[mask], self.group_ids[mask], self.rule)

    @cached_property
    def log_probabilities(self) -> np.ndarray:
        """[rows, classes], computed in blocks because it is large with thousands of classes."""
        result = np.empty(self.predicted.shape, np.float32, order="F")
        for block in (slice(start, start + _BLOCK_ROWS) for start in range(0, len(result), _BLOCK_ROWS)):
            result[block] = self.rule.compute_log_probabilities(self.scores[block].astype(np.float64))
        return result

    def list_predicted_labels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the probability, the correctness and the group of each entry of `predicted`."""
        rows, classes = self.predicted.nonzero()
        confidence = np.exp(self.log_probabilities[rows, classes].astype(np.float64))
        return confidence, get_entries(self.targets, rows, classes), self.group_ids[rows]


def evaluate_rows(rows: ScoredRows, metrics: MetricConfig) -> tuple[dict[str, float | None], dict[str, Interval]]:
    """Return the values and the intervals of all metrics, by key."""
    counts = count_outcomes(metrics, rows.targets, rows.predicted)
    values: dict[str, float | None] = dict(compute_all_metrics(metrics, rows.targets, rows.predicted))
    intervals = _compute_count_intervals(rows, counts, metrics)
    # A label that only test rows have has no probability.
    if not (is_known := rows.targets[:, rows.predicted.shape[1] :].sum(axis=1) == 0).all():
        rows = rows.select_rows(is_known)
    losses = metrics.compute_log_losses(rows.log_probabilities, rows.targets)
    values["log_loss"], intervals["log_loss"] = _compute_mean_loss(losses, rows.group_ids)
    values["roc_auc"], positive_counts = None, rows.targets.sum(axis=0)
    if len(classes := np.flatnonzero((positive_counts > 0) & (positive_counts < len(losses)))):
        values["roc_auc"], intervals["roc_auc"] = _compute_roc_auc(rows, classes)
    return values, intervals


def compute_wilson_interval(successes: np.ndarray, group_ids: np.ndarray) -> Interval:
    """For the proportion of True in `successes`."""
    if not (trials := compute_effective_sample_size(successes, group_ids)):
        return 0.0, 1.0
    share = successes.mean()
    midpoint = (share * trials + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * np.sqrt(trials * share * (1 - share) + _Z**2 / 4) / (trials + _Z**2)
    return float(max(midpoint - margin, 0)), float(min(midpoint + margin, 1))


def _compute_mean_loss(losses: np.ndarray, group_ids: np.ndarray) -> tuple[float, Interval]:
    """Return the mean and its Student's t interval."""
    mean, group_count = float(np.sort(losses).mean()), len(np.unique(group_ids))
    if group_count < 2:
        return mean, (0.0, 2 * mean)
    error = _compute_standard_error((losses - mean) / len(losses), group_ids) * np.sqrt(group_count / (group_count - 1))
    margin = float(stdtrit(group_count - 1, 0.975) * error)
    return mean, (max(mean - margin, 0.0), mean + margin)


def _compute_roc_auc(rows: ScoredRows, classes: np.ndarray) -> tuple[float, Interval]:
    """Return the mean one-vs-rest area of `classes`, and its DeLong interval."""
    by_class, areas, influence = rows.targets.tocsc(), [], np.zeros(len(rows.scores))
    for label in classes:
        values = rows.log_probabilities[:, label]
        positives = by_class.indices[by_class.indptr[label] : by_class.indptr[label + 1]]
        positives = positives[np.argsort(values[positives])]
        # Only the positive rows are sorted. Each negative row falls between two of them; ties count half.
        ranks = [np.searchsorted(values[positives], values, side) for side in ("left", "right")]
        rank_counts = np.bincount(np.delete(ranks, positives, axis=1).ravel(), minlength=len(positives) + 1)
        negative_count = len(values) - len(positives)
        placements = np.cumsum(rank_counts)[:-1] / (2 * negative_count)
        areas.append(area := placements.mean())
        effects = (1 - area - (ranks[0] + ranks[1]) / (2 * len(positives))) / negative_count
        effects[positives] = (placements - area) / len(positives)
        influence += effects
    mean, margin = float(np.mean(areas)), _Z * _compute_standard_error(influence, rows.group_ids) / len(areas)
    return mean, (max(mean - margin, 0.0), min(mean + margin, 1.0))


def _compute_standard_error(influence: np.ndarray, group_ids: np.ndarray) -> float:
    """From each row's `influence` on an estimate. The sums are sorted, so that rounding is independent of row order."""
    order = np.argsort(influence)
    return math.sqrt(math.fsum(np.bincount(group_ids[order], influence[order]) ** 2))


def _compute_count_intervals(rows: ScoredRows, counts: Counts, metrics: MetricConfig) -> dict[str, Interval]:
    """Return Wilson intervals for proportions, and bootstrap intervals for the other metrics."""
    is_correct = metrics.find_correct_rows(rows.targets, rows.predicted)
    intervals = dict.fromkeys(metrics.row_keys, compute_wilson_interval(is_correct, rows.group_ids))
    if metrics.positive_class is not None:
        predicted, actual = (x[:, [metrics.positive_class]].toarray()[:, 0] for x in (rows.predicted, rows.targets))
        for key, mask in {"precision": predicted, "recall": actual, "f1": predicted | actual}.items():
            intervals[key] = compute_wilson_interval(is_correct[mask], rows.group_ids[mask])
        low, high = intervals["f1"]  # so far of the Jaccard index, which is a proportion and monotonic in F1
        intervals["f1"] = 2 * low / (1 + low), 2 * high / (1 + high)
    keys, blocks = [key for key in metrics.keys if key not in intervals], []
    patterns = Patterns.from_rows(metrics, rows.group_ids, rows.targets, rows.predicted)
    for (resampled,), pseudo_rows in patterns.draw_bootstrap():
        pessimistic = resampled.add_rows(pseudo_rows, is_correct=False)
        # A class that is never predicted gets no correct pseudo-rows.
        optimistic = resampled.add_rows(pseudo_rows * (counts.predicted > 0), is_correct=True)
        blocks.append([[metrics.compute_metric(x, key) for x in (pessimistic, resampled, optimistic)] for key in keys])
    for key, (lower, central, upper) in zip(keys, np.concatenate(blocks, axis=-1), strict=True):
        # With few rows per class, the resamples of a macro average are biased.
        shift = metrics.compute_metric(counts, key) - np.median(central)
        low, high = np.clip([np.quantile(lower, 0.025) + shift, np.quantile(upper, 0.975) + shift], 0, 1).tolist()
        intervals[key] = low, high
    return intervals
