"""Damaged files, edited files, and commands that fail or are killed."""

import os
import shutil
import signal
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from featurizers import InputError, load, read_features
from featurizers.models.registry import MODEL_TYPES
from featurizers.saved.layout import open_saved_run
from jobs.store.store import Store
from jobs.store.training_hashes import read_training_hashes
from tests.support.commands import get_modification_times, read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

METHODS = ["tfidf", "nb", "fasttext-sif", "fasttext-concat", "stack"]
TEXTS = generate_tickets(20, seed=1)[0]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory, (texts, labels) = tmp_path_factory.mktemp("integrity"), generate_tickets(100)
    data = write_csv(directory / "data.csv", text=texts, label=labels)
    (vectors := directory / "words.vec").write_text("3 2\ninvoice 1 0\nparcel 0 1\nthe 1 1\n")
    run_embedpool("compare", data, "--methods", ",".join(METHODS), "--fasttext", vectors, "--out", directory / "run")
    return SimpleNamespace(data=data, run=directory / "run", probabilities=predict_all(directory / "run"))


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original.run, tmp_path / "run")


@pytest.fixture
def compare(original, run):
    return partial(run_embedpool, "compare", original.data, "--out", run, "--methods", "tfidf")


def predict_all(run):
    return np.stack([load(run, method).predict_proba(TEXTS) for method in METHODS])


def flip_bit(path, random):
    content = bytearray(path.read_bytes())
    content[random.integers(len(content))] ^= 1 << random.integers(8)
    path.write_bytes(content)


def assert_bit_flips_are_detected(paths, read, flip_count):
    """A flip that raises no error must be harmless, as one in the name of a checksum's key is."""
    random, expected, errors = np.random.default_rng(0), read(), []
    for path in random.choice(sorted(paths), flip_count):
        content = path.read_bytes()
        flip_bit(path, random)
        try:
            assert np.array_equal(read(), expected), path
        except InputError as error:
            errors.append((path, str(error)))
        path.write_bytes(content)
    assert len(errors) >= 0.95 * flip_count
    assert [message for path, message in errors if str(path) not in message] == []


def kill_after_first_vocabulary():
    finish_artifact = Store.finish_artifact

    def finish_and_kill(store, artifact, *arguments):
        finish_artifact(store, artifact, *arguments)
        if artifact.stage == "vocabulary":
            os.kill(os.getpid(), signal.SIGKILL)

    Store.finish_artifact = finish_and_kill


def break_tfidf():
    type(MODEL_TYPES["tfidf"]("").factory).open_encoder = None


def test_load_names_the_file_with_a_flipped_bit(run):
    paths = [
        *run.glob("models/*.json"),
        *run.glob("models/*.npz"),
        *get_modification_times(run / "fitted"),
        run / "run.json",
        run / "results.json",
    ]
    assert_bit_flips_are_detected(paths, partial(predict_all, run), 100)


def test_read_features_names_the_shard_with_a_flipped_bit(run):
    def read_all_features():
        return np.hstack([read_features(run, "fasttext-concat", split)[1].ravel() for split in ("train", "test")])

    assert_bit_flips_are_detected(get_modification_times(run / "features/fasttext-concat"), read_all_features, 100)


def test_an_export_has_checksums_and_copies_no_damaged_file(run, tmp_path):
    run_embedpool("export", run, "--method", "nb", "--out", export := tmp_path / "export")
    paths = [
        *export.glob("models/nb.*"),
        *get_modification_times(export / "fitted"),
        *export.glob("*.json"),
    ]
    assert_bit_flips_are_detected(paths, lambda: load(export).predict_proba(TEXTS), 40)
    hashes = [export / "models/training-hashes.npy"]
    assert_bit_flips_are_detected(hashes, lambda: read_training_hashes(open_saved_run(export)), 10)
    flip_bit(path := run / "fitted/nb.parquet", np.random.default_rng(0))
    assert f"{path} is damaged" in run_embedpool("export", run, "--method", "nb", "--out", tmp_path / "other", status=2)


@pytest.mark.parametrize(
    "patterns",
    [
        ["run.json", "results.json", "models/*.npz", "fitted/*.parquet", "corpus/*/*", "explanations/*"],
        ["features/*/train/*", "features/*/tables/test-*", "models/*.json", "fitted/*.npy", "scores/**/*.*"],
    ],
)
def test_a_rerun_repairs_flipped_bits(original, run, compare, patterns):
    random, paths = np.random.default_rng(0), [path for pattern in patterns for path in sorted(run.glob(pattern))]
    for path in paths:
        flip_bit(path, random)
    damaged_contents = {path: path.read_bytes() for path in paths}
    compare()
    assert [path for path in paths if path.read_bytes() == damaged_contents[path]] == []
    np.testing.assert_allclose(predict_all(run), original.probabilities, atol=1e-5)


@pytest.mark.parametrize("name", ["results.csv", "suspect-labels.csv", "corpus/train/00000.parquet"])
def test_an_input_is_never_replaced(original, run, name):
    if name.endswith(".csv"):
        shutil.copy(original.data, run / name)
    expected_stamps = get_modification_times(run)
    command = ["featurize", run / name, "--methods", "tfidf", "--limit", 50, "--out", run, "--overwrite"]
    if name.endswith(".csv"):
        command[0] = "compare"
    assert "write over its own input" in run_embedpool(*command, status=2)
    assert get_modification_times(run) == expected_stamps


def test_edited_outputs_are_preserved(run, compare):
    (run / "suspect-labels.csv").write_text("reviewed")
    compare()
    assert (run / "suspect-labels.csv").read_text() == "reviewed"
    (run / "results.csv").write_text("annotated")
    output = compare("--limit", 60, "--overwrite")
    assert {path.read_text() for path in run.glob("*.edited-*") if path.name in output} == {"reviewed", "annotated"}
    assert "tfidf" in (run / "results.csv").read_text()
    assert ".edited-" not in compare("--limit", 70, "--overwrite")


def test_a_file_of_the_user_is_not_replaced_by_an_added_method(run, compare):
    (path := run / "models/chars.json").write_text("notes")
    assert str(path) in compare("--methods", "chars", "--overwrite", status=2)
    assert path.read_text() == "notes"


@pytest.mark.parametrize(("before", "status"), [(break_tfidf, 1), (kill_after_first_vocabulary, -signal.SIGKILL)])
def test_the_previous_classifiers_serve_until_an_overwrite_is_complete(
    original, run, compare, tmp_path, before, status
):
    for limit in (60, 70):
        compare("--limit", limit, "--overwrite", before=before, status=status)
    with pytest.warns(UserWarning, match="previous classifiers"):
        assert np.array_equal(predict_all(run), original.probabilities)
    assert "previous classifiers" in run_embedpool("predict", run, original.data, "--out", tmp_path / "out.csv")
    assert "previous classifiers" in run_embedpool("export", run, "--method", "tfidf", "--out", tmp_path / "export")
    assert np.array_equal(load(tmp_path / "export").predict_proba(TEXTS), original.probabilities[0])
    compare("--limit", 70, "--overwrite")
    assert not np.allclose(load(run).predict_proba(TEXTS), original.probabilities[0])
    assert not get_modification_times(run / "work")


def test_the_previous_classifiers_serve_from_an_object_store(original, s3, tmp_path):
    run, run_on_s3 = "s3://bucket/snapshot/run", partial(run_embedpool, env=s3.environment)
    command = ["compare", original.data, "--methods", "tfidf", "--out", run]
    run_on_s3(*command)
    run_on_s3(*command, "--limit", 60, "--overwrite", before=break_tfidf, status=1)
    assert "previous classifiers" in run_on_s3("export", run, "--out", tmp_path / "export")
    np.testing.assert_allclose(load(tmp_path / "export").predict_proba(TEXTS), original.probabilities[0], atol=1e-5)


def test_an_interrupted_run_is_announced(original, tmp_path, recwarn):
    command = ["compare", original.data, "--out", run := tmp_path / "run", "--methods"]
    run_embedpool(*command, "tfidf")
    run_embedpool(*command, "nb", before=kill_after_first_vocabulary, status=-signal.SIGKILL)
    with pytest.warns(UserWarning, match="has not finished"):
        load(run)
    assert "has not finished" in run_embedpool("export", run, "--out", tmp_path / "export")
    run_embedpool(*command, "nb")
    load(run)
    load(tmp_path / "export")
    assert [str(warning.message) for warning in recwarn if warning.category is UserWarning] == []


def test_only_an_interrupted_run_ignores_an_added_data_file(tmp_path):
    def write_part(seed):
        texts, labels = generate_tickets(50, seed=seed)
        write_csv(data / f"part-{seed}.csv", text=texts, label=labels)

    (data := tmp_path / "data").mkdir()
    command = ["compare", data, "--methods", "tfidf", "--out", run := tmp_path / "run"]
    write_part(0)
    run_embedpool(*command, before=kill_after_first_vocabulary, status=-signal.SIGKILL)
    write_part(1)
    assert "Not read: 1 of the files" in run_embedpool(*command)
    assert "holds a run with other texts" in run_embedpool(*command, status=2)
    run_embedpool(*command, "--overwrite")
    assert read_results(run)["data"]["rows"]["train"] == 80
