"""format-1.zip holds a run directory that release 0.1.0 wrote, with synthetic data and tiny untrained models."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurizers import load, read_features
from tests.support.commands import get_modification_times, read_results, run_embedpool

METHODS = ["tfidf", "nb", "fasttext-mean", "fasttext-sif", "elmo-native", "transformer", "stack"]


@pytest.fixture
def directory(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_every_classifier_gives_its_stored_probabilities(directory):
    texts = pd.read_csv(directory / "data.csv")["text"]
    for method in METHODS:
        predictions = pd.read_parquet(directory / f"run/predictions/{method}.parquet")
        classifier = load(
            directory / "run", method, fasttext=directory / "words.vec", transformer=directory / "encoder"
        )
        expected = predictions.filter(like="probability_")
        np.testing.assert_allclose(
            classifier.predict_proba(texts[predictions["row"]]), expected, atol=1e-4, err_msg=method
        )
        assert classifier.predict(texts[predictions["row"]]).tolist() == predictions["predicted"].tolist()
    assert read_features(directory / "run", "nb", "test")[0].tolist() == predictions["row"].tolist()


def test_predict_featurize_and_compare_accept_it(directory):
    models = ["--fasttext", directory / "words.vec", "--transformer", directory / "encoder"]
    run_embedpool(
        "predict",
        directory / "run",
        directory / "data.csv",
        "--method",
        "fasttext-sif",
        *models,
        "--out",
        directory / "out.csv",
    )
    run_embedpool(
        "featurize",
        directory / "data.csv",
        "--methods",
        "fasttext-sif",
        "--reuse",
        directory / "run",
        *models,
        "--out",
        directory / "new",
    )
    rows, expected = read_features(directory / "run", "fasttext-sif")
    np.testing.assert_allclose(read_features(directory / "new", "fasttext-sif", "all")[1][rows], expected, atol=1e-6)
    expected_stamps = get_modification_times(directory / "run/features/elmo-native")
    run_embedpool(
        "compare",
        directory / "data.csv",
        "--methods",
        "fasttext-mean,transformer,chars",
        *models,
        "--out",
        directory / "run",
    )
    assert set(read_results(directory / "run")["methods"]) == {*METHODS, "chars"}
    assert get_modification_times(directory / "run/features/elmo-native") == expected_stamps
