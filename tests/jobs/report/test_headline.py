"""The reported figures do not overstate a method's quality or understate its cost."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from featurizers import load
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv


def test_the_headline_excludes_test_rows_that_copy_training_rows(tmp_path):
    (texts, labels), (new_texts, new_labels) = generate_tickets(300), generate_tickets(100, seed=1)
    write_csv(tmp_path / "train.csv", text=texts, label=labels)
    copies = texts[:100] + [f"Re: {text.upper()}" for text in texts[100:200]]
    write_csv(tmp_path / "new.csv", text=new_texts, label=new_labels)
    write_csv(tmp_path / "mixed.csv", text=copies + new_texts, label=labels[:200] + new_labels)
    for name in ("new", "mixed"):
        options = ["--test", tmp_path / f"{name}.csv", "--methods", "tfidf,nb", "--out", tmp_path / name]
        output = run_embedpool("compare", tmp_path / "train.csv", *options)
    expected, actual = read_results(tmp_path / "new"), read_results(tmp_path / "mixed")
    assert actual["floor"] == expected["floor"]
    for name, method in actual["methods"].items():
        for key in ("accuracy", "macro_f1", "roc_auc", "per_class", "confusion", "automation", "versus_leader"):
            assert method.get(key) == expected["methods"][name].get(key), key
        is_correct = load(tmp_path / "mixed", name).predict(copies + new_texts) == labels[:200] + new_labels
        assert method["all_test_rows"]["accuracy"] == is_correct.mean() > method["accuracy"] == is_correct[200:].mean()
        interval = stats.binomtest(is_correct[200:].sum(), 100).proportion_ci(method="wilson")
        assert method["intervals"]["accuracy"] == pytest.approx(interval, abs=1e-3)
        assert pd.read_csv(tmp_path / "mixed/results.csv", index_col=0)["accuracy"][name] == method["accuracy"]
    recommended = actual["methods"][actual["recommendation"]["method"]]
    for summary in (output, (tmp_path / "mixed/report.html").read_text()):
        assert f"labels {recommended['accuracy']:.1%} of 100 test texts" in summary
        assert f"all 300 test texts, its accuracy is {recommended['all_test_rows']['accuracy']:.1%}" in summary


@pytest.mark.parametrize("new_row_count", [0, 3])
def test_a_test_set_of_nearly_only_copies_is_refused(tmp_path, new_row_count):
    texts, labels = generate_tickets(100 + new_row_count)
    train = write_csv(tmp_path / "train.csv", text=texts[:100], label=labels[:100])
    test = write_csv(tmp_path / "test.csv", text=texts, label=labels)
    output = run_embedpool("compare", train, "--test", test, "--methods", "tfidf", "--out", tmp_path / "run", status=2)
    assert f"100 of the {len(texts)} test rows are duplicates" in output


def test_a_precision_that_the_test_rows_contradict_is_not_suggested(tmp_path):
    (texts, labels), (test_texts, test_labels) = generate_tickets(1_000), generate_tickets(400, seed=1)
    train = write_csv(tmp_path / "train.csv", text=texts, label=labels)
    test = write_csv(tmp_path / "test.csv", text=test_texts, label=["billing"] * 250 + test_labels[250:])
    output = run_embedpool("compare", train, "--test", test, "--methods", "tfidf", "--out", run := tmp_path / "run")
    page = (run / "report.html").read_text()
    for summary in (output, page):
        assert "--min-precision 0." not in summary
        assert "The test rows contradict" in summary
    assert "contradicted by the test rows" in page
    for target in (0.9, 0.9999):  # the second has no threshold, so the message names the highest target that has one
        output = run_embedpool("predict", run, test, "--min-precision", target, "--out", tmp_path / f"{target}.csv")
        assert "test rows contradict" in output


def test_vectors_of_unknown_cost_are_not_called_cheaper(tmp_path):
    texts, labels = generate_tickets(600)
    noise = np.random.default_rng(0).normal(size=(600, 2))
    vectors = (noise + 1.2 * (np.array(labels) == "billing")[:, None]).tolist()
    pd.DataFrame({"text": texts, "label": labels, "own": vectors}).to_parquet(data := tmp_path / "data.parquet")
    options = ["--vectors", "own", "--methods", "tfidf,stack", "--tolerance", 30, "--out", run := tmp_path / "run"]
    output = run_embedpool("compare", data, *options)
    results = read_results(run)
    assert (results["recommendation"]["method"], results["recommendation"]["reason"]) == ("stack", "best")
    assert set(results["methods"]["stack"]["members"]) == {"tfidf", "own"}
    assert [name for name, method in results["methods"].items() if method["cost"]["work"] is not None] == ["tfidf"]
    assert "Its cost is unknown" in output
    assert "<td>unknown" in (run / "report.html").read_text()
