"""Seeded, stratified splits that never divide a group. They depend on text hashes, not on the order of the rows.

In an update, a group with a row of the previous split keeps that row's role, and new groups restore the proportions.
"""

from dataclasses import dataclass, replace

import numpy as np

from jobs.splitting.rows import NEW, TEST, TRAINING, RowMetadata, scramble_hashes
from jobs.splitting.splitter import Fold, FoldSet

FOLD_COUNT = 5
HELD_OUT_SHARE = 0.2
_MAX_VALIDATION_ROWS = 50_000
_TEST_STREAM, _VALIDATION_STREAM, _FOLD_STREAM = 2, 3, 4


@dataclass(frozen=True)
class RandomSplitter:
    seed: int

    def select_test_rows(self, rows: RowMetadata) -> np.ndarray:
        return self._hold_out(rows, rows.roles == TEST, HELD_OUT_SHARE, _TEST_STREAM)

    def create_folds(self, train_rows: RowMetadata) -> FoldSet:
        rows, cross_validates = train_rows, is_cross_validated(train_rows.strata)
        if cross_validates:
            # A stratum with only one group could not be learned while that group is held out.
            has_one_group = np.bincount(np.unique([rows.strata, rows.group_ids], axis=1)[0]) == 1
            is_validation = ~np.isin(rows.group_ids, rows.group_ids[has_one_group[rows.strata]])
        else:
            if not np.any(rows.roles == TRAINING) or np.sum(rows.roles >= 0) > np.sum(rows.roles == TRAINING):
                rows = replace(rows, previous_roles=None)  # they were cross-validated, so all have a fold
            share = compute_validation_share(len(rows))
            is_validation = self._hold_out(rows, rows.roles >= 0, share, _VALIDATION_STREAM)
        if not is_validation.any():
            return FoldSet(len(rows))
        numbers = np.full(len(rows), TRAINING, np.int8)
        numbers[is_validation] = self._assign_folds(train_rows.select_rows(is_validation))
        return create_fold_set(numbers, cross_validates)

    def _assign_folds(self, rows: RowMetadata) -> np.ndarray:
        np.maximum.at(numbers := np.full(rows.group_ids.max() + 1, NEW), rows.group_ids, rows.roles)
        previous = numbers[rows.group_ids]
        ranks = self._rank_groups(rows, _FOLD_STREAM, np.zeros(len(rows)))[0]
        new_ranks = np.unique(ranks[previous < 0], return_inverse=True)[1]
        previous[previous < 0] = (np.sum(numbers >= 0) + new_ranks) % FOLD_COUNT
        return previous

    def _hold_out(self, rows: RowMetadata, was_held_out: np.ndarray, share: float, stream: int) -> np.ndarray:
        """Return a mask of about `share` of each stratum. No stratum is held out entirely."""
        was_kept = rows.mark_groups((rows.roles != NEW) & ~was_held_out)
        previous_sides = np.where(was_kept, -1, rows.mark_groups(was_held_out))
        ranks, strata = self._rank_groups(rows, stream, previous_sides)
        sizes = np.bincount(ranks)
        _, starts, counts = np.unique(strata, return_index=True, return_counts=True)
        midpoints = np.cumsum(sizes) - sizes / 2
        midpoints -= np.repeat(midpoints[starts] - sizes[starts] / 2, counts)
        is_held_out = midpoints >= (1 - share) * np.repeat(np.add.reduceat(sizes, starts), counts)
        is_held_out[ranks] = np.where(previous_sides, previous_sides > 0, is_held_out[ranks])
        exists, remains = (np.bincount(rows.strata, weights) > 0 for weights in (None, ~is_held_out[ranks]))
        for stratum in np.flatnonzero(exists & ~remains):
            is_held_out[ranks[rows.strata == stratum].min()] = False
        return is_held_out[ranks]

    def _rank_groups(self, rows: RowMetadata, stream: int, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sort the groups by their rarest stratum, then by their rows' `sides`, then randomly.

        Return each row's rank, and each rank's stratum.
        """
        rarity = np.argsort(np.argsort(np.bincount(rows.strata), kind="stable"))
        strata = np.full(rows.group_ids.max() + 1, len(rarity), np.int16)
        np.minimum.at(strata, rows.group_ids, rarity.astype(np.int16)[rows.strata])
        (group_sides := np.zeros_like(strata))[rows.group_ids] = sides
        # Taking the minimum after scrambling would sort large groups first.
        order = np.argsort(scramble_hashes(rows.hash_groups(), self.seed, stream))
        order = order[np.argsort((3 * strata + group_sides)[order], kind="stable")]
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        return ranks[rows.group_ids], strata[order]


def is_cross_validated(strata: np.ndarray) -> bool:
    """Whether to cross-validate: if that is cheap, and a held-out fifth would have too few rows.

    Training costs rows times classes. A fifth of many rows is still too few if nearly all are in one class.
    """
    row_count, counts = len(strata), np.bincount(strata, minlength=1)
    is_cheap, is_small = row_count * len(counts) <= 1_000_000, row_count < 20_000 or row_count - counts.max() < 2_500
    return bool(row_count < 5_000 or (is_cheap and is_small))


def compute_validation_share(row_count: int) -> float:
    """Return the share of the training rows that is held out without cross-validation."""
    return min(HELD_OUT_SHARE, _MAX_VALIDATION_ROWS / row_count)


def create_fold_set(numbers: np.ndarray, cross_validates: bool) -> FoldSet:
    """`numbers` holds each row's fold, or -1. Without cross-validation, one fit scores all validation rows."""
    validation_numbers = numbers[numbers >= 0]
    distinct = np.unique(validation_numbers)
    masks = [numbers == number for number in distinct] if cross_validates else [numbers >= 0]
    calibration_folds = [_create_fold(validation_numbers == number) for number in distinct]
    return FoldSet(len(numbers), list(map(_create_fold, masks)), calibration_folds)


def _create_fold(is_validation: np.ndarray) -> Fold:
    return Fold(np.flatnonzero(~is_validation), np.flatnonzero(is_validation))
