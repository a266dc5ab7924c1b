"""No saved classifier holds a term that occurs in only one text."""

import pickle
import re
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from featurizers import FastText, InputError, Tfidf, load
from featurizers.saved.classifier import read_methods
from featurizers.saved.layout import RunFiles
from featurizers.storage.location import Location
from jobs.store.verification import check_single_text_terms
from tests.support.commands import run_embedpool
from tests.support.corpora import generate_tickets
from tests.support.transformers import write_tiny_bert

SECRETS = "4929173650284417 zebulonquixote iNvOiCe"
"""The last differs from a common word only in case."""
SECRET_PATTERN = re.compile(rb"49291|36502|84417|zebul|quixo|iNvOiCe")
METHODS = {
    "tuned": "tfidf nb chars fasttext-mean fasttext-sif fasttext-concat elmo-idf transformer own stack".split(),  # noqa: SIM905
    "plain": ["tfidf", "chars", "fasttext-idf"],
}


def make_rows():
    """One text holds the secrets. It has enough copies and near-copies to reach every minimum count."""
    texts, labels = generate_tickets(80)
    secret = f"{SECRETS} {texts[0]} {SECRETS}"
    return texts[1:] + [secret] * 6 + [f"Re: {secret}"] * 6, labels[1:] + labels[:1] * 12


def read_decoded(path):
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pydict()).encode()
    if path.suffix == ".npz":
        with ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    # The digits of a score can match by chance.
    return re.sub(rb"\d\.\d+|\b[0-9a-f]{32,}", b"", path.read_bytes()) if path.suffix == ".json" else path.read_bytes()


def find_leaks(*directories):
    files = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if SECRET_PATTERN.search(read_decoded(path))]


@pytest.mark.parametrize("recipe", METHODS)
def test_no_saved_classifier_holds_a_term_of_one_text(tmp_path, recipe):
    (texts, labels), (test_texts, test_labels) = make_rows(), generate_tickets(20, seed=1)
    for name, rows in (("train", (texts, labels)), ("test", (test_texts, test_labels))):
        vectors = np.random.default_rng(0).random((len(rows[0]), 2)).tolist()
        pd.DataFrame({"text": rows[0], "label": rows[1], "own": vectors}).to_parquet(tmp_path / f"{name}.parquet")
    options = ["--test", tmp_path / "test.parquet", "--recipe", recipe, "--methods", ",".join(METHODS[recipe])]
    options += ["--fasttext", "train"]
    if recipe == "tuned":
        options += ["--elmo", "untrained:tiny", "--transformer", write_tiny_bert(tmp_path / "bert"), "--vectors", "own"]
    run_embedpool("compare", tmp_path / "train.parquet", *options, "--out", run := tmp_path / "run")
    assert find_leaks(run / "corpus")
    assert find_leaks(run / "fitted", run / "models") == []
    for method in METHODS[recipe]:
        run_embedpool("export", run, "--method", method, "--out", export := tmp_path / "exports" / method)
        assert find_leaks(export) == []
    for method in ("chars", METHODS[recipe][2], METHODS[recipe][4 if recipe == "tuned" else 0]):
        assert not re.search(rb"4929173650|zebul|quixo|iNvOiCe", pickle.dumps(load(run, method)))


@pytest.mark.parametrize("featurizer", [Tfidf(), Tfidf("plain"), FastText("train", "idf")], ids=repr)
def test_no_pickled_featurizer_holds_a_term_of_one_text(featurizer):
    pickled = pickle.dumps(featurizer.fit(make_rows()[0][:-6]))
    assert b"refund" in pickled
    assert not SECRET_PATTERN.search(pickled)


def test_texts_that_share_no_word_are_still_classified_by_their_characters(tmp_path, fasttext_model):
    names = [f"{a}{b}{suffix}" for a in "bdfgkl" for b in "aeiou" for suffix in ("nsson", "retti")]
    pd.DataFrame({"text": names, "label": ["sv", "it"] * 30}).to_parquet(data := tmp_path / "data.parquet")
    options = ["--methods", "tfidf,chars,fasttext-idf", "--fasttext", fasttext_model, "--out", tmp_path / "run"]
    output = run_embedpool("compare", data, *options, status=1)
    assert re.findall(r"Failed: (.*)", output) == [
        "tfidf: tfidf has no features: no term occurs in two or more different training texts."
    ]
    classifier = load(tmp_path / "run", "chars")
    assert classifier.predict(["mansson", "moretti"]).tolist() == ["sv", "it"]
    assert classifier.explain(["moretti"])[0][0][0] == "moretti"


def test_the_plain_recipe_counts_copies_as_scikit_learn_does(tmp_path):
    texts, labels = generate_tickets(100)
    texts, labels = texts + texts[:30], labels + labels[:30]
    pd.DataFrame({"text": texts, "label": labels}).to_parquet(data := tmp_path / "data.parquet")
    run_embedpool("featurize", data, "--recipe", "plain", "--methods", "tfidf", "--out", tmp_path / "run")
    vectorizer = CountVectorizer(ngram_range=(1, 2), min_df=5, stop_words="english", binary=True)
    expected = vectorizer.fit_transform(texts).sum(axis=0).A1
    vocabulary = pq.read_table(tmp_path / "run/fitted/tfidf.parquet")
    assert vocabulary["term"].to_pylist() == vectorizer.get_feature_names_out().tolist()
    assert vocabulary["texts"].to_pylist() == expected.tolist()


def test_single_text_terms_of_an_earlier_release_are_detected(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "store/format-2.zip", tmp_path)
    run = RunFiles(Location.from_path(tmp_path / "run"))

    def check_method(name):
        return check_single_text_terms(run, read_methods(run, name, {}))

    with pytest.raises(InputError, match=r"nb\.parquet.*only one training text"):
        check_method("nb")
    assert check_method("elmo-native") == []
    vocabulary = pq.read_table(path := tmp_path / "run/fitted/tfidf.parquet")
    pq.write_table(vocabulary.filter(vocabulary["texts"].to_numpy() > 1), path)
    assert "copies of one training text" in check_method("tfidf")[0]
    options = ["--fasttext", tmp_path / "words.vec", "--transformer", tmp_path / "encoder", "--precision", "float32"]
    options += ["--methods", "fasttext-idf,transformer", "--engine", "local"]
    run_embedpool("compare", tmp_path / "data.csv", *options, "--out", tmp_path / "run")
    assert check_method("nb") == check_method("tfidf") == []


@pytest.mark.parametrize("archive", ["format-1.zip", "format-2.zip"])
def test_an_earlier_run_is_exported_only_after_a_refit(tmp_path, archive):
    shutil.unpack_archive(Path(__file__).parents[1] / "store" / archive, tmp_path)
    export = ["export", tmp_path / "run", "--method", "nb", "--out", tmp_path / "new"]
    assert "only one training text" in run_embedpool(*export, status=2)
    options = ["--fasttext", tmp_path / "words.vec", "--transformer", tmp_path / "encoder", "--precision", "float32"]
    options += ["--methods", "fasttext-sif,transformer", "--engine", "local"]
    run_embedpool("compare", tmp_path / "data.csv", *options, "--out", tmp_path / "run")
    assert "earlier embedpool" not in run_embedpool(*export)
