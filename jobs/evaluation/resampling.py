"""The bootstrap and the permutation test. Both resample groups: duplicates, or rows with one --group-column value.

The errors within a group are correlated, so its rows are not independent observations.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import bdtr

from featurizers.prediction.decision_rule import Targets
from jobs.tasks.metrics import Counts, MetricConfig, score_predictions

_RESAMPLE_COUNT = 2_000
_BLOCK_VALUES = 500_000
"""Resamples are drawn in blocks of about this many values, which bounds the memory with thousands of classes."""


@dataclass(frozen=True)
class Patterns:
    """The distinct combinations of actual and predicted labels among the groups.

    Resampling patterns is equivalent to resampling groups, but faster, and independent of the order of the rows.
    """

    group_counts: np.ndarray
    """[patterns]"""
    tables: list[sparse.csc_array]
    """For each prediction, [3 * labels, patterns]: the outcomes of one group with that pattern."""
    group_size: float

    @classmethod
    def from_rows(
        cls, metrics: MetricConfig, group_ids: np.ndarray, targets: Targets, *predictions: Targets
    ) -> Patterns:
        # A group's hash is the sum of its rows' hashes.
        outcome_ids = metrics.compute_outcome_ids(targets, *predictions).astype(np.uint64)
        hashes = (outcome_ids + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        np.add.at(sums := np.zeros(group_ids.max() + 1, np.uint64), group_ids, hashes ^ (hashes >> np.uint64(29)))
        groups = np.flatnonzero(np.bincount(group_ids))
        _, first, group_counts = np.unique(sums[groups], return_index=True, return_counts=True)
        pattern_ids = np.full(len(sums), -1)
        pattern_ids[groups[first]] = np.arange(len(first))
        rows = np.flatnonzero(pattern_ids[group_ids] >= 0)  # of one representative group for each pattern
        membership = sparse.csr_array((np.ones(len(rows)), (pattern_ids[group_ids[rows]], np.arange(len(rows)))))
        tables = [(membership @ metrics.tabulate_outcomes(targets[rows], each[rows])).T for each in predictions]
        return cls(group_counts, tables, compute_group_size(group_ids))

    def iterate_blocks(self, resample_count: int) -> Iterator[tuple[np.random.Generator, int]]:
        """Yield a seeded generator, and the number of resamples to draw from it."""
        # The seed depends on the data, so that one fixed draw does not bias every run in the same direction.
        random = np.random.default_rng([len(self.group_counts), int(self.group_counts @ self.group_counts)])
        step = max(_BLOCK_VALUES // max(self.tables[0].shape), 1)
        return ((random, min(step, resample_count - start)) for start in range(0, resample_count, step))

    def draw_bootstrap(self) -> Iterator[tuple[list[Counts], np.ndarray]]:
        """Yield blocks of each prediction's counts [resamples, labels], and of one pseudo-group's rows per label.

        In this Bayesian bootstrap every group has a positive weight, so no resample loses a rare class. Adding the
        pseudo-group as errors gives the Clopper-Pearson bound of a proportion, which is below 1 even without errors.
        """
        occurs = Counts.from_outcomes(self.tables[0] @ self.group_counts).actual > 0
        for random, size in self.iterate_blocks(_RESAMPLE_COUNT):
            weights = random.standard_gamma(self.group_counts[:, None], (len(self.group_counts), size))
            pseudo_rows = np.outer(occurs * self.group_size / occurs.sum(), random.standard_exponential(size)).T
            yield [Counts.from_outcomes(table @ weights) for table in self.tables], pseudo_rows


def compute_group_size(group_ids: np.ndarray) -> float:
    """Return the mean over rows of the size of the row's group."""
    sizes = np.bincount(group_ids)
    return float(sizes @ sizes / len(group_ids))


def compute_effective_sample_size(successes: np.ndarray, group_ids: np.ndarray) -> float:
    """Return the row count divided by the design effect, for the proportion of True in `successes`."""
    if not len(group_ids):
        return 0.0
    share, sizes = successes.mean(), np.bincount(group_ids)
    square_sum = math.fsum((np.bincount(group_ids, successes) - share * sizes) ** 2)  # the same in any order
    # The added terms dominate if there are too few failures to estimate the correlation within groups.
    design_effect = (square_sum + compute_group_size(group_ids)) / (len(group_ids) * share * (1 - share) + 1)
    return float(len(group_ids) / max(design_effect, 1))


def resample_deficits(
    targets: Targets, group_ids: np.ndarray, leader: Targets, other: Targets, metrics: MetricConfig
) -> np.ndarray:
    """Return the points by which `other` trails in each resample, with a pseudo-group that only `leader` gets right."""
    score, patterns = metrics.compute_metric, Patterns.from_rows(metrics, group_ids, targets, leader, other)
    blocks = [
        (
            score(ahead.add_rows(pseudo_rows, is_correct=True)) - score(behind.add_rows(pseudo_rows, is_correct=False)),
            score(ahead) - score(behind),
        )
        for (ahead, behind), pseudo_rows in patterns.draw_bootstrap()
    ]
    pessimistic, unadjusted = np.concatenate(blocks, axis=1)
    leader_score, other_score = (score_predictions(metrics, targets, each) for each in (leader, other))
    return 100 * (pessimistic - unadjusted.mean() + leader_score - other_score)


def compute_paired_p_value(
    targets: Targets, group_ids: np.ndarray, first: Targets, second: Targets, metrics: MetricConfig
) -> float:
    """Return the two-sided p-value of a permutation test that swaps two methods' predictions within groups.

    For the accuracy of equally large groups this is McNemar's test, which needs no sampling.
    """
    first_correct, second_correct = (metrics.find_correct_rows(targets, each) for each in (first, second))
    margins = np.bincount(group_ids, first_correct.astype(int) - second_correct)
    if metrics.ranking_key == "accuracy" and len(np.unique(np.abs(margins[margins != 0]))) <= 1:
        wins, losses = np.sum(margins > 0), np.sum(margins < 0)
        return min(2 * float(bdtr(min(wins, losses), wins + losses, 0.5)), 1.0)
    patterns = Patterns.from_rows(metrics, group_ids, targets, first, second)
    first_sums, second_sums = ((table @ patterns.group_counts)[:, None] for table in patterns.tables)
    change = patterns.tables[1] - patterns.tables[0]
    differing = np.flatnonzero(np.diff(change.indptr))
    change, swappable = change[:, differing], patterns.group_counts[differing, None]
    observed = abs(score_predictions(metrics, targets, first) - score_predictions(metrics, targets, second))
    extreme_count = 0
    for random, size in patterns.iterate_blocks(2 * _RESAMPLE_COUNT):
        swapped = change @ random.binomial(swappable, 0.5, (len(differing), size))
        first_scores = metrics.compute_metric(Counts.from_outcomes(first_sums + swapped))
        second_scores = metrics.compute_metric(Counts.from_outcomes(second_sums - swapped))
        extreme_count += int(np.sum(np.abs(first_scores - second_scores) >= observed - 1e-12))
    return (extreme_count + 1) / (2 * _RESAMPLE_COUNT + 1)


def apply_holm_correction(p_values: Mapping[str, float]) -> dict[str, float]:
    corrected, minimum = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        corrected[name] = minimum = max(minimum, min((len(p_values) - rank) * p_values[name], 1.0))
    return corrected
