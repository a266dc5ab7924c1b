"""An export is loaded in another process, which can import only the export and what its requirements.txt lists."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from importlib.metadata import distribution, packages_distributions
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.commands import run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.transformers import write_tiny_bert

TEXTS, LABELS = generate_tickets(40, seed=1)
SERVICE = """
import json, sys
barred, texts = json.load(sys.stdin)
from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec  # a barred package is not found, as if it were not installed
PathFinder.find_spec = lambda name, *arguments: None if name in barred else find_spec(name, *arguments)
import featurizers
classifier = featurizers.load(".")
print(json.dumps([featurizers.__file__, classifier.predict_proba(texts).tolist(), classifier.explain(texts[:1])]))
"""


def compare(directory, *options):
    texts, labels = generate_tickets(200)
    train = write_csv(directory / "train.csv", text=texts, label=labels)
    test = write_csv(directory / "test.csv", text=TEXTS, label=LABELS)
    run_embedpool("compare", train, "--test", test, "--out", directory / "run", *options)
    return directory / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory, fasttext_model):
    """Its models have moved since, and must be pointed out."""
    directory = tmp_path_factory.mktemp("export")
    (write_tiny_bert(directory / "e5-base") / "pytorch_model.bin").write_text("the same weights again")
    models = [
        "--transformer",
        directory / "e5-base",
        "--fasttext",
        shutil.copy(fasttext_model, directory / "words.bin"),
    ]
    path = compare(directory, *models, "--methods", "tfidf,nb,transformer,fasttext-sif,stack")
    (directory / "words.bin").unlink()
    moved = ["--transformer", (directory / "e5-base").rename(directory / "moved"), "--fasttext", fasttext_model]
    return SimpleNamespace(path=path, moved=moved)


def list_installed(lines):
    """These requirements' packages, and all that those require."""
    names, waiting = set(), list(map(Requirement, lines))
    while waiting:
        each = waiting.pop()
        if (name := canonicalize_name(each.name)) not in names and (not each.marker or each.marker.evaluate()):
            names.add(name)
            waiting += map(Requirement, distribution(name).requires or [])
    return names


def assert_serves(export, run, method):
    """Returns the packages that its requirements.txt installs."""
    packages = list_installed((export / "requirements.txt").read_text().splitlines())
    barred = [
        top
        for top, text_indices in packages_distributions().items()
        if not packages & set(map(canonicalize_name, text_indices))
    ]
    request = json.dumps([sorted({*barred, "jobs"} - {"featurizers"}), TEXTS])
    environment = {"EMBEDPOOL_CACHE": str(export.with_name("cache")), "HF_HUB_OFFLINE": "1"}
    answer = subprocess.check_output(
        [sys.executable, "-c", SERVICE], input=request.encode(), cwd=export, env=environment
    )
    code, probabilities, explanations = json.loads(answer)
    stored = pq.read_table(run / f"predictions/{method}.parquet")["probability_delivery"]
    np.testing.assert_allclose(np.array(probabilities)[:, 1], stored, atol=1e-5)
    assert code.startswith(str(export))
    assert explanations[0]
    return packages


def list_files(directory):
    return {str(file.relative_to(directory)) for file in directory.rglob("*") if file.is_file()}


@pytest.mark.parametrize("method", ["stack", "transformer", "fasttext-sif"])
def test_a_moved_export_gives_the_runs_probabilities(run, tmp_path, method):
    run_embedpool("export", run.path, "--out", tmp_path / "made", "--method", method, *run.moved)
    export = (tmp_path / "made").rename(tmp_path / "moved export")
    assert not assert_serves(export, run.path, method) & {"ray", "tensorflow", "torch", "fasttext", "scikit-learn"}
    content = b"".join((export / name).read_bytes() for name in list_files(export))
    assert TEXTS[0].encode() not in content
    assert str(run.path.parent).encode() not in content
    assert not list(export.rglob("pytorch_model.bin"))


def test_an_export_holds_its_own_method_alone_and_predict_takes_it(run, tmp_path):
    (export := tmp_path / "empty").mkdir()
    run_embedpool("export", run.path, "--out", export, "--method", "tfidf")
    assert {name for name in list_files(export) if not name.startswith("featurizers/")} == {
        *("models/tfidf.json", "models/tfidf.npz", "models/training-hashes.npy", "fitted/tfidf.parquet"),
        *("run.json", "results.json", "requirements.txt"),
    }
    assert "openvino" not in (export / "requirements.txt").read_text()
    options = [run.path.with_name("test.csv"), "--min-precision", "0.8", "--explain", "--out"]
    run_embedpool("predict", export, *options, tmp_path / "empty.csv")
    run_embedpool("predict", run.path, "--method", "tfidf", *options, tmp_path / "run.csv")
    assert (tmp_path / "empty.csv").read_text() == (tmp_path / "run.csv").read_text()


def test_the_plain_recipe_and_trained_vectors_bring_what_they_need(tmp_path):
    run = compare(tmp_path, "--recipe", "plain", "--fasttext", "train", "--methods", "fasttext-idf")
    run_embedpool("export", run, "--out", tmp_path / "export")
    assert "fasttext" not in assert_serves(tmp_path / "export", run, "fasttext-idf")


def test_a_directory_with_files_is_refused(run, tmp_path):
    (tmp_path / ".mine").write_text("kept")
    assert "is not an empty directory" in run_embedpool(
        "export", run.path, "--out", tmp_path, "--method", "nb", status=2
    )
    assert list_files(tmp_path) == {".mine"}


def test_a_failed_export_leaves_nothing(run, tmp_path):
    other = write_tiny_bert(tmp_path / "other", seed=1)
    options = ["--out", tmp_path / "export", "--method", "transformer"]
    assert "is missing" in run_embedpool("export", run.path, *options, status=2)
    assert "content differs" in run_embedpool("export", run.path, *options, "--transformer", other, status=2)
    assert os.listdir(tmp_path) == ["other"]


@pytest.mark.parametrize(("run_mode", "expected_modes"), [(0o700, {0o700, 0o600}), (0o755, {0o755, 0o644})])
def test_an_export_is_as_private_as_its_run(run, public_directory, run_mode, expected_modes):
    copy, export = shutil.copytree(run.path, public_directory / "run"), public_directory / "export"
    for path in copy.rglob("*"):
        path.chmod(0o755)
    copy.chmod(run_mode)
    run_embedpool(
        "export", copy, "--out", export, "--method", "transformer", *run.moved, before=partial(os.umask, 0o022)
    )
    assert {path.stat().st_mode & 0o777 for path in [export, *export.rglob("*")]} == expected_modes


def test_an_export_fills_the_working_directory_without_replacing_it(run, tmp_path):
    (tmp_path / "lost+found").mkdir()  # as on a mount point
    expected_inode = tmp_path.stat().st_ino
    run_embedpool("export", run.path, "--out", ".", "--method", "tfidf", cwd=tmp_path)
    assert tmp_path.stat().st_ino == expected_inode
    assert_serves(tmp_path, run.path, "tfidf")
