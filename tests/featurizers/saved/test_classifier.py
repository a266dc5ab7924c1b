import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from datasets import Dataset
from sklearn.metrics import get_scorer

from featurizers import InputError, load
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

TEXTS = ["my invoice is wrong", "the parcel is late"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, fasttext_model):
    directory, (texts, labels) = tmp_path_factory.mktemp("classifier"), generate_tickets(100)
    (other := directory / "other.vec").write_text("2 2\ninvoice 1 0\nparcel 0 1\n")
    models = ["--fasttext", f"a={shutil.copy(fasttext_model, directory / 'a.bin')}", "--fasttext", f"b={other}"]
    data = write_csv(directory / "data.csv", text=texts, label=labels)
    run_embedpool("compare", data, "--methods", "tfidf,fasttext-mean", *models, "--out", directory / "run")
    return directory / "run"


@pytest.mark.parametrize("method", ["tfidf", "a-mean"])
def test_a_pickle_needs_no_run_directory_and_contains_no_pretrained_weights(run, tmp_path, fasttext_model, method):
    classifier = load(shutil.copytree(run, tmp_path / "copy"), method)
    expected, pickled = classifier.predict_proba(TEXTS), pickle.dumps(classifier)
    shutil.rmtree(tmp_path / "copy")
    assert np.array_equal(pickle.loads(pickled).predict_proba(TEXTS), expected)
    assert method == "tfidf" or len(pickled) < fasttext_model.stat().st_size / 10


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["billing"], "one label for each"), ("ab", "one label for each"), (["billing", "other"], "'other' is no class")],
)
def test_explain_with_bad_labels(run, labels, message):
    with pytest.raises(InputError, match=message):
        load(run, "tfidf").explain(TEXTS, labels)


def test_moved_models_are_found_by_name_or_by_content(run, tmp_path):
    expected = load(run, "b-mean").predict_proba(TEXTS)
    a, b = shutil.copy(run.parent / "a.bin", tmp_path), (run.parent / "other.vec").rename(tmp_path / "moved.vec")
    try:
        for paths in (b, f"b={b}", [a, b]):
            assert np.array_equal(load(run, "b-mean", fasttext=paths).predict_proba(TEXTS), expected)
        with pytest.raises(TypeError, match="fastext"):
            load(run, fastext=b)
    finally:
        b.rename(run.parent / "other.vec")


def test_a_classifier_joins_and_truncates_as_its_run_did(tmp_path):
    bodies, labels = generate_tickets(100)
    columns = {"id": list(range(100)), "body": bodies, "subject": [None, "parcel", "invoice", "card"] * 25}
    data = write_csv(tmp_path / "data.csv", **columns, label=labels)
    options = ["--text-column", "subject", "--text-column", "id", "--text-column", "body", "--truncate", 40]
    run_embedpool("compare", data, *options, "--methods", "tfidf", "--no-refit", "--out", tmp_path / "run")
    run_embedpool("export", tmp_path / "run", "--out", tmp_path / "export")
    expected = pd.read_parquet(tmp_path / "run/predictions/tfidf.parquet")
    texts = [f"{subject or ''} {key} {body}".strip() for key, body, subject in zip(*columns.values(), strict=True)]
    tables = pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns), Dataset.from_dict(columns)
    records = [{key: value for key, value in row.items() if value is not None} for row in tables[2].to_pylist()]
    mixed_types, indexed = columns | {"id": ["0", *range(1, 100)]}, tables[0].set_index("id")
    for classifier in (load(tmp_path / "run"), load(tmp_path / "export")):
        for data in (texts, columns, records, mixed_types, indexed, pa.table(columns).to_reader(), *tables):
            probabilities = classifier.predict_proba(data)[expected["row"]]
            np.testing.assert_allclose(probabilities, expected.filter(like="probability_"), atol=1e-6)
    long_text = "late parcel " * 100_000
    for data in (
        [long_text],
        pl.Series([long_text], dtype=pl.Categorical),
        [{"subject": long_text, "id": 1, "body": ""}],
    ):
        assert np.array_equal(classifier.predict_proba(data), classifier.predict_proba([long_text[:40]]))
    with pytest.raises(InputError, match="'subject', 'id', 'body'"):
        classifier.predict(pd.DataFrame({"body": bodies}))


@pytest.mark.parametrize("method", ["tfidf", "nb", "stack"])
def test_a_text_without_a_known_term_is_not_accepted(imbalanced_run, tmp_path, method):
    texts, expected = (
        ["It was the invoice and the refund for my card.", "посылка опоздала", "zzzz qqqq"],
        [True, False, False],
    )
    assert load(imbalanced_run, method).accept(texts, 0.7).accepted.tolist() == expected
    options = ["--method", method, "--min-precision", 0.7, "--out", tmp_path / "out.csv"]
    run_embedpool("predict", imbalanced_run, write_csv(tmp_path / "new.csv", text=texts), *options)
    assert pd.read_csv(tmp_path / "out.csv")["accepted"].tolist() == expected


@pytest.fixture(scope="module")
def imbalanced_run(tmp_path_factory):
    """The intercept alone gives the majority class a confidence that is above the threshold."""
    directory, (texts, labels) = tmp_path_factory.mktemp("imbalanced"), generate_tickets(300, shares=(0.85, 0.15))
    data = write_csv(directory / "data.csv", text=texts, label=labels)
    run_embedpool("compare", data, "--methods", "tfidf,nb,stack", "--out", directory / "run")
    return directory / "run"


@pytest.mark.parametrize("classes", [("billing", "Other"), ("level 2", "level 10", "billing")])
def test_scikit_learn_scorers_accept_a_classifier(tmp_path, classes):
    """A run sorts these classes differently from scikit-learn."""
    texts, labels = generate_tickets(200, classes)
    data = write_csv(tmp_path / "data.csv", text=texts, label=labels)
    run_embedpool("compare", data, "--methods", "tfidf", "--no-refit", "--out", tmp_path / "run")
    rows, results = pd.read_parquet(tmp_path / "run/predictions/tfidf.parquet"), read_results(tmp_path / "run")
    classifier, texts, expected = (
        load(tmp_path / "run"),
        [texts[row] for row in rows["row"]],
        results["methods"]["tfidf"],
    )
    names = "f1_macro", "neg_log_loss", "roc_auc" if len(classes) == 2 else "roc_auc_ovr"
    actual = [get_scorer(name)(classifier, texts, rows["label"]) for name in names]
    assert actual == pytest.approx([expected["macro_f1"], -expected["log_loss"], expected["roc_auc"]], abs=1e-5)


def test_load_and_predict_do_not_import_scikit_learn(imbalanced_run):
    code = "import sys, featurizers; featurizers.load(sys.argv[1]).predict(['a']); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, imbalanced_run], check=True)


def test_accept_takes_an_iterator(imbalanced_run):
    classifier = load(imbalanced_run)
    assert np.array_equal(classifier.accept(iter(TEXTS), 0.7).accepted, classifier.accept(TEXTS, 0.7).accepted)
