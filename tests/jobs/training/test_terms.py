"""The reweighting, pruning and scaling of term features in a fit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from featurizers.models.ngrams.model_type import CharsModel, NaiveBayesModel, TfidfModel
from featurizers.prediction.decision_rule import compute_log_softmax, create_targets
from jobs.solver import terms
from jobs.solver.terms import compute_scales
from tests.support.matrices import (
    compute_probabilities,
    create_features,
    create_terms,
    featurize_texts,
    get_validation_scores,
    predict_classes,
    train_classifier,
)


def create_reviews(rows, words):
    """Texts of which most terms are rare, and labels that follow one word."""
    random = np.random.default_rng(0)
    labels = random.integers(3, size=rows)
    fillers = random.zipf(1.3, (rows, words))
    texts = [" ".join([f"topic{label}", *(f"w{n}" for n in own)]) for label, own in zip(labels, fillers, strict=True)]
    return np.array(texts), np.where(random.random(rows) < 0.2, 0, labels)


@pytest.mark.usefixtures("tight_tolerance")
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (TfidfModel("tfidf"), 100),
        (TfidfModel("tfidf"), 1500),
        (TfidfModel("tfidf", recipe="plain"), 300),
        (CharsModel("chars"), 150),
    ],
)
def test_a_validation_row_is_scored_as_a_new_text(model, rows):
    (texts, labels), is_validation = create_reviews(rows, 8), np.arange(rows) % 5 == 0
    features, columns, _ = featurize_texts(model, texts)
    _, tuned = train_classifier(
        features, labels, model.recipe, replace(columns, scale=None), np.where(is_validation, 0, -1)
    )
    train_features, _, encode = featurize_texts(model, texts[~is_validation])
    C = 1 if model.recipe == "plain" else tuned.C / 0.8  # the same penalty per row, on four fifths of the rows
    reference = LogisticRegression(C=C, tol=1e-4 if model.recipe == "plain" else 1e-9, max_iter=1000)
    expected = reference.fit(train_features.astype(float), labels[~is_validation]).predict_log_proba(
        encode(texts[is_validation])
    )
    np.testing.assert_allclose(compute_log_softmax(get_validation_scores(tuned)), expected, atol=1e-2)


@pytest.mark.usefixtures("tight_tolerance")
def test_nb_equals_a_regression_on_features_scaled_by_log_count_ratios():
    texts, labels = create_reviews(60, 30)
    features, columns, encode = featurize_texts(NaiveBayesModel("nb"), texts)
    labels, new = np.minimum(labels, 1), encode([text[:40] for text in texts])
    linear, tuned = train_classifier(features, labels, terms=columns)
    negative, positive = (1 + features[labels == label].sum(axis=0) for label in (0, 1))
    ratios = np.log(positive / positive.sum() / (negative / negative.sum()))
    reference = LogisticRegression(C=tuned.C, tol=1e-9).fit(features.toarray() * ratios, labels)
    np.testing.assert_allclose(
        compute_probabilities(linear, new), reference.predict_proba(new.toarray() * ratios), atol=3e-3
    )


def test_a_fit_drops_the_terms_that_only_duplicates_of_one_row_contain():
    features, columns, _ = featurize_texts(TfidfModel("tfidf"), ["a", "a", "b", "b", "a"])
    columns, rows = replace(columns, distinct_mask=np.array([True, False, True, True, True])), np.arange(4)
    basis = columns.create_basis(features[rows], rows, create_targets(np.array([0, 0, 1, 1]), 2), 1, "tuned")
    assert basis.matrix.toarray().tolist() == [[0], [0], [1], [1]]


def test_log_count_ratios():
    two, three = (sparse.csr_array(np.array(x, np.float32)) for x in ([[2, 1], [0, 2]], [[1, 0], [1, 1], [0, 2]]))
    expected = np.log((np.array([1, 3]) / 4) / (np.array([3, 2]) / 5))
    np.testing.assert_allclose(compute_scales("log-count ratio", two, two.sum(axis=0), 1)[:, 0], expected, atol=1e-6)
    np.testing.assert_allclose(
        compute_scales("log-count ratio", three, three.sum(axis=0), 3)[:, 2], expected, atol=1e-6
    )


def test_the_other_rows_of_a_label_include_rows_without_labels_and_count_once():
    features = sparse.csr_array(np.array([[1, 0], [1, 1], [0, 1], [0, 1]], np.float32))
    targets = sparse.csr_array(np.array([[1, 1, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1]], bool))
    basis = create_terms(features, "log-count ratio").create_basis(features, np.arange(4), targets, 3, "tuned")
    np.testing.assert_allclose(basis.scale[:, 0], np.log(np.array([2, 1]) / 3 / (np.array([2, 4]) / 6)), atol=1e-6)


def test_a_contrast_is_large_only_for_a_term_that_is_often_in_one_class_and_seldom_in_the_others():
    even, specific, rare = [900, 90, 9], [0, 0, 30], [1, 0, 0]
    frequencies = sparse.csr_array(np.array([even] * 100 + [specific, rare], np.float32).T)
    *_, even, specific, rare = compute_scales("contrast", frequencies, frequencies.sum(axis=0), 3)[:, 2]
    assert even == pytest.approx(0.5, abs=0.04)
    assert even < rare < 1 < 2.5 < specific


@pytest.mark.parametrize("scale", [None, "log-count ratio", "contrast"])
def test_validation_scores_do_not_depend_on_validation_labels(scale):
    features, _, labels = create_features("sparse", 2)
    folds, columns = np.where(np.arange(len(labels)) < 60, 0, -1), create_terms(features, scale)
    flipped = np.where(folds == 0, 1 - labels, labels)
    first, second = (train_classifier(features, each, "plain", columns, folds)[1] for each in (labels, flipped))
    assert np.array_equal(get_validation_scores(first), get_validation_scores(second))
    assert not np.allclose(first.linear.coef, second.linear.coef)


def test_the_plain_recipe_keeps_the_most_frequent_terms(monkeypatch):
    monkeypatch.setitem(terms.MAX_COEFFICIENTS, "plain", 70)
    features, dense, labels = create_features("sparse", 7)
    linear, _ = train_classifier(features, labels, "plain")
    assert dense.sum(axis=0)[linear.columns].min() == np.sort(dense.sum(axis=0))[-10]
    assert np.array_equal(
        linear.compute_scores(features), replace(linear, columns=None).compute_scores(features[:, linear.columns])
    )


def test_the_cap_keeps_the_rare_terms_that_separate_classes(monkeypatch):
    monkeypatch.setitem(terms.MAX_COEFFICIENTS, "tuned", 100 * 120)
    labels, common = np.arange(500) // 5, np.random.default_rng(0).random((500, 300)) < 0.05
    linear, tuned = train_classifier(
        sparse.csr_array(np.hstack([np.eye(100)[labels], common], dtype=np.float32)), labels
    )
    assert set(range(100)) <= set(linear.columns)
    assert np.mean(predict_classes(get_validation_scores(tuned)) == labels) > 0.95


def test_the_cap_does_not_use_validation_labels(monkeypatch):
    monkeypatch.setitem(terms.MAX_COEFFICIENTS, "tuned", 50)
    noise, labels = np.random.default_rng(0).random((200, 5000)) < 0.1, np.arange(200) % 2
    _, tuned = train_classifier(sparse.csr_array(noise.astype(np.float32)), labels)
    assert (
        np.mean(predict_classes(get_validation_scores(tuned)) == labels) < 0.6
    )  # terms chosen on all rows would give 0.85


def test_texts_that_are_identical_get_the_class_frequencies():
    labels = np.array([0, 1, 2, 0, 0, 1, 2])
    features, columns, _ = featurize_texts(CharsModel("chars"), ["same text"] * 7)
    linear, _ = train_classifier(features, labels, terms=columns, folds=np.array([0, 3, 0, 1, 2, 4, 1]), shares=[0.5])
    np.testing.assert_allclose(compute_probabilities(linear, features)[0], np.array([3, 2, 2]) / 7, atol=1e-3)
