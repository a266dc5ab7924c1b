"""The row properties that splits depend on, and stratified sampling. Neither depends on the order of the rows."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from jobs.duplicates.duplicate_sets import merge_sets

MAX_LINKED_GROUPS = 3
"""A text that more groups share, such as "Thanks", is boilerplate and does not link them."""
_SAMPLE_STREAM = 1
TRAINING, TEST, NEW, ADDED = -1, -2, -3, -4
"""The roles of a row, apart from the fold numbers 0 to 4. `TRAINING` is in no fold, and `ADDED` never will be."""


@dataclass(frozen=True)
class RowMetadata:
    text_hashes: np.ndarray
    """Of the normalized texts."""
    duplicate_ids: np.ndarray
    """Equal for duplicates and near-duplicates."""
    group_hashes: np.ndarray
    """Of the values in --group-column, with 0 for a blank."""
    strata: np.ndarray
    dates: np.ndarray | None = None
    """NaT for a row without a date."""
    previous_roles: np.ndarray | None = None
    """Before an update: a fold number, `TRAINING`, `TEST`, `NEW` or `ADDED`."""

    def __len__(self) -> int:
        return len(self.strata)

    def select_rows(self, selection: np.ndarray) -> RowMetadata:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return RowMetadata(**{name: array[selection] for name, array in arrays.items() if array is not None})

    @property
    def roles(self) -> np.ndarray:
        return np.full(len(self), NEW, np.int8) if self.previous_roles is None else self.previous_roles

    @cached_property
    def group_ids(self) -> np.ndarray:
        """From 0, and equal for rows that are duplicates or share a group value, directly or transitively."""
        grouped, ids = np.flatnonzero(self.group_hashes), self.duplicate_ids.copy()
        ids[self._boilerplate_indices] = ids.max(initial=0) + 1 + np.arange(len(self._boilerplate_indices))
        ids = merge_sets(ids, grouped, self.group_hashes[grouped])
        is_used = np.zeros(ids.max(initial=0) + 1, bool)
        is_used[ids] = True
        return (np.cumsum(is_used) - 1)[ids]

    @cached_property
    def _boilerplate_indices(self) -> np.ndarray:
        """The grouped rows whose text occurs in more than `MAX_LINKED_GROUPS` groups."""
        ids = self.duplicate_ids[grouped := np.flatnonzero(self.group_hashes)]
        pairs = scramble_hashes(self.group_hashes[grouped], 0, 0) + ids.astype(np.uint64)
        return grouped[np.bincount(ids[np.unique(pairs, return_index=True)[1]])[ids] > MAX_LINKED_GROUPS]

    def hash_groups(self) -> np.ndarray:
        """Return the minimum text hash of each group."""
        hashes = np.full(self.group_ids.max(initial=-1) + 1, np.iinfo(np.uint64).max, np.uint64)
        row_hashes = self.text_hashes.copy()
        row_hashes[self._boilerplate_indices] ^= self.group_hashes[self._boilerplate_indices]
        np.minimum.at(hashes, self.group_ids, row_hashes)
        return hashes

    def mark_groups(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of the rows whose group has a row in `mask`."""
        return np.bincount(self.group_ids, mask)[self.group_ids] > 0

    def compute_stable_group_ids(self) -> np.ndarray:
        """Return `group_ids`, renumbered so that they do not depend on the order of the rows."""
        return np.argsort(np.argsort(self.hash_groups()))[self.group_ids]


def sample_rows(rows: RowMetadata, limit: int, seed: int) -> np.ndarray:
    """Return the ascending indices of a stratified sample of `limit` rows, with at least one row of each stratum."""
    order = np.lexsort((scramble_hashes(rows.text_hashes, seed, _SAMPLE_STREAM), rows.strata))
    ranks, sizes = rank_within_strata(rows.strata[order])
    quantiles = np.where(ranks == 0, -1, (ranks + 0.5) / sizes)
    return np.sort(order[np.argsort(quantiles, kind="stable")[: max(limit, int(np.sum(ranks == 0)))]])


def rank_within_strata(sorted_strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index within its stratum, and the size of that stratum."""
    _, starts, counts = np.unique(sorted_strata, return_index=True, return_counts=True)
    return np.arange(len(sorted_strata)) - np.repeat(starts, counts), np.repeat(counts, counts)


def scramble_hashes(hashes: np.ndarray, seed: int, stream: int) -> np.ndarray:
    """Return sort keys that give an independent random order for each `seed` and `stream`."""
    for key in np.random.SeedSequence([seed, stream]).generate_state(2, np.uint64):
        hashes = (hashes ^ (hashes >> np.uint64(32))) * (key | np.uint64(1))
    return hashes
