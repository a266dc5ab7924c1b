"""Out-of-distribution texts, thresholds by class and drift, from the command line and from Python."""

import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from featurizers import InputError, load
from featurizers.saved.layout import open_saved_run
from jobs.store.training_hashes import find_training_texts, read_training_hashes
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

CLASSES = ("billing", "delivery", "account")
METHODS = ["tfidf", "embedding", "stack"]


def generate_frame(count, seed, off_topic=False):
    """Vectors lie near a subspace. Off-topic rows lie outside it, and have one topic word among unknown words."""
    (texts, labels), random = generate_tickets(count, CLASSES, seed), np.random.default_rng(seed)
    vectors = random.normal(size=(count, 16)) * np.where(np.arange(16) < 8, 1, 1 if off_topic else 0.05)
    vectors[np.arange(count), list(map(CLASSES.index, labels))] += 2.5
    if off_topic:
        texts = [f"invoice {' '.join(f'word{x}' for x in random.integers(999, size=12))}" for _ in texts]
    return pd.DataFrame({"text": texts, "embedding": list(vectors.astype(np.float32)), "label": labels})


def run_compare(directory, *options):
    options = ["--vectors", "embedding", "--methods", ",".join(METHODS), "--engine", "local", *options]
    return run_embedpool("compare", directory / "train.parquet", "--test", directory / "test.parquet", *options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("decisions")
    generate_frame(1_000, 0).to_parquet(directory / "train.parquet")
    generate_frame(500, 1).to_parquet(directory / "test.parquet")
    run_compare(directory, "--out", directory / "run")
    return directory / "run"


@pytest.mark.parametrize("method", METHODS)
def test_off_topic_texts_are_rejected_with_a_drift_warning(run, method):
    classifier = pickle.loads(pickle.dumps(load(run, method)))
    with pytest.warns(UserWarning, match="drift.*out of distribution"):
        decisions = classifier.accept(generate_frame(100, 2, off_topic=True), 0.8)
    assert np.mean(decisions.reason == "out_of_distribution") >= 0.95
    assert np.array_equal(decisions.accepted, decisions.reason == "")


@pytest.mark.parametrize("method", METHODS)
def test_the_results_describe_the_decisions_on_the_test_rows(run, method):
    frame, results = generate_frame(500, 1), read_results(run)
    with warnings.catch_warnings(action="error"):
        actual = load(run, method).predict_frame(frame, min_precision=0.9)
    entry, flagged_share = results["methods"][method], (actual["reason"] == "out_of_distribution").mean()
    assert 0.005 < flagged_share < 0.07
    basis = "n-grams" if method == "tfidf" else "embeddings"
    assert entry["out_of_distribution"] == {"basis": basis, "test_share": pytest.approx(flagged_share)}
    guarantee = next(each for each in entry["automation"]["promises"] if each["min_precision"] == 0.9)
    expected_shares = actual["accepted"].groupby(frame["label"]).mean()[results["data"]["classes"]]
    assert guarantee["class_shares"] == pytest.approx(expected_shares.tolist())


def test_predict_frame_equals_the_command_on_an_export(run, tmp_path):
    frame = pd.concat([generate_frame(200, 3), generate_frame(50, 4, off_topic=True)])[["text"]]
    frame.iloc[0] = "..."
    frame.to_parquet(tmp_path / "new.parquet", index=False)
    run_embedpool("export", run, "--method", "tfidf", "--out", tmp_path / "export")
    options = ["--min-precision", 0.85, "--per-class", "--top-k", 3, "--out", tmp_path / "out.parquet"]
    assert "drift" in run_embedpool("predict", tmp_path / "export", tmp_path / "new.parquet", *options)
    with pytest.warns(UserWarning, match="drift"):
        actual = load(run, "tfidf").predict_frame(frame, min_precision=0.85, per_class=True, top_k=3)
    expected = pd.read_parquet(tmp_path / "out.parquet").drop(columns="text").set_axis(frame.index)
    pd.testing.assert_frame_equal(actual, expected)
    assert set(actual["reason"]) == {"", "empty_text", "out_of_distribution", "low_confidence"}
    for row in actual.to_dict("records"):
        assert {row["predicted"], row["predicted_2"], row["predicted_3"]} == set(CLASSES)
        assert row[f"probability_{row['predicted_2']}"] >= row[f"probability_{row['predicted_3']}"]
    assert read_training_hashes(open_saved_run(tmp_path / "export")) is not None


def test_an_empty_frame_gives_the_columns(run):
    actual = load(run, "tfidf").predict_frame([], min_precision=0.8)
    assert (len(actual), list(actual)[-3:]) == (0, ["confidence", "accepted", "reason"])


@pytest.mark.parametrize(
    ("options", "message"), [({"per_class": True}, "needs --min-precision"), ({"top_k": 4}, "1 to the 3 classes")]
)
def test_invalid_options_are_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        load(run, "tfidf").predict_frame(["late parcel"], **options)


def test_training_texts_are_recognized_unless_no_texts_is_given(run, tmp_path):
    known, unknown = generate_frame(1_000, 0)["text"].tolist(), generate_frame(500, 1)["text"].tolist()
    texts = pa.array([*known, known[0].replace(" ", " \n"), *unknown, "", None])
    actual = find_training_texts(read_training_hashes(open_saved_run(run)), texts)
    assert actual[:1_001].all()
    assert actual[1_001:-2].sum() <= 1  # one other text in 10,000 matches
    assert not actual[-2:].any()
    run_compare(run.parent, "--no-texts", "--out", copy := shutil.copytree(run, tmp_path / "run"))
    assert not list(copy.rglob("*hashes*"))
    assert load(copy, "embedding").accept(generate_frame(1, 2, off_topic=True), 0.8).reason == ["out_of_distribution"]


def test_a_classifier_of_an_earlier_release_gets_a_notice(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "jobs/store/format-2.zip", tmp_path)
    options = ["--method", "tfidf", "--min-precision", 0.6, "--out", tmp_path / "out.csv"]
    output = run_embedpool("predict", tmp_path / "run", write_csv(tmp_path / "new.csv", text=["late"]), *options)
    assert "adds the out-of-distribution check" in " ".join(output.split())
    with pytest.raises(InputError, match="thresholds for each class"):
        load(tmp_path / "run", "tfidf").accept(["late"], 0.6, per_class=True)


def test_training_in_shards_gives_the_same_distances(run, tmp_path):
    assert "in shards" in run_compare(run.parent, "--task-memory", 1e-6, "--out", tmp_path / "run")
    for method in ("tfidf", "embedding"):
        actual, expected = (np.load(x / f"scores/{method}.npz")["validation_distance"] for x in (tmp_path / "run", run))
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_trying_every_number_does_not_single_out_one_that_was_trained_on(run):
    guesses = pa.array([f"my card is {number}" for number in range(300_000)])
    false_match_count = find_training_texts(read_training_hashes(open_saved_run(run)), guesses).sum()
    assert 10 < false_match_count < 60
