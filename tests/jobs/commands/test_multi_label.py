"""Several labels for a text, through every command, against scikit-learn."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from featurizers import load, read_features
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import TOPICS, generate_tagged_tickets, write_csv

CLASSES = sorted(TOPICS)
binarize = MultiLabelBinarizer(classes=CLASSES).fit([]).transform


def write_tags(path, texts, labels):
    return write_csv(path, text=texts, label=[";".join(each) or "[]" for each in labels])


@pytest.fixture(scope="module")
def tagged(tmp_path_factory, fasttext_model):
    directory, train, test = (
        tmp_path_factory.mktemp("tags"),
        generate_tagged_tickets(600),
        generate_tagged_tickets(300, 1),
    )
    command = ["compare", write_tags(directory / "a.csv", *train), "--test", write_tags(directory / "b.csv", *test)]
    options = ["--methods", "tfidf,chars,fasttext-mean,stack", "--fasttext", fasttext_model]
    output = run_embedpool(*command, *options, "--out", directory / "run")
    return SimpleNamespace(run=directory / "run", train=train, test=test, command=command, output=output)


def test_the_scores_are_those_of_scikit_learn(tagged):
    results, expected = read_results(tagged.run), binarize(tagged.test[1])
    assert set(results["methods"]) == {"tfidf", "chars", "fasttext-mean", "stack"}
    for name, actual in results["methods"].items():
        classifier = pickle.loads(pickle.dumps(load(tagged.run, name)))
        predicted, probabilities = (
            binarize(classifier.predict(tagged.test[0])),
            classifier.predict_proba(tagged.test[0]),
        )
        oracle = {
            "macro_f1": metrics.f1_score(expected, predicted, average="macro"),
            "micro_f1": metrics.f1_score(expected, predicted, average="micro"),
            "exact_match": metrics.accuracy_score(expected, predicted),
            "roc_auc": metrics.roc_auc_score(expected, probabilities),
            "log_loss": sum(map(metrics.log_loss, expected.T, probabilities.T)),
        }
        assert {key: actual[key] for key in oracle} == pytest.approx(oracle, abs=1e-4)
        assert all(actual["intervals"][key][0] < value < actual["intervals"][key][1] for key, value in oracle.items())
        matrices = metrics.multilabel_confusion_matrix(expected, predicted)
        assert [actual["per_class"][x] for x in ("wrong", "missed")] == matrices[:, [0, 1], [1, 0]].T.tolist()
    assert results["methods"]["stack"]["macro_f1"] > 0.9
    page = (tagged.run / "report.html").read_text()
    assert "Which labels are missed" in page
    assert "What is mistaken for what" not in page


@pytest.mark.parametrize("options", [[], ["--task-memory", "1e-6"]], ids=["in memory", "in shards"])
def test_the_plain_recipe_equals_one_against_the_rest(tagged, tmp_path, options):
    output = run_embedpool(*tagged.command, "--methods", "tfidf", "--recipe", "plain", *options, "--out", tmp_path)
    assert ("in shards" in output) == bool(options)
    train, test = (read_features(tmp_path, "tfidf", split)[1] for split in ("train", "test"))
    oracle = OneVsRestClassifier(LogisticRegression()).fit(train, binarize(tagged.train[1]))
    np.testing.assert_allclose(load(tmp_path).predict_proba(tagged.test[0]), oracle.predict_proba(test), atol=5e-3)


def test_the_minimum_precision_accepts_labels(tagged, tmp_path):
    texts, labels = generate_tagged_tickets(1500, 2)
    command = [
        tagged.run,
        write_tags(tmp_path / "new.csv", texts, labels),
        "--min-precision",
        0.97,
        "--method",
        "tfidf",
    ]
    for suffix in ("parquet", "csv"):
        run_embedpool("predict", *command, "--explain", "--out", tmp_path / f"out.{suffix}")
    lists, cells = pd.read_parquet(tmp_path / "out.parquet"), pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert all(list(cells[name]) == list(lists[name].str.join(";")) for name in ("predicted", "accepted"))
    predicted, accepted = binarize(lists.predicted), binarize(lists.accepted)
    assert 0.5 * predicted.sum() < accepted.sum() < predicted.sum()
    assert (precision := metrics.precision_score(binarize(labels), accepted, average="micro")) >= 0.97
    assert ((lists.reason == "low_confidence") <= (accepted < predicted).any(axis=1)).all()
    assert all(f"{x}: " in row.explanation for row in lists.itertuples() for x in row.predicted)
    frame = load(tagged.run, "tfidf").predict_frame(pd.DataFrame({"text": texts}), min_precision=0.97)
    assert np.array_equal(binarize(frame.accepted), accepted)

    run_embedpool("evaluate", *command, "--json", tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["micro_f1"] == pytest.approx(metrics.f1_score(binarize(labels), predicted, average="micro"), abs=2e-3)
    assert scores["precision_check"]["overall"]["precision"] == pytest.approx(precision, abs=2e-3)


def test_missing_and_wrong_labels_are_suspects_that_go_back_through_add(tmp_path):
    texts, labels = generate_tagged_tickets(500)
    noisy = [sorted(set(each) ^ {"billing"}) for each in labels[:25]] + labels[25:]
    command = ["compare", write_tags(tmp_path / "a.csv", texts, noisy), "--methods", "tfidf", "--out", tmp_path / "run"]
    run_embedpool(*command)
    suspects = pd.read_csv(tmp_path / "run/suspect-labels.csv").query("row < 25")
    is_repaired = [set(x.suggested.split(";")) - {"[]"} == set(labels[x.row]) for x in suspects.itertuples()]
    assert sum(is_repaired) >= 18
    suspects.assign(label=suspects.suggested).to_csv(tmp_path / "fixed.csv")
    pool, pool_labels = generate_tagged_tickets(200, 3)
    run_embedpool(
        "suggest",
        tmp_path / "run",
        write_csv(tmp_path / "b.csv", text=pool),
        "--count",
        30,
        "--out",
        tmp_path / "c.csv",
    )
    suggested = pd.read_csv(tmp_path / "c.csv")
    suggested["label"] = [", ".join(pool_labels[pool.index(text)]) or "[]" for text in suggested.text]
    suggested.to_csv(tmp_path / "c.csv", index=False)
    run_embedpool(*command, "--add", tmp_path / "fixed.csv", "--add", tmp_path / "c.csv")
    results = read_results(tmp_path / "run")
    assert (results["update"]["added"], results["update"]["relabelled"]) == (30, len(suspects))
    assert results["data"]["classes"] == CLASSES
    run_embedpool("export", tmp_path / "run", "--out", tmp_path / "export")
    assert load(tmp_path / "export").predict(["invoice refund parcel courier the a"]).tolist() == [
        ["billing", "delivery"]
    ]
