"""The classifiers and scores that a training task saves."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from featurizers import load
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

METHODS = ["tfidf", "nb", "chars", "stack"]


@pytest.fixture(scope="module")
def imbalanced_run(tmp_path_factory):
    """A run in which one row in twenty is positive, and its test rows."""
    directory = tmp_path_factory.mktemp("rare")
    for split, seed in (("train", 0), ("test", 1)):
        texts, labels = generate_tickets(3_000, seed=seed, shares=(0.95, 0.05))
        write_csv(directory / f"{split}.csv", text=texts, label=labels)
    run_embedpool("compare", directory, "--methods", ",".join(METHODS), "--out", directory / "run")
    return directory / "run", texts, np.array(labels)


@pytest.mark.parametrize("method", METHODS)
def test_predictions_follow_the_rule_and_probabilities_the_true_rate(imbalanced_run, method):
    run, texts, labels = imbalanced_run
    classifier, saved = load(run, method), pd.read_parquet(run / f"predictions/{method}.parquet").sort_values("row")
    predicted, probabilities = classifier.predict(texts), classifier.predict_proba(texts)
    assert predicted.tolist() == saved["predicted"].tolist()
    np.testing.assert_allclose(probabilities[:, 1], saved["probability_delivery"], atol=1e-5)
    assert probabilities[:, 1].mean() == pytest.approx(np.mean(labels == "delivery"), rel=0.25)
    likeliest = classifier.classes_[probabilities.argmax(axis=1)]
    results = read_results(run)["methods"][method]
    assert results["macro_f1"] == pytest.approx(f1_score(labels, predicted, average="macro"))
    assert results["macro_f1"] > f1_score(labels, likeliest, average="macro")
    assert results["training"]["balanced"]


@pytest.mark.parametrize("method", METHODS)
def test_the_learning_curve_ends_at_the_validation_score(imbalanced_run, method):
    results = read_results(imbalanced_run[0])["methods"][method]
    (half, _), (whole, score) = results["training"]["learning_curve"]
    assert (half, whole) == pytest.approx((1_200, 2_400), abs=10)
    assert score == pytest.approx(results["validation"]["macro_f1"])
