"""The Python API."""

import gc
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embedpool
import featurizers
from jobs import cli
from jobs.keywords import build_job, format_arguments
from tests.support.corpora import generate_tickets

TEXTS, LABELS = generate_tickets(150)
VECTORS = np.random.default_rng(0).normal(size=(150, 5)) + 2 * (np.array(LABELS) == "billing")[:, None]


def get_process_state():
    root = logging.getLogger()
    return dict(os.environ), root.level, list(root.handlers), sys.stdout, sys.stderr, os.fstat(1)[:3], os.fstat(2)[:3]


def test_a_data_frame_with_its_own_vectors(capsys):
    frame = pd.DataFrame({"body": TEXTS, "queue": LABELS, "mixed": [1, "a"] * 75, "own": list(VECTORS)})
    before = get_process_state()
    result = embedpool.compare(frame, text_column="body", label_column="queue", methods=["tfidf", "nb"], vectors="own")
    assert get_process_state() == before
    assert "--label-column=queue --methods=tfidf,nb" in json.dumps(result.results)
    assert "Data: the DataFrame" in capsys.readouterr().out
    assert set(result.table.index) == {"tfidf", "nb", "own"}
    assert result.table.loc["own", "accuracy"] > 0.9
    assert result.recommendation.method in result.table.index
    assert "<table" in result._repr_html_()
    assert result.recommendation.sentence in repr(result)
    own, nb = result.classifier("own"), result.classifier("nb")
    assert np.array_equal(own.predict(frame), own.predict(VECTORS))
    assert np.mean(own.predict(VECTORS) == LABELS) > 0.9
    for wrong, message in [(frame[["body"]], "columns 'own'"), (VECTORS[:, :3], "have 3 numbers")]:
        with pytest.raises(embedpool.InputError, match=message):
            own.predict(wrong)
    report = Path(result.report)
    assert report.exists()
    del result
    gc.collect()
    assert not report.exists()
    assert nb.predict(["my invoice refund"]).tolist() == ["billing"]


def test_evaluate_and_export(tmp_path):
    frame = pd.DataFrame({"body": TEXTS, "queue": LABELS, "own": list(VECTORS)})
    result = embedpool.compare(frame[:100], methods="tfidf", vectors="own")
    embedpool.export(result, tmp_path / "export", method="own")
    scores = embedpool.evaluate(tmp_path / "export", frame[100:])
    assert scores["accuracy"] == np.mean(result.classifier("own").predict(VECTORS[100:]) == LABELS[100:])
    with pytest.raises(embedpool.InputError, match=r"^the DataFrame has no column 'queue'"):
        embedpool.evaluate(result, frame.drop(columns="queue"))


def test_every_table_type_is_the_same_data(tmp_path):
    import datasets

    columns = {"text": TEXTS, "label": LABELS}
    for table in (pl.DataFrame, pa.table, datasets.Dataset.from_dict, lambda x: pd.DataFrame(x).to_dict("records")):
        assert (
            pq.read_table(embedpool._write_table_or_get_path(table(columns), tmp_path / "data.parquet")).to_pydict()
            == columns
        )
    numbered = datasets.Dataset.from_dict(columns).class_encode_column("label").shuffle(0)
    result = embedpool.compare(numbered.train_test_split(30, seed=0), methods="tfidf", out=tmp_path / "run")
    assert (result.results["data"]["classes"], result.results["data"]["rows"]["test"]) == (["billing", "delivery"], 30)
    assert (tmp_path / "run/report.html").exists()


def test_the_first_of_two_columns_with_one_name_is_used(tmp_path):
    frame = pd.DataFrame([["a", "b", "c"]], columns=["text", "label", "label"])
    table = pq.read_table(embedpool._write_table_or_get_path(frame, tmp_path / "data.parquet"))
    assert table.to_pylist() == [{"text": "a", "label": "b"}]


def test_keys_that_the_first_dict_lacks_and_lone_surrogates_are_read(tmp_path):
    records = [{"text": "a"}, {"text": "cut \ud83d", "label": "b"}]
    for data in (records, pd.DataFrame(records, dtype=object), {"text": ["a", "cut \ud83d"], "label": [None, "b"]}):
        table = pq.read_table(embedpool._write_table_or_get_path(data, tmp_path / "data.parquet"))
        assert table["label"].to_pylist() == [None, "b"]
        assert table["text"][1].as_py().startswith("cut ")


def test_every_split_of_a_dataset_dict_is_used_or_named(capsys):
    import datasets

    rows = datasets.Dataset.from_dict({"text": TEXTS, "label": LABELS})
    ranges = {"train": range(100), "dev": range(100, 137), "extra": range(137, 150)}
    splits = datasets.DatasetDict({name: rows.select(indices) for name, indices in ranges.items()})
    row_counts = embedpool.compare(splits, methods="tfidf").results["data"]["rows"]
    assert (row_counts["train"], row_counts["test"]) == (100, 37)
    assert "'extra'" in capsys.readouterr().out
    with pytest.raises(embedpool.InputError, match="no split 'tset'"):
        embedpool.compare(splits, test_split="tset")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (42, {}, "cannot use this int"),
        ("x.csv", {"mehtods": "nb"}, "methods"),
        ("x.csv", {"limit": 1.5}, "--limit"),
        ("x.csv", {"group_column": ["a", "b"]}, "takes a single value"),
        ("x.csv", {"limit": True}, "limit takes a single value"),
        ("gone.csv", {}, "does not exist"),
    ],
)
def test_invalid_arguments_are_input_errors(data, options, message):
    with pytest.raises(embedpool.InputError, match=message):
        embedpool.compare(data, **options)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [({}, None), ({"no_texts": True}, False), ({"texts": False}, False), ({"no_texts": False}, True)],
)
def test_keywords_give_the_same_spec_as_the_recorded_command(keywords, expected):
    keywords |= {"text_column": ["a b", "c"], "quick": True, "limit": ["5"], "transformer": ["x=my model"]}
    _, spec = build_job("compare", ["-data.csv"], keywords)
    assert (spec.judging.show_texts, spec.data.text_columns, spec.data.limit) == (expected, ("a b", "c"), 5)
    options = cli.compare.make_context("compare", format_arguments("compare", ["-data.csv"], keywords)[1:]).params
    assert spec == cli.create_run_spec(options.pop("data"), options)


def test_it_exports_what_featurizers_does():
    assert all(getattr(embedpool, name) is getattr(featurizers, name) for name in featurizers.__all__)


def test_a_crash_does_not_return_the_results_of_an_earlier_run(tmp_path, monkeypatch):
    table = pa.table({"text": TEXTS, "label": LABELS})
    embedpool.compare(table, methods="tfidf", out=tmp_path / "run")
    for module in ("psutil", "click"):  # imported by the job, and at start-up
        (directory := tmp_path / module).mkdir()
        (directory / f"{module}.py").write_text("raise RuntimeError('a broken installation')")
        monkeypatch.setenv("PYTHONPATH", str(directory))
        with pytest.raises(RuntimeError, match="status"):
            embedpool.compare(table, methods="nb", out=tmp_path / "run")


def test_the_next_call_removes_the_copy_that_sigkill_left_and_keeps_live_results(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "jobs.py").write_text("raise RuntimeError('a module of the caller')")
    result = embedpool.compare({"text": TEXTS, "label": LABELS}, methods="tfidf")
    script = (
        "import os, subprocess, embedpool\n"
        "subprocess.Popen = lambda *arguments, **options: os.kill(os.getpid(), 9)\n"
        "embedpool.compare({'text': ['a'], 'label': ['b']})"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(embedpool.__file__).parent)}
    assert subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path).returncode == -signal.SIGKILL
    assert list(tmp_path.glob("*/data.parquet"))
    with pytest.raises(embedpool.InputError):
        embedpool.compare(42)
    assert not list(tmp_path.glob("*/data.parquet"))
    assert Path(result.report).exists()
