"""A second command on the same run directory: what is kept, built and deleted."""

import shutil
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from featurizers import load, read_features
from featurizers.models.registry import MODEL_TYPES
from jobs.corpus import builder
from jobs.engines.ray.engine import RayEngine
from jobs.inputs import file_groups
from tests.support.commands import get_modification_times, read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

METHODS = ["tfidf", "nb", "fasttext-mean", "fasttext-sif", "stack"]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, fasttext_model):
    directory, (texts, labels) = tmp_path_factory.mktemp("plan"), generate_tickets(150)
    data = write_csv(directory / "data.csv", text=texts, label=labels)
    run_embedpool(
        "compare", data, "--methods", ",".join(METHODS), "--fasttext", fasttext_model, "--out", directory / "run"
    )
    return directory


@pytest.fixture
def run(first_run, tmp_path):
    """Return a copy of the first run, and `compare`, which runs another command on it."""
    directory = shutil.copytree(first_run / "run", tmp_path / "run")
    return SimpleNamespace(
        directory=directory, compare=partial(run_embedpool, "compare", first_run / "data.csv", "--out", directory)
    )


def get_stored_stamps(directory):
    return (
        get_modification_times(directory / "features")
        | get_modification_times(directory / "models")
        | get_modification_times(directory / "fitted")
    )


def list_rewritten_files(directory, before):
    return {
        str(path.relative_to(directory))
        for path, stamp in get_stored_stamps(directory).items()
        if before.get(path) != stamp
    }


def set_free_disk_bytes(free):
    shutil.disk_usage = lambda path: SimpleNamespace(free=free)


def increment_version(type_name):
    MODEL_TYPES[type_name].VERSION += 1


def break_features(type_name):
    type(MODEL_TYPES[type_name]("").factory).open_encoder = None


def treat_data_as_large():
    file_groups._GROUP_BYTES = builder._LARGE_BYTES = 0
    RayEngine.ray = None


def test_a_finished_run_on_large_data_starts_no_ray(tmp_path):
    for seed in range(2):
        texts, labels = generate_tickets(60, seed=seed)
        write_csv(tmp_path / f"part-{seed}.csv", text=texts, label=labels)
    command = ["compare", tmp_path, "--methods", "tfidf", "--out", tmp_path / "run"]
    run_embedpool(*command, "--engine", "local", before=treat_data_as_large)
    assert "To do" not in run_embedpool(*command, before=treat_data_as_large)


def test_an_added_method_gets_the_recorded_model_and_joins_the_stack(run, no_downloads):
    before, old_stack = get_stored_stamps(run.directory), (run.directory / "models/stack.json").read_text()
    assert "download" not in run.compare("--methods", "fasttext-max", env=no_downloads).replace("downloads apart", "")
    assert set(read_results(run.directory)["methods"]) == {*METHODS, "fasttext-max"}
    assert {name.split("/")[1].partition(".")[0] for name in list_rewritten_files(run.directory, before)} == {
        "fasttext-max",
        "stack",
    }
    assert (run.directory / "models/stack.json").read_text() != old_stack


def test_a_failing_added_method_leaves_the_finished_ones_of_its_model(run):
    run.compare("--methods", "fasttext-mean,fasttext-max", status=1, before=partial(break_features, "fasttext"))
    results = read_results(run.directory)
    assert (set(results["methods"]), list(results["failures"])) == (set(METHODS), ["fasttext-max"])


@pytest.mark.parametrize(
    "name",
    [
        "models/nb.npz",
        "models/stack.json",
        "scores/tfidf.npz",
        "fitted/tfidf.parquet",
        "fitted/fasttext-sif.npy",
        "explanations/tfidf.json",
        "explanations/mistakes.json",
    ],
)
def test_a_file_that_is_truncated_is_repaired(first_run, run, name):
    (file := run.directory / name).write_bytes(file.read_bytes()[:60])
    run.compare("--methods", "tfidf")
    assert file.stat().st_size > 60
    for method in METHODS:
        actual, expected = (
            load(directory, method).predict_proba(["late refund"]) for directory in (run.directory, first_run / "run")
        )
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_features_of_older_code_are_recomputed(run):
    before = get_stored_stamps(run.directory)
    assert "To delete, as outdated" in run.compare("--methods", "tfidf", before=partial(increment_version, "nb"))
    assert {name for name in list_rewritten_files(run.directory, before) if name.startswith("features")} == {
        "features/nb/train/00000.parquet",
        "features/nb/test/00000.parquet",
    }
    assert set(read_results(run.directory)["methods"]) == set(METHODS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--recipe", "plain"], "another --recipe"),
        (["--limit", "99"], "other texts"),
        (["--metric", "accuracy"], "another --metric"),
        (["--fasttext", "train"], "another fasttext model"),
    ],
)
def test_other_settings_delete_nothing(run, change, message):
    before = get_modification_times(run.directory)
    assert message in run.compare("--methods", "fasttext-mean", *change, status=2)
    assert get_modification_times(run.directory) == before


def test_overwrite_announces_what_it_deletes_and_deletes_only_that(run):
    for name in ("notes.txt", "features/nb/train/mine.txt", "models/mine.json"):
        (run.directory / name).write_text("mine")
    before, options = get_modification_times(run.directory), ["--methods", "tfidf", "--limit", 99, "--overwrite"]
    output = run.compare(*options, "--dry-run")
    assert "To delete, as no longer matching: the classifiers fasttext-mean, fasttext-sif, nb, stack, tfidf;" in output
    assert get_modification_times(run.directory) == before
    run.compare(*options)
    assert list(read_results(run.directory)["methods"]) == ["tfidf"]
    assert len(read_features(run.directory, "tfidf")[0]) == 99
    assert not get_modification_times(run.directory / "features/fasttext-mean")
    assert sum(path.read_bytes() == b"mine" for path in get_modification_times(run.directory)) == 3


def test_another_metric_keeps_the_features(run):
    before = get_stored_stamps(run.directory)
    run.compare("--methods", "nb", "--metric", "accuracy", "--overwrite")
    assert list_rewritten_files(run.directory, before) == {"models/nb.json", "models/nb.npz"}
    assert list(read_results(run.directory)["methods"]) == ["nb"]


def test_overwrite_checks_the_disk_before_it_deletes(run):
    before = get_modification_times(run.directory)
    options = ["--methods", "elmo-concat", "--elmo", "untrained", "--metric", "accuracy", "--overwrite"]
    assert "elmo-concat needs about" in run.compare(*options, status=2, before=partial(set_free_disk_bytes, 1_000_000))
    assert get_modification_times(run.directory) == before


def test_overwrite_keeps_the_model_that_the_command_names(data, tmp_path):
    compare = partial(run_embedpool, "compare", data, "--methods", "fasttext-mean", "--out", tmp_path / "run")
    compare("--fasttext", "train")
    trained = (model := tmp_path / "run/fitted/fasttext.bin").read_bytes()
    (tmp_path / "link.bin").symlink_to(model)
    compare("--fasttext", tmp_path / "link.bin", "--seed", 1, "--overwrite")
    assert model.read_bytes() == trained
    assert "write over its own input" in compare(
        "--fasttext", "fasttext=train", "--fasttext", f"old={model}", "--overwrite", status=2
    )


def test_a_lost_trained_model_invalidates_its_features_and_classifiers(data, tmp_path):
    compare = partial(run_embedpool, "compare", data, "--methods", "fasttext-mean", "--out", run := tmp_path / "run")
    compare("--fasttext", "train")
    (run / "fitted/fasttext.bin").write_bytes(b"cut")
    before = get_stored_stamps(run)
    compare()
    independent_files = {"fitted/cased-words.parquet", "models/training-hashes.npy"}
    assert list_rewritten_files(run, before) == {str(path.relative_to(run)) for path in before} - independent_files


def test_a_default_method_that_does_not_fit_is_left_out(data, tmp_path, no_downloads):
    output = run_embedpool(
        "compare",
        data,
        "--quick",
        "--out",
        tmp_path / "run",
        env=no_downloads,
        before=partial(set_free_disk_bytes, 50_000),
    )
    results = read_results(tmp_path / "run")
    assert "tfidf" in results["methods"]
    assert any(reason.startswith("needs about") and reason in output for reason in results["left_out"].values())
