import csv
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from featurizers import InputError, load
from featurizers.prediction.linear import Linear
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv


def probabilities(frame):
    return frame.filter(like="probability_").to_numpy()


def test_every_method_predicts_what_compare_scored(everything):
    texts = pd.read_csv(everything.folder / "test.csv")["text"]
    for method in everything.methods:
        classifier, scored = (
            load(everything.run, method),
            pd.read_parquet(everything.run / f"predictions/{method}.parquet"),
        )
        assert classifier.predict(texts).tolist() == scored["predicted"].tolist(), method
        np.testing.assert_allclose(classifier.predict_proba(texts), probabilities(scored), atol=1e-4)
    assert load(everything.run).method == read_results(everything.run)["recommendation"]["method"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_rows_come_back_in_order_with_all_their_columns(everything, tmp_path, suffix):
    out = tmp_path / f"out.{suffix}"
    assert "Ray" not in run_embedpool(
        "predict", everything.run, everything.folder / "test.csv", "--out", out, "--method", "nb"
    )
    read = {
        "csv": lambda: pd.read_csv(out, dtype={"key": str}),
        "jsonl": lambda: pd.read_json(out, lines=True, dtype=False),
        "parquet": lambda: pd.read_parquet(out),
    }
    written, given = read[suffix](), pd.read_csv(everything.folder / "test.csv", dtype=str)
    scored = pd.read_parquet(everything.run / "predictions/nb.parquet")
    assert list(written.columns) == [*given.columns, *scored.columns[3:]]
    assert written[given.columns].to_numpy().tolist() == given.to_numpy().tolist()
    assert written["predicted"].tolist() == scored["predicted"].tolist()
    np.testing.assert_allclose(probabilities(written), probabilities(scored), atol=1e-5)


def test_csv_cells_do_not_run_as_formulas(everything, tmp_path):
    texts = ["=1+1", " @SUM(A1)", "-2+3", "-2.5", "a=b", ""]
    write_csv(tmp_path / "new.csv", text=texts, **{"=head": texts, "predicted": ["mine"] * 6})
    run_embedpool("predict", everything.run, tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--method", "tfidf")
    with open(tmp_path / "out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[:4] == ["text", "'=head", "predicted (input)", "predicted"]
    assert [row[0] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2+3", "-2.5", "a=b", ""]


def test_a_large_input_goes_through_ray(everything, tmp_path):
    texts = generate_tickets(500)[0] * 340
    with open(tmp_path / "many.jsonl", "w") as file:  # one column changes its type, and another comes late
        file.writelines(
            json.dumps({"n": n if n < 99_000 else f"{n}", "text": text} | ({"late": 1} if n == 150_000 else {})) + "\n"
            for n, text in enumerate(texts)
        )
    assert "over Ray" in run_embedpool(
        "predict", everything.run, tmp_path / "many.jsonl", "--out", tmp_path / "out.parquet", "--method", "tfidf"
    )
    written = pq.read_table(tmp_path / "out.parquet")
    assert np.array_equal(written["n"].cast(pa.int64()), np.arange(len(texts)))
    assert written["late"].drop_null().to_pylist() == [1]
    assert written["predicted"].to_pylist() == load(everything.run, "tfidf").predict(texts[:500]).tolist() * 340


def test_explanations_add_up_and_name_the_topic(everything, tmp_path):
    (tmp_path / "new.txt").write_text("It was the invoice again\n")
    run_embedpool(
        "predict",
        everything.run,
        tmp_path / "new.txt",
        "--out",
        tmp_path / "out.jsonl",
        "--method",
        "tfidf",
        "--explain",
    )
    assert json.loads((tmp_path / "out.jsonl").read_text())["explanation"].startswith("invoice (+")
    for method in ("nb", "fasttext-mean", "elmo-idf"):
        classifier, texts = load(everything.run, method), ["It was the invoice again"] * 3
        base = Linear.from_bytes((everything.run / f"models/{method}.npz").read_bytes()).baseline_scores
        odds = np.exp(
            base + [sum(value for _, value in terms) for terms in classifier.explain(texts, classifier.classes_)]
        )
        np.testing.assert_allclose(odds / odds.sum(), classifier.predict_proba(texts)[0], atol=1e-3)


def test_an_existing_file_is_kept(everything, tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    assert "--overwrite" in run_embedpool(
        "predict", everything.run, everything.folder / "test.csv", "--out", tmp_path / "out.csv", status=2
    )
    assert (tmp_path / "out.csv").read_text() == "mine"


def test_a_moved_run_and_a_moved_or_changed_model(everything, copy_of_run, tmp_path):
    expected = load(everything.run, "fasttext-idf").predict_proba(["late parcel"])
    moved = (everything.folder / "vectors.bin").rename(tmp_path / "moved.bin")
    try:
        with pytest.raises(InputError, match=r"vectors\.bin, which is missing"):
            load(copy_of_run, "fasttext-idf")
        assert np.array_equal(
            load(copy_of_run, "fasttext-idf", fasttext=moved).predict_proba(["late parcel"]), expected
        )
        (tmp_path / "other.bin").write_bytes(moved.read_bytes()[:-4] + b"\1\2\3\4")
        with pytest.raises(InputError, match="its content differs"):
            load(copy_of_run, "fasttext-idf", fasttext=tmp_path / "other.bin")
    finally:
        moved.rename(everything.folder / "vectors.bin")


def test_damaged_newer_and_missing_runs(copy_of_run, tmp_path):
    (copy_of_run / "models/nb.npz").write_bytes(b"cut")
    (copy_of_run / "models/tfidf.json").write_text('{"format": 99}')
    for run, method, message in [
        (copy_of_run, "nb", "damaged"),
        (copy_of_run, "tfidf", "format 99"),
        (copy_of_run, "x", "It has: "),
        (tmp_path, None, "no results"),
    ]:
        with pytest.raises(InputError, match=message):
            load(run, method)


def test_nothing_in_a_run_needs_pickle(everything):
    kinds = {path.suffix for path in everything.run.rglob("*.*") if path.name != ".lock"}
    assert kinds == {".json", ".csv", ".html", ".log", ".parquet", ".npz", ".npy", ".png", ".svg"}
    for path in everything.run.rglob("*.npz"):
        assert all(array.dtype != object for array in np.load(path, allow_pickle=False).values())


def test_a_small_prediction_obeys_the_options_that_place_actors(everything, tmp_path):
    command = ["predict", everything.run, everything.folder / "test.csv", "--method", "elmo-native"]
    command += ["--out", tmp_path / "out.csv"]
    assert "Leave out --engine local" in run_embedpool(*command, "--engine", "local", "--actors", 2, status=2)
    logical_gpu = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "71"}
    output = run_embedpool(*command, "--gpus-per-actor", 1, env=logical_gpu, status=2)
    assert "A worker was given a GPU, but" in output
