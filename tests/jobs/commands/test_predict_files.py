"""What `predict` reads, what it writes, and what it leaves behind."""

import json
import os
import signal
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from featurizers import load
from jobs.formats import writers
from tests.support.commands import run_embedpool
from tests.support.corpora import generate_tickets, write_csv

CASES = Path(__file__).parents[1] / "formats/cases"
TEXTS, LABELS = generate_tickets(100)
VECTORS = (np.random.default_rng(0).normal(size=(100, 3)) + 3 * np.equal(LABELS, "billing")[:, None]).tolist()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    pd.DataFrame({"text": TEXTS, "label": LABELS, "mine": VECTORS}).to_parquet(folder / "data.parquet")
    run_embedpool(
        "compare", folder / "data.parquet", "--methods", "tfidf", "--vectors", "mine", "--out", folder / "run"
    )
    return folder / "run"


def predict(run, data, out, *options, method="tfidf", **keywords):
    return run_embedpool("predict", run, data, "--out", out, "--method", method, *options, **keywords)


def records(path):
    return list(map(json.loads, path.read_text().splitlines()))


def test_earlier_predictions_in_the_input_folder_are_no_input(run, tmp_path):
    write_csv(tmp_path / "new.csv", text=[TEXTS[0], " "])
    for name in ("out.csv", "out.csv", "other.csv"):
        output = predict(run, tmp_path, tmp_path / name, "--overwrite")
        assert len(pd.read_csv(tmp_path / name)) == 2
    assert f"earlier predictions: {tmp_path / 'out.csv'}" in output
    assert "Kept 1 empty text" in output


def test_json_values_come_back_as_they_were(run, tmp_path):
    given = records(CASES / "odd-values.jsonl")
    given += [{"text": "a", f"key{n}": {f"k{n}": [2**70, None, "\ud83d"]}} for n in range(30)]
    given += [{"predicted": "mine"}]
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, given)))
    predict(run, tmp_path / "new.jsonl", tmp_path / "out.jsonl")
    written = [dict(list(record.items())[:-3]) for record in records(tmp_path / "out.jsonl")]
    assert json.dumps(written) == json.dumps([*given[:-1], {"predicted (input)": "mine"}])
    predict(run, tmp_path / "new.jsonl", tmp_path / "out.parquet")
    assert list(map(json.loads, pq.read_table(tmp_path / "out.parquet")["meta"][:3].to_pylist())) == [
        x["meta"] for x in given[:3]
    ]


def test_deeply_nested_json(run, tmp_path):
    (tmp_path / "new.jsonl").write_text('{"text": "a", "deep": ' + "[" * 100_000 + "]" * 100_000 + "}")
    assert "line 1, is nested too deeply" in predict(run, tmp_path / "new.jsonl", tmp_path / "out.csv", status=2)


def test_fasttext_labels_are_no_part_of_the_text(run, tmp_path):
    predict(run, CASES / "label-prefix.txt", tmp_path / "out.jsonl")
    assert records(tmp_path / "out.jsonl")[0]["text"] == "The kettle works like a charm"


def test_vectors_need_their_column_and_no_text(run, tmp_path):
    write_csv(tmp_path / "new.csv", Mine=VECTORS)
    predict(run, tmp_path / "new.csv", tmp_path / "out.csv", method="mine")
    assert pd.read_csv(tmp_path / "out.csv")["predicted"].tolist() == load(run, "mine").predict(VECTORS).tolist()
    assert "no column 'mine'" in predict(run, CASES / "clean.tsv", tmp_path / "b.csv", method="mine", status=2)


def test_explain_is_refused_before_the_data_is_read(run, tmp_path):
    output = predict(run, tmp_path / "absent.csv", tmp_path / "out.csv", "--explain", method="mine", status=2)
    assert "no word explanations" in output


@pytest.fixture
def public_directory():
    """Return a directory that all users can enter. Inputs under the private `tmp_path` always count as private."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


set_default_umask = partial(os.umask, 0o022)


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_the_output_is_as_private_as_the_input(run, public_directory, mode):
    (data := write_csv(public_directory / "new.csv", text=TEXTS)).chmod(mode)
    predict(run, data, output := public_directory / "out.csv", before=set_default_umask)
    assert output.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize(("output_name", "target_name"), [("target.csv", "target.csv"), ("link.csv", "no-suffix")])
def test_overwrite_keeps_the_mode_and_writes_through_a_symbolic_link(run, public_directory, output_name, target_name):
    (data := write_csv(public_directory / "new.csv", text=TEXTS)).chmod(0o644)
    (target := public_directory / target_name).touch(0o600)
    (link := public_directory / "link.csv").symlink_to(target.name)
    predict(run, data, public_directory / output_name, "--overwrite", before=set_default_umask)
    assert link.is_symlink()
    assert len(pd.read_csv(target)) == len(TEXTS)
    assert target.stat().st_mode & 0o777 == 0o600


def use_temporary_directory(directory):
    tempfile.tempdir = str(directory)


def send_signal_while_writing(directory, signal_number):
    def write(stream, schema, tables):
        (directory / "seen.json").write_text(json.dumps([path.suffix for path in directory.rglob("*")]))
        os.kill(os.getpid(), signal_number)

    writers.WRITERS["csv"] = write
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    use_temporary_directory(directory)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_copy_and_no_partial_output(run, tmp_path, signal_number):
    before = partial(send_signal_while_writing, tmp_path, signal_number)
    predict(run, CASES / "clean.tsv", tmp_path / "out.csv", status=130, before=before)
    assert {".arrow", ".partial"} <= set(json.loads((tmp_path / "seen.json").read_text()))
    assert [path.name for path in tmp_path.iterdir()] == ["seen.json"]


def test_the_next_prediction_removes_the_files_that_sigkill_left(run, tmp_path):
    before = partial(send_signal_while_writing, tmp_path, signal.SIGKILL)
    predict(run, CASES / "clean.tsv", tmp_path / "out.csv", status=-signal.SIGKILL, before=before)
    assert {".arrow", ".partial"} <= {path.suffix for path in tmp_path.rglob("*")}
    predict(run, CASES / "clean.tsv", tmp_path / "out.csv", before=partial(use_temporary_directory, tmp_path))
    assert {path.name for path in tmp_path.iterdir()} == {"seen.json", "out.csv"}
