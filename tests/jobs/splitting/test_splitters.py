import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.splitting.random_splitter import RandomSplitter
from jobs.splitting.rows import MAX_LINKED_GROUPS, RowMetadata, sample_rows
from jobs.splitting.splitter import GivenSplitter, split_rows


def create_rows(strata, texts=None, groups=None):
    hashes = np.random.default_rng(0).integers(1, 2**64, 60_000, np.uint64)
    hashes = hashes[np.arange(len(strata)) if texts is None else texts]
    groups = np.array(groups or [0] * len(strata), np.uint64)
    return RowMetadata(hashes, np.unique(hashes, return_inverse=True)[1], groups, np.array(strata))


def select_test_rows(rows, seed=0):
    return RandomSplitter(seed).select_test_rows(rows)


def compute_fold_numbers(rows, seed=0):
    return RandomSplitter(seed).create_folds(rows).compute_fold_numbers()


ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 60), st.integers(0, 40)), min_size=1, max_size=60).map(
    lambda triples: create_rows(*map(list, zip(*triples, strict=True)))
)


@given(ROWS, st.integers(0, 3))
def test_duplicates_and_groups_are_not_divided(rows, seed):
    for side in (select_test_rows(rows, seed), compute_fold_numbers(rows, seed)):
        for hashes in (rows.text_hashes, rows.group_hashes):
            for value in set(hashes) - {0}:
                if len(set(rows.group_hashes[hashes == value]) - {0}) <= MAX_LINKED_GROUPS:
                    assert len(set(side[hashes == value])) == 1


@given(ROWS)
def test_stable_group_ids_do_not_depend_on_row_order(rows):
    reordered = rows.select_rows(np.arange(len(rows))[::-1])
    reordered.duplicate_ids[:] = 100 - reordered.duplicate_ids
    assert np.array_equal(reordered.compute_stable_group_ids()[::-1], rows.compute_stable_group_ids())


@given(ROWS)
def test_no_stratum_is_held_out_entirely(rows):
    assert set(rows.strata[~select_test_rows(rows)]) == set(rows.strata)


@given(ROWS, st.integers(1, 70))
def test_a_sample_contains_every_stratum(rows, limit):
    strata = rows.strata[sample_rows(rows, limit, 0)]
    assert set(strata) == set(rows.strata)
    assert len(strata) == max(min(limit, len(rows)), len(set(rows.strata)))


@pytest.mark.parametrize(
    "select",
    [
        select_test_rows,
        lambda rows, seed: np.isin(np.arange(len(rows)), sample_rows(rows, 4800, seed)),
        lambda rows, seed: compute_fold_numbers(rows, seed) >= 0,
    ],
)
def test_a_selection_is_stratified_seeded_and_independent_of_row_order(select):
    rows = create_rows(np.repeat([0, 1, 2], [20_000, 3600, 400]))
    mask = select(rows, 0)
    assert np.bincount(rows.strata[mask]).tolist() == [4000, 720, 80]
    assert np.array_equal(select(rows.select_rows(np.arange(len(rows))[::-1]), 0)[::-1], mask)
    assert np.mean(select(rows, 1)[mask]) < 0.3


def test_small_data_is_cross_validated():
    folds = RandomSplitter(0).create_folds(create_rows([0, 1] * 15)).folds
    assert [len(fold.validation_indices) for fold in folds] == [6] * 5
    assert all(sorted([*fold.train_indices, *fold.validation_indices]) == list(range(30)) for fold in folds)


@pytest.mark.parametrize(
    ("sizes", "expected_fold_count"),
    [([2] * 2000, 5), ([130] * 77, 5), ([50_000, 100], 5), ([12_500] * 2, 1), ([60] * 300, 1)],
)
def test_cross_validation_is_used_if_it_is_cheap_and_a_fifth_is_too_small(sizes, expected_fold_count):
    fold_set = RandomSplitter(0).create_folds(create_rows(np.repeat(np.arange(len(sizes)), sizes)))
    assert (len(fold_set.folds), len(fold_set.calibration_folds)) == (expected_fold_count, 5)
    assert len(fold_set.validation_indices) == sum(sizes) * expected_fold_count // 5


def test_a_given_test_set_stays_separate_and_the_limit_applies_to_each_side():
    assignment = split_rows(GivenSplitter(70, RandomSplitter(0)), create_rows([0, 1] * 50), 20, 0)
    assert len(assignment.train_indices) == len(assignment.test_indices) == assignment.fold_set.row_count == 20
    assert assignment.train_indices.max() < 70 <= assignment.test_indices.min()
