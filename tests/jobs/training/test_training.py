"""Tuning and the solver, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from featurizers.prediction.linear import Linear
from jobs.solver import basis
from jobs.splitting.splitter import Fold
from jobs.tasks.single_label.task import SingleLabelTask
from jobs.training import tuning
from jobs.training.fits import Fit, Problem
from tests.support.matrices import (
    compute_probabilities,
    create_features,
    create_terms,
    get_validation_scores,
    predict_classes,
    train_classifier,
)

MATRIX_TYPES = [("sparse", 0), ("tall", 0), ("tall", 999), ("wide", 999), ("concat", 0), ("concat", 999)]


def fit_reference(C, dense, labels):
    return LogisticRegression(C=C, tol=1e-9, max_iter=10_000).fit(dense, labels)


@pytest.mark.usefixtures("tight_tolerance")
@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize(("matrix_type", "rotate"), MATRIX_TYPES)
def test_tuned_reaches_scikit_learns_optimum(monkeypatch, matrix_type, rotate, classes):
    monkeypatch.setattr(basis, "_MAX_ROTATION_SIZE", rotate)
    features, dense, labels = create_features(matrix_type, classes, rows=150 if matrix_type == "concat" else 300)
    linear, tuned = train_classifier(features, labels)
    scaled = dense if matrix_type == "sparse" else StandardScaler().fit_transform(dense)
    expected = fit_reference(tuned.C, scaled, labels).predict_proba(scaled)
    np.testing.assert_allclose(compute_probabilities(linear, features), expected, atol=3e-3)


@pytest.mark.parametrize(("classes", "rows"), [(2, 300), (7, 300), (3, 70)])
def test_the_default_tolerance_comes_close_to_the_optimum(classes, rows):
    features, dense, labels = create_features("sparse", classes, rows)
    linear, tuned = train_classifier(features, labels)
    reference = fit_reference(tuned.C, dense, labels)
    actual, expected = (
        log_loss(labels, probabilities, normalize=False) + np.square(coef).sum() / (2 * tuned.C)
        for probabilities, coef in (
            (compute_probabilities(linear, features), linear.coef),
            (reference.predict_proba(dense), reference.coef_),
        )
    )
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("matrix_type", ["sparse", "concat"])
def test_plain_is_the_default_logistic_regression(matrix_type, classes):
    features, dense, labels = create_features(matrix_type, classes, rows=2000)
    reference = LogisticRegression(max_iter=1000).fit(dense, labels)
    np.testing.assert_allclose(
        compute_probabilities(train_classifier(features, labels, "plain")[0], features),
        reference.predict_proba(dense),
        atol=5e-3,
    )


@pytest.mark.parametrize(
    ("matrix_type", "scale"), [("sparse", None), ("sparse", "log-count ratio"), ("sparse", "contrast"), ("wide", None)]
)
def test_shuffled_labels_score_chance_on_validation(matrix_type, scale):
    features, labels = (
        create_features(matrix_type, 2, rows=1500)[0],
        np.random.default_rng(1).permutation(np.arange(1500) % 2),
    )
    _, tuned = train_classifier(
        features, labels, terms=create_terms(features, scale) if matrix_type == "sparse" else None
    )
    assert np.mean(predict_classes(get_validation_scores(tuned)) == labels) == pytest.approx(0.5, abs=0.04)


@pytest.mark.usefixtures("tight_tolerance")
def test_the_search_on_a_sample_ends_in_a_fit_on_all_rows(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_SEARCH_ROWS", 100)
    features, dense, labels = create_features("sparse", 2, rows=1000)
    linear, tuned = train_classifier(features, labels, folds=np.where(np.arange(1000) < 200, 0, -1))
    expected = fit_reference(tuned.C, dense, labels).predict_proba(dense)
    np.testing.assert_allclose(compute_probabilities(linear, features), expected, atol=3e-3)
    expected = fit_reference(tuned.C / 0.8, dense[200:], labels[200:]).decision_function(dense[:200])
    np.testing.assert_allclose(get_validation_scores(tuned)[:, 0], expected, atol=0.02)


@pytest.mark.parametrize("classes", [3, 50])
def test_the_thread_count_does_not_change_the_result(classes):
    features, _, labels = create_features("sparse", classes)
    (sequential, first), (concurrent, second) = (
        train_classifier(features, labels, shares=[0.5], threads=n) for n in (1, 3)
    )
    np.testing.assert_allclose(sequential.coef, concurrent.coef, atol=1e-6)
    for rows in (120, 240):
        np.testing.assert_allclose(first.scores[rows], second.scores[rows], atol=1e-6)


@pytest.mark.parametrize("scale", [None, "contrast"])
def test_a_fit_starts_from_the_mean_of_other_fits_in_their_columns(scale):
    features, _, labels = create_features("sparse", 3)
    task, random = SingleLabelTask(3), np.random.default_rng(0)
    problem = Problem(features, create_terms(features, scale), task, task.encode_labels(labels), "tuned")
    starts = [Linear(random.random((2, 3)), random.random(3), columns=np.array(x)) for x in ([0, 5], [5, 9])]
    linear = Fit(problem, Fold(np.arange(300), np.arange(0)), starts).get_linear()
    expected = np.mean([start.compute_scores(features) for start in starts], axis=0)
    np.testing.assert_allclose(linear.compute_scores(features), expected, atol=1e-5)


def test_fewer_rows_score_worse_and_too_few_give_no_point():
    features, _, labels = create_features("tall", 7, rows=600)
    scores = train_classifier(features, labels, shares=[1 / 64, 1 / 16, 1 / 4])[1].scores
    accuracies = [np.mean(predict_classes(each) == labels) for each in scores.values()]
    assert list(scores) == [30, 120, 480]
    assert accuracies == sorted(set(accuracies))
