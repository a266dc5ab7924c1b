from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from jobs.splitting.random_splitter import create_fold_set
from jobs.training.out_of_distribution import fit_gaussian, measure_term_distances

FOLD_NUMBERS = np.arange(300) % 5
BLOCKS = (slice(0, 1), slice(1, 130), slice(130, 300))


def test_a_term_is_known_if_two_training_rows_of_the_fold_have_it():
    matrix = np.random.default_rng(0).random((300, 400)) < 0.01
    blocks, terms = (
        [sparse.csr_array(matrix[x] * 0.3) for x in BLOCKS],
        SimpleNamespace(distinct_mask=np.ones(300, bool)),
    )
    actual = measure_term_distances(lambda: blocks, create_fold_set(FOLD_NUMBERS, True), terms)
    known = [matrix[number != FOLD_NUMBERS].sum(axis=0) >= 2 for number in range(5)]
    assert np.expm1(-actual) == pytest.approx((matrix & np.array(known)[FOLD_NUMBERS]).sum(axis=1), abs=1e-4)


def test_validation_rows_are_as_distant_as_new_rows():
    """With nearly as many dimensions as rows, in-sample distances would be several times smaller."""
    train, new = np.random.default_rng(0).normal(size=(2, 300, 200))
    gaussian, distances = fit_gaussian(lambda: [train[x] for x in BLOCKS], create_fold_set(FOLD_NUMBERS, True))
    expected = gaussian.compute_distances(new / np.linalg.norm(new, axis=1, keepdims=True))
    assert distances.mean() == pytest.approx(expected.mean(), abs=0.15)
