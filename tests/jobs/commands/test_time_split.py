import numpy as np
import pandas as pd
import pytest

from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

OPTIONS = "--methods", "tfidf,nb,stack", "--engine", "local"


@pytest.fixture
def dated_file(tmp_path):
    """Only a word that changes every 20 days tells the class, so that a random split is far too optimistic."""
    texts, labels = generate_tickets(300)[0], np.random.default_rng(1).choice(["a", "b"], 300)
    texts = [f"{text} {label}{day // 20}x" for day, (text, label) in enumerate(zip(texts, labels, strict=True))]
    return write_csv(tmp_path / "data.csv", date=pd.date_range("2024-01-01", periods=300), text=texts, label=labels)


def test_the_report_has_the_periods_and_the_estimate_for_a_random_split(dated_file, tmp_path):
    arguments = "compare", dated_file, *OPTIONS, "--no-texts", "--out", (run := tmp_path / "run")
    assert "Split by time on 'date': the test rows are the latest, 2024-08-28 to 2024-10-26" in run_embedpool(
        *arguments
    )
    results = read_results(run)
    time, rows = results["time"], pd.read_parquet(run / f"predictions/{results['recommendation']['method']}.parquet")
    assert results["data"]["split_strategy"] == "time"
    assert [period["rows"] for period in time["periods"]] == [24] * 5 + [30] * 2
    assert set(time["periods"][-1]) == {"split", "dates", "rows", "scores", "accuracy_interval"}
    is_correct = rows["label"] == rows["predicted"]
    assert time["periods"][-1]["scores"]["accuracy"] == pytest.approx(is_correct[rows["row"] >= 270].mean())
    assert time["random_split"]["accuracy"] > is_correct.mean() + 0.15
    page = (run / "report.html").read_text()
    assert "2024-09-27 to 2024-10-26" in page
    assert "points above the test score" in page

    run_embedpool(*arguments)  # the features are deleted, so the estimate must come from run.json
    assert read_results(run)["time"] == time


def test_a_run_that_was_split_at_random_keeps_its_split(dated_file, tmp_path):
    arguments = "compare", dated_file, *OPTIONS, "--out", (run := tmp_path / "run")
    run_embedpool(*arguments, "--split-by", "random")
    expected = read_results(run)["data"]["fingerprint"]
    assert "--split-by time --overwrite" in run_embedpool(*arguments)
    assert read_results(run)["data"]["fingerprint"] == expected
    run_embedpool(*arguments, "--split-by", "time", "--overwrite")
    assert read_results(run)["data"]["split_strategy"] == "time"


def test_classes_that_the_early_folds_lack_are_trained(tmp_path):
    texts, labels = generate_tickets(200)
    labels[:100], labels[-5:] = ["billing"] * 100, ["account"] * 5
    data = write_csv(tmp_path / "data.csv", date=pd.date_range("2024-01-01", periods=200), text=texts, label=labels)
    run_embedpool("compare", data, *OPTIONS, "--split-by", "time", "--out", tmp_path / "run")
    assert read_results(tmp_path / "run")["data"]["test_only_labels"] == ["account"]
