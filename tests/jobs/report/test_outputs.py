"""The outputs of small real runs."""

import io
import json
import shutil
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from featurizers import InputError, load
from jobs.report.charts import Axis, convert_to_png
from jobs.report.formatting import format_rate, format_share, load_template
from jobs.report.page import render_page
from jobs.report.results import DataSummary, Results, Settings
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import FILLER, TOPICS, generate_tickets, write_csv
from tests.support.transformers import write_tiny_bert

CLASSES = ("billing", "delivery", "=SUM(1)")


@pytest.fixture(scope="module")
def single_run(tmp_path_factory):
    """One method, on data in which a few clear texts have the wrong label."""
    directory, (texts, labels) = tmp_path_factory.mktemp("lone"), generate_tickets(1_500, CLASSES)
    topics = [[word in TOPICS["billing"].split() for word in text.split() if word not in FILLER] for text in texts]
    injected = [row for row, words in enumerate(topics) if sum(words) >= 5 and np.mean(words) > 0.7][:15]
    labels = [CLASSES[2] if row in injected else label for row, label in enumerate(labels)]
    write_csv(directory / "train.csv", key=[f"k{row}" for row in range(1_500)], text=texts, label=labels)
    texts, labels = generate_tickets(1_000, CLASSES, seed=1)
    write_csv(directory / "test.csv", key=range(1_000), text=texts, label=labels)
    command = [
        "compare",
        directory / "train.csv",
        "--test",
        directory / "test.csv",
        "--id-column",
        "key",
        "--methods",
        "tfidf",
    ]
    output = run_embedpool(*command, "--out", directory / "run")
    return SimpleNamespace(
        run=directory / "run", command=command, injected=injected, output=output, texts=texts, labels=np.array(labels)
    )


def test_a_single_method_is_compared_with_nothing(single_run):
    page = (single_run.run / "report.html").read_text()
    assert "nothing else was compared" in single_run.output
    assert [name for name in ("charts", "grid", "ranking", "automation") if f'id="{name}"' in page] == [
        "ranking",
        "automation",
    ]
    assert "the leader" not in page
    assert "not finished" not in page


def test_the_terminal_puts_the_ranking_metric_side_by_side_and_says_what_the_page_does(single_run):
    method = read_results(single_run.run)["methods"]["tfidf"]
    row = next(line for line in single_run.output.splitlines() if line.startswith("tfidf ")).split()
    assert row[1:3] == [f"{100 * scores['macro_f1']:.1f}" for scores in (method["validation"], method)]
    (half, before), (whole, after) = method["training"]["learning_curve"][-2:]
    for output in (single_run.output, (single_run.run / "report.html").read_text()):
        assert f"from {half:,} to {whole:,} training rows" in output
        assert f"{100 * (after - before):+.1f} points" in output
        assert "only texts like the training ones" in output


def test_injected_errors_are_the_first_suspects_and_no_texts_keeps_the_list(single_run, tmp_path):
    run_embedpool(*single_run.command, "--no-texts", "--out", tmp_path)
    with_texts, without_texts = (pd.read_csv(run / "suspect-labels.csv") for run in (single_run.run, tmp_path))
    assert list(with_texts) == ["row", "id", "text", "label", "suggested", "confidence", "split"]
    assert without_texts.equals(with_texts.drop(columns="text"))
    assert with_texts.text.tolist() == pd.read_csv(single_run.command[1]).text[with_texts.row].tolist()
    injected = [[row, f"k{row}", "'=SUM(1)", "billing"] for row in single_run.injected]
    assert sum(row[:4] in injected for row in without_texts[:20].to_numpy().tolist()) >= 10
    assert len(with_texts) == read_results(tmp_path)["suspect_labels"]
    assert with_texts.text[0] in (single_run.run / "report.html").read_text()
    outputs = [*tmp_path.glob("*.*"), *tmp_path.glob("charts/*.svg"), *tmp_path.glob("models/*.json")]
    assert not [file for file in outputs if b"invoice" in file.read_bytes()]


def test_a_copied_classifier_meets_its_guarantee(single_run, tmp_path):
    required_names = {"results.json", "run.json", "models", "fitted"}
    shutil.copytree(
        single_run.run,
        tmp_path / "run",
        ignore=lambda at, names: set(names) - required_names if at == str(single_run.run) else [],
    )
    write_csv(tmp_path / "new.csv", text=single_run.texts)
    run_embedpool(
        "predict", tmp_path / "run", tmp_path / "new.csv", "--min-precision", 0.9, "--out", tmp_path / "out.csv"
    )
    out, decisions = pd.read_csv(tmp_path / "out.csv"), load(tmp_path / "run").accept(single_run.texts, 0.9)
    assert out["accepted"].tolist() == decisions.accepted.tolist()
    assert out["confidence"].to_numpy() == pytest.approx(decisions.confidence)
    is_correct = decisions.predicted == single_run.labels
    assert is_correct[decisions.accepted].mean() > max(0.9, is_correct.mean())
    guarantees = read_results(single_run.run)["methods"]["tfidf"]["automation"]["promises"]
    reported = next(each["share"] for each in guarantees if each["min_precision"] == 0.9)
    assert 0.3 < reported == pytest.approx(decisions.accepted.mean(), abs=0.002)


def test_a_precision_without_a_threshold_gets_a_notice(single_run, tmp_path):
    write_csv(tmp_path / "new.csv", text=single_run.texts[:50])
    output = run_embedpool(
        "predict", single_run.run, tmp_path / "new.csv", "--min-precision", 0.999, "--out", tmp_path / "out.csv"
    )
    assert "No threshold can guarantee" in output
    assert not pd.read_csv(tmp_path / "out.csv")["accepted"].any()
    with pytest.warns(UserWarning, match="No threshold can guarantee"):
        assert not load(single_run.run).accept(single_run.texts, 0.999).accepted.any()


def test_metadata_without_thresholds_gets_a_message(single_run, tmp_path):
    metadata_file = shutil.copytree(single_run.run, tmp_path / "run") / "models/tfidf.json"
    metadata_file.write_text(
        json.dumps({key: x for key, x in json.loads(metadata_file.read_text()).items() if key != "acceptance"})
    )
    manifest = json.loads((path := tmp_path / "run/run.json").read_text())
    path.write_text(json.dumps({key: x for key, x in manifest.items() if not key.startswith("checksum")}))
    with pytest.raises(InputError, match="An earlier embedpool"):
        load(tmp_path / "run").accept(["late parcel"], 0.9)


def test_an_empty_text_is_never_accepted_and_the_rare_class_is_named(tmp_path):
    texts, labels = generate_tickets(3_000, shares=(0.96, 0.04))
    write_csv(tmp_path / "data.csv", text=texts, label=labels)
    output = run_embedpool("compare", tmp_path / "data.csv", "--methods", "tfidf", "--out", tmp_path / "run")
    assert "of the “delivery” test texts were accepted under a wrong label" in output
    decisions = load(tmp_path / "run").accept(
        ["", " \n", None, "...", "zzz", "It was the invoice and the refund."], 0.8
    )
    assert np.ptp(decisions.confidence[[0, 1, 2, 4]]) < 1e-6
    assert decisions.accepted.tolist() == [False] * 5 + [True]


def test_repeating_every_row_leaves_a_runs_intervals_as_wide(tmp_path):
    for split, seed in (("train", 0), ("test", 1)):
        texts, labels = generate_tickets(200, seed=seed)
        write_csv(tmp_path / f"{split}1.csv", text=texts, label=labels)
        write_csv(tmp_path / f"{split}12.csv", text=texts * 12, label=labels * 12)
    for copies in (1, 12):
        data = [tmp_path / "train1.csv", "--test", tmp_path / f"test{copies}.csv"]
        run_embedpool("compare", *data, "--methods", "tfidf", "--out", tmp_path / str(copies))
    once, repeated = (read_results(tmp_path / name)["methods"]["tfidf"]["intervals"] for name in ("1", "12"))
    for name, bounds in once.items():
        assert np.ptp(repeated[name]) == pytest.approx(np.ptp(bounds), rel=0.06), name


def test_every_output_names_the_real_model_as_text(tmp_path):
    texts, labels = generate_tickets(150)
    write_csv(tmp_path / "data.csv", text=texts, label=labels)
    write_tiny_bert(model := tmp_path / "=<b>&net")
    options = ["--methods", "tfidf,transformer", "--transformer", f"mine={model}", "--out", tmp_path / "run"]
    assert "mine (=<b>&net)" in run_embedpool("compare", tmp_path / "data.csv", *options)
    page = (tmp_path / "run/report.html").read_text()
    assert "mine (=&lt;b&gt;&amp;net)" in page
    assert "<b>&net" not in page
    for chart in ("accuracy", "cost"):
        assert "mine (=<b>&net)" in ElementTree.parse(tmp_path / f"run/charts/{chart}.svg").getroot().itertext()
    table = pd.read_csv(tmp_path / "run/results.csv", index_col="method")
    assert table["model"]["mine"] == "'=<b>&net"
    assert table["predict_bytes"]["mine"] > (model / "model.safetensors").stat().st_size


def test_a_png_has_its_words_without_the_systems_fonts():
    def count_dark_pixels(title):
        svg = load_template("scores.svg").render(title=title, x=Axis.create_linear("", [0, 1], 100), rows=[])
        assert svg.isascii()
        return (np.asarray(Image.open(io.BytesIO(convert_to_png(svg))).convert("L")) < 80).sum()

    assert count_dark_pixels("Accuracy") > count_dark_pixels("") + 300


def test_an_axis_spans_its_values_with_a_few_ticks():
    random = np.random.default_rng(0)
    for values in [
        [0.0],
        [1.0],
        [0, 1],
        *(random.random() + random.random(2) * 10.0 ** -random.integers(5) for _ in range(200)),
    ]:
        values = np.clip(values, 0, 1).tolist()
        axis = Axis.create_linear("", values, 100)
        assert 3 <= len(axis.ticks) <= 7
        assert 0 <= min(axis.ticks) < max(axis.ticks) <= 1
        assert all(0 <= axis.compute_coordinate(value, 0, 400) <= 400 for value in values)


def test_numbers_are_not_rounded_into_something_else():
    assert [format_share(value) for value in (0, 0.0001, 0.5, 0.9999, 1)] == ["0%", "0.1%", "50%", "99.9%", "100%"]
    assert [format_rate(value) for value in (0.0123, 1_234_567)] == ["0.012", "1,200,000"]


def test_random_labels_get_no_guarantee_and_no_suspects(tmp_path):
    write_csv(tmp_path / "data.csv", text=generate_tickets(600)[0], label=generate_tickets(600, seed=1)[1])
    output = run_embedpool("compare", tmp_path / "data.csv", "--methods", "tfidf", "--out", tmp_path / "run")
    assert read_results(tmp_path / "run")["recommendation"]["reason"] == "no-signal"
    assert "--min-precision" not in output + (tmp_path / "run/report.html").read_text()
    assert pd.read_csv(tmp_path / "run/suspect-labels.csv").empty


def test_a_page_written_before_any_method_has_finished_says_so():
    data = DataSummary(
        "data.csv",
        {"text": ["text"], "label": "label", "other_labels": []},
        {"train": 8, "test": 2},
        0,
        [0, 1],
        [],
        1,
        0,
        [],
        "",
        "random",
        None,
    )
    page = render_page(
        Results(None, "macro_f1", {}, {}, [], data, Settings("tuned", 1, 0, True), "", {}), "run", {}, None
    )
    assert "This run has not finished" in page
    assert "No method has finished" in page
