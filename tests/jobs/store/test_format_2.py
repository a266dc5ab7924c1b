"""format-2.zip holds what commit 924c343 wrote from synthetic data and tiny untrained models.

That is a run without checksums, an export of its transformer classifier (without the code), and a pickled classifier.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from featurizers import load, migrate_pickle, read_features
from tests.support.commands import get_modification_times, read_results, run_embedpool

METHODS = "tfidf,nb,chars,fasttext-idf,fasttext-sif,fasttext-concat,elmo-native,transformer,stack".split(",")  # noqa: SIM905


@pytest.fixture
def directory(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), tmp_path)
    return tmp_path


def assert_stored_predictions(classifier, directory):
    expected = pd.read_parquet(directory / f"run/predictions/{classifier.method}.parquet")
    texts = pd.read_csv(directory / "data.csv")["text"][expected["row"]]
    np.testing.assert_allclose(classifier.predict_proba(texts), expected.filter(like="probability_"), atol=1e-4)
    assert classifier.predict(texts).tolist() == expected["predicted"].tolist()


def list_stored_keys(run, method):
    """Return the keys of run.json, of its columns and records, and of a feature shard's metadata."""
    manifest = json.loads((run / "run.json").read_text())
    metadata = json.loads(pq.read_schema(run / f"features/{method}/train/00000.parquet").metadata[b"embedpool"])
    return {*manifest, *manifest["columns"], *manifest["stored"][f"features/{method}"], *metadata}


@pytest.mark.parametrize("method", METHODS)
def test_a_classifier_gives_its_stored_probabilities(directory, method):
    sources = {"fasttext": directory / "words.vec", "transformer": directory / "encoder"}
    assert_stored_predictions(load(directory / "run", method, **sources), directory)


def test_the_export_and_the_pickle_give_their_stored_probabilities(directory):
    assert_stored_predictions(load(directory / "export"), directory)
    assert_stored_predictions(migrate_pickle(directory / "tfidf.pickle"), directory)


def test_compare_adds_a_method_and_keeps_the_features(directory):
    run, options = directory / "run", ["--fasttext", directory / "words.vec", "--transformer", directory / "encoder"]
    expected_stamps = get_modification_times(run / "features/elmo-native")
    options += ["--methods", "fasttext-mean,transformer", "--precision", "float32", "--engine", "local"]
    old_keys = list_stored_keys(run, "elmo-native")
    run_embedpool("compare", directory / "data.csv", *options, "--out", run)
    added_keys = {"date", "random_split", "status", "checksums", "checksum", "ruled_out", "table_checksum"}
    added_keys |= {"encoder_key", "other_labels", "frozen", "no_refit", "refits"}
    assert list_stored_keys(run, "fasttext-mean") == old_keys | added_keys
    assert set(read_results(run)["methods"]) == {*METHODS, "fasttext-mean"}
    assert get_modification_times(run / "features/elmo-native") == expected_stamps
    assert len(read_features(run, "fasttext-concat", "test")[0]) == 16
