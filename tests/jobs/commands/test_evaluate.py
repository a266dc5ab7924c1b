import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from featurizers import load
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

CLASSES = ("account", "billing", "delivery")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluate")
    texts, labels = generate_tickets(600, CLASSES)
    data = write_csv(directory / "old.csv", body=texts, queue=labels)
    run_embedpool("compare", data, "--methods", "tfidf,nb", "--no-refit", "--out", directory / "run")
    return SimpleNamespace(run=directory / "run", texts=texts, labels=labels, data=data)


def run_evaluate(run, data, json_file, *options):
    output = run_embedpool("evaluate", run, data, "--json", json_file, "--overwrite", *options)
    return json.loads(json_file.read_text()), output


def test_the_scores_equal_scikit_learns(trained, tmp_path):
    texts, labels = generate_tickets(300, (*CLASSES, "hardware"), seed=1, shares=(0.3, 0.3, 0.3, 0.1))
    data = write_csv(tmp_path / "new.csv", label=["unused"] * 300, queue=labels, body=texts)
    result, output = run_evaluate(trained.run, data, tmp_path / "out.json", "--method", "nb", "--min-precision", 0.8)
    classifier, labels = load(trained.run, "nb"), np.array(labels)
    predicted, probabilities = classifier.predict(texts).astype(str), classifier.predict_proba(texts)
    is_known = labels != "hardware"
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "log_loss": metrics.log_loss(labels[is_known], probabilities[is_known]),
        "roc_auc": metrics.roc_auc_score(labels[is_known], probabilities[is_known], multi_class="ovr"),
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    per_class = metrics.precision_recall_fscore_support(labels, predicted, average=None, zero_division=0)
    assert np.allclose([result["per_class"][key] for key in ("precision", "recall", "f1", "rows")], per_class)
    interval = stats.binomtest(np.sum(predicted == labels), 300).proportion_ci(method="wilson")
    assert result["intervals"]["accuracy"] == pytest.approx(interval, abs=1e-3)
    assert result["unknown_labels"] == ["hardware"]
    assert f"'hardware' ({np.sum(~is_known)})" in output
    own = read_results(trained.run)["methods"]["nb"]
    assert (result["run"]["accuracy"], result["run"]["intervals"]) == (own["accuracy"], own["intervals"])
    accepted, check = classifier.accept(texts, 0.8).accepted, result["precision_check"]
    assert 0 < check["overall"]["rows"] == accepted.sum()
    assert check["overall"]["precision"] == pytest.approx(np.mean((predicted == labels)[accepted]))
    expected_precisions = metrics.precision_score(labels[accepted], predicted[accepted], labels=CLASSES, average=None)
    assert [each["precision"] for each in check["classes"]] == pytest.approx(expected_precisions)


def test_the_training_file_scores_as_the_runs_test_rows_also_in_an_export(trained, tmp_path):
    run_embedpool("export", trained.run, "--method", "nb", "--out", tmp_path / "export")
    results = read_results(trained.run)
    for directory in (trained.run, tmp_path / "export"):
        result, output = run_evaluate(directory, trained.data, tmp_path / "out.json", "--method", "nb")
        assert (result["training_rows"], result["rows"]) == (
            results["data"]["rows"]["train"],
            results["data"]["rows"]["test"],
        )
        assert result["macro_f1"] == result["run"]["macro_f1"] == results["methods"]["nb"]["macro_f1"]
        assert f"trained on their texts: {result['training_rows']}." in output


@pytest.mark.parametrize(("shift", "expected"), [(0, "held"), (1, "did not hold")])
def test_it_says_whether_the_precision_target_held(trained, tmp_path, shift, expected):
    texts, labels = generate_tickets(300, CLASSES, seed=2)
    data = write_csv(tmp_path / "new.csv", body=texts, queue=labels[:150] + np.roll(labels[150:], shift).tolist())
    result, output = run_evaluate(trained.run, data, tmp_path / "out.json", "--min-precision", 0.8)
    assert f"target of 0.8 {expected}:" in output
    assert result["precision_check"]["overall"]["held"] == (not shift)


def test_spellings_blank_rows_and_several_files_do_not_change_the_scores(trained, tmp_path):
    texts, labels = generate_tickets(90, CLASSES, seed=3)
    expected, _ = run_evaluate(
        trained.run, write_csv(tmp_path / "a.csv", body=texts, queue=labels), tmp_path / "a.json"
    )
    frame = pd.DataFrame({"message": [*texts, "no label", " "], "team": [*map(str.title, labels), None, "sales"]})
    (directory := tmp_path / "parts").mkdir()
    frame[:40].to_parquet(directory / "1.parquet")
    frame[40:].to_json(directory / "2.jsonl", orient="records", lines=True)
    assert "--text-column" in run_embedpool("evaluate", trained.run, directory, status=2)
    options = ["--text-column", "message", "--label-column", "team"]
    actual, output = run_evaluate(trained.run, directory, tmp_path / "b.json", *options)
    assert actual == expected
    for notice in ("1 row without a label", "1 row without a text", "'Billing' is read as the class 'billing'"):
        assert notice in output


def test_two_classes_keep_the_runs_positive_class_and_no_texts_says_that_nothing_is_left_out(tmp_path):
    texts, names = generate_tickets(300)
    labels = [int(name == "billing") for name in names]
    old = write_csv(tmp_path / "old.csv", text=texts[:200], label=labels[:200])
    run_embedpool("compare", old, "--methods", "nb", "--positive-class", 0, "--no-texts", "--out", tmp_path / "run")
    new = write_csv(tmp_path / "new.csv", text=texts[200:], label=[f"{label}.0" for label in labels[200:]])
    result, output = run_evaluate(tmp_path / "run", new, tmp_path / "out.json")
    expected = metrics.recall_score(labels[200:], load(tmp_path / "run").predict(texts[200:]), pos_label=0)
    assert (result["recall"], result["training_rows"]) == (pytest.approx(expected), None)
    assert "cannot be left out" in output
    run_embedpool("export", tmp_path / "run", "--out", tmp_path / "export")
    assert run_evaluate(tmp_path / "export", new, tmp_path / "out.json")[0] == result


def test_unusable_input_is_refused_and_no_file_is_replaced(trained, tmp_path):
    cases = {"both a text and a label": [""] * 20, "match none of": ["sales"] * 20}
    for message, labels in cases.items():
        data = write_csv(tmp_path / "new.csv", body=generate_tickets(20, seed=4)[0], queue=labels)
        assert message in run_embedpool("evaluate", trained.run, data, status=2)
    training_rows = pd.read_parquet(trained.run / "corpus/train")["row"]
    pd.read_csv(trained.data).iloc[training_rows].to_csv(data, index=False)
    assert "was trained on" in run_embedpool("evaluate", trained.run, data, status=2)
    shutil.copy(trained.data, data)
    assert "--overwrite" in run_embedpool("evaluate", trained.run, data, "--json", data, status=2)
    assert data.read_bytes() == trained.data.read_bytes()
