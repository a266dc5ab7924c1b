"""Splits that train on earlier rows and score later ones. Equal dates and groups are never divided."""

from dataclasses import replace

import numpy as np

from jobs.splitting.random_splitter import (
    FOLD_COUNT,
    HELD_OUT_SHARE,
    compute_validation_share,
    create_fold_set,
    is_cross_validated,
)
from jobs.splitting.rows import RowMetadata
from jobs.splitting.splitter import Fold, FoldSet

_VALIDATION_SHARE = 0.5
"""With one fit per fold. Fits on fewer than half of the rows would differ too much from the final classifier."""


class TimeSplitter:
    def select_test_rows(self, rows: RowMetadata) -> np.ndarray:
        return assign_periods(_compute_group_dates(rows), HELD_OUT_SHARE, 1) == 0

    def create_folds(self, train_rows: RowMetadata) -> FoldSet:
        """The folds are consecutive periods. The latest is first, because `C` is selected on the first few."""
        cross_validates = is_cross_validated(train_rows.strata)
        share = _VALIDATION_SHARE if cross_validates else compute_validation_share(len(train_rows))
        periods = assign_periods(_compute_group_dates(train_rows), share, FOLD_COUNT)
        if periods.max() < 0:
            return FoldSet(len(train_rows))
        fold_set = create_fold_set(periods, cross_validates)
        validation = [fold.validation_indices for fold in reversed(fold_set.folds)]
        return replace(fold_set, folds=[Fold(np.flatnonzero(periods < periods[x].min()), x) for x in validation])


def assign_periods(dates: np.ndarray, share: float, period_count: int) -> np.ndarray:
    """Divide the latest `share` of `dates` into periods of about equal size. Return each row's period, or -1.

    Equal dates stay together, so there may be fewer periods. Unless `share` is 1, the earliest date is in none.
    """
    _, inverse, counts = np.unique(dates.view(np.int64), return_inverse=True, return_counts=True)  # NaT is the minimum
    midpoints = (np.cumsum(counts) - counts / 2) / len(dates)
    periods = np.digitize(midpoints, np.linspace(1 - share, 1, period_count, endpoint=False)) - 1
    periods[-1] = max(periods[-1], 0)
    if share < 1:
        periods[0] = -1
    return periods.astype(np.int8)[inverse]


def _compute_group_dates(rows: RowMetadata) -> np.ndarray:
    """Return the earliest date of each row's group, so that no held-out row precedes its period. NaT is earliest."""
    assert rows.dates is not None
    earliest = np.full(rows.group_ids.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(earliest, rows.group_ids, rows.dates.view(np.int64))
    return earliest[rows.group_ids].view(rows.dates.dtype)
