"""Training on a matrix that stays on disk, against scikit-learn on the same matrix in memory."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from featurizers.saved.shards import ShardMetadata, write_shard
from featurizers.storage.location import Location
from jobs.engines.data_parallel import Member
from jobs.solver import sharded, terms
from jobs.solver.labelled import LabelledShards
from jobs.training import tuning
from tests.support.matrices import (
    compute_probabilities,
    create_features,
    create_terms,
    get_validation_scores,
    train_classifier,
)

ROWS = 3000


@pytest.fixture
def create_sharded(tmp_path, monkeypatch):
    monkeypatch.setattr(sharded, "BLOCK_BYTES", 50_000)

    def write_shards(features, members):
        starts, rows = [0, 1, 700, 1500, 1520, 2400, ROWS], 3 * np.arange(ROWS)
        names = [f"train/{n}.parquet" for n in range(len(starts) - 1)]
        for name, start, stop in zip(names, starts, starts[1:], strict=False):
            reversed_rows = np.arange(start, stop)[::-1]
            facts = ShardMetadata("", 0, features.shape[1])
            write_shard(Location.from_path(tmp_path) / name, rows[reversed_rows], features[reversed_rows], facts)
        workers = [Member(rank, members, threads=2) for rank in range(members)]
        split = LabelledShards(names, starts, rows, None, rows)
        return sharded.ShardedMatrix.from_shards(
            lambda request: list(map(request, workers)), Location.from_path(tmp_path), split
        )

    return write_shards


@pytest.mark.parametrize("classes", [2, 40])
@pytest.mark.parametrize(("matrix_type", "members"), [("sparse", 1), ("tall", 3), ("concat", 2)])
def test_it_reaches_scikit_learns_loss_and_predictions(create_sharded, monkeypatch, matrix_type, members, classes):
    monkeypatch.setattr(tuning, "FINAL_TOLERANCE", 1e-7)
    features, dense, labels = create_features(matrix_type, classes, ROWS)
    columns, folds = create_terms(features) if matrix_type == "sparse" else None, np.where(np.arange(ROWS) % 5, -1, 0)
    linear, tuned = train_classifier(create_sharded(features, members), labels, terms=columns, folds=folds)
    scaled = dense if matrix_type == "sparse" else StandardScaler().fit_transform(dense)
    reference = LogisticRegression(C=tuned.C, tol=1e-9, max_iter=10_000).fit(scaled, labels)
    actual, expected = compute_probabilities(linear, features), reference.predict_proba(scaled)
    assert log_loss(labels, actual) == pytest.approx(log_loss(labels, expected), abs=1e-4)
    assert np.mean(actual.argmax(axis=1) == expected.argmax(axis=1)) >= 0.999


@pytest.mark.usefixtures("tight_tolerance")
@pytest.mark.parametrize("folds", [np.where(np.arange(ROWS) % 5, -1, 0), np.arange(ROWS) % 2])
def test_pruning_and_naive_bayes_ratios_are_as_in_memory(create_sharded, monkeypatch, folds):
    monkeypatch.setitem(terms.MAX_COEFFICIENTS, "tuned", 150)
    features, _, labels = create_features("sparse", 3, ROWS)
    columns = create_terms(features, "log-count ratio")
    streamed, in_memory = (
        train_classifier(x, labels, "tuned", columns, folds) for x in (create_sharded(features, 2), features)
    )
    assert np.array_equal(streamed[0].columns, in_memory[0].columns)
    np.testing.assert_allclose(streamed[0].compute_scores(features), in_memory[0].compute_scores(features), atol=1e-2)
    np.testing.assert_allclose(get_validation_scores(streamed[1]), get_validation_scores(in_memory[1]), atol=1e-2)


def test_the_workers_keep_only_the_copies_that_are_in_use(create_sharded):
    features = create_features("sparse", 2, ROWS)[0]
    matrix, rows = create_sharded(features, 2), np.arange(1600, ROWS, 3)
    for _ in range(4):
        copy = matrix[rows].map_blocks(lambda block: block[:, :5], 5)
    assert matrix.ask(lambda member: len(member.kept)) == [3, 3]
    assert np.array_equal(copy @ np.eye(5, dtype=np.float32), features[rows][:, :5].toarray())
