"""The interface of a splitting strategy, and its results. All index arrays are ascending."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from jobs.splitting.rows import ADDED, RowMetadata, sample_rows


@dataclass(frozen=True)
class Fold:
    train_indices: np.ndarray
    """The only rows that may be fitted on to score `validation_indices`. They need not be the complement."""
    validation_indices: np.ndarray
    search_indices: np.ndarray | None = None
    """The `train_indices` on which `C` is selected, unless that is all of them: those that are not added rows.

    A classifier that has seen the validation rows selected the added ones, and a weak penalty would exploit that.
    """


@dataclass(frozen=True)
class FoldSet:
    row_count: int = 0
    folds: Sequence[Fold] = ()
    """For fitting classifiers, with indices into the training rows. Their validation rows are disjoint."""
    calibration_folds: Sequence[Fold] = ()
    """For fitting calibrations, stacks and decision rules, with indices into `validation_indices`."""

    @cached_property
    def validation_indices(self) -> np.ndarray:
        """The training rows that get an out-of-fold score."""
        return np.sort(np.concatenate([np.arange(0), *(fold.validation_indices for fold in self.folds)]))

    def compute_fold_numbers(self) -> np.ndarray:
        """Return each training row's calibration fold, or -1. Stored artifact keys depend on these bytes."""
        numbers = np.full(self.row_count, -1, np.int8)
        for number, fold in enumerate(self.calibration_folds):
            numbers[self.validation_indices[fold.validation_indices]] = number
        return numbers


@dataclass(frozen=True)
class Assignment:
    train_indices: np.ndarray
    test_indices: np.ndarray
    fold_set: FoldSet


class Splitter(Protocol):
    def select_test_rows(self, rows: RowMetadata) -> np.ndarray:
        """Return a mask."""

    def create_folds(self, train_rows: RowMetadata) -> FoldSet: ...


@dataclass(frozen=True)
class GivenSplitter:
    """For a test set that the user provides. Its rows follow the training rows."""

    train_row_count: int
    """Without the added rows."""
    fold_splitter: Splitter

    def select_test_rows(self, rows: RowMetadata) -> np.ndarray:
        return np.arange(len(rows)) >= self.train_row_count

    def create_folds(self, train_rows: RowMetadata) -> FoldSet:
        return self.fold_splitter.create_folds(train_rows)


def split_rows(splitter: Splitter, rows: RowMetadata, limit: int | None, seed: int) -> Assignment:
    """Select the test rows, sample `limit` rows of each side, and divide the training rows into folds.

    Added rows are hard cases, so they only train.
    """
    is_added = rows.roles == ADDED
    is_test = splitter.select_test_rows(rows.select_rows(~is_added) if is_added.any() else rows)
    train_indices, test_indices = (
        indices[sample_rows(rows.select_rows(indices), limit, seed)] if limit else indices
        for indices in (np.flatnonzero(~is_added)[mask] for mask in (~is_test, is_test))
    )
    train_indices = np.union1d(train_indices, np.flatnonzero(is_added))
    return Assignment(train_indices, test_indices, create_folds(splitter, rows.select_rows(train_indices)))


def create_folds(splitter: Splitter, rows: RowMetadata) -> FoldSet:
    """Every fold trains on the added rows, except on those of a group that it validates."""
    if not len(added := np.flatnonzero(rows.roles == ADDED)):
        return splitter.create_folds(rows)
    others, folds = np.flatnonzero(rows.roles != ADDED), []
    for fold in (fold_set := splitter.create_folds(rows.select_rows(others))).folds:
        is_related = np.isin(rows.group_ids[added], rows.group_ids[others[fold.validation_indices]])
        own = others[fold.train_indices]
        folds.append(Fold(np.union1d(own, added[~is_related]), others[fold.validation_indices], own))
    return FoldSet(len(rows), folds, fold_set.calibration_folds)
