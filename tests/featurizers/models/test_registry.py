"""A model type is one class: nothing else has to know of it."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from featurizers.models.components import CostEstimator, EncoderFactory
from featurizers.models.encoder import Encoder
from featurizers.models.model import Model
from featurizers.models.registry import MODEL_TYPES
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

CHECKOUT = Path(__file__).parents[3]


class LettersEncoder(EncoderFactory, Encoder):
    def open_encoder(self, methods, fitted):
        return self

    def encode_texts(self, texts, advance=None):
        counts = [pc.count_substring(texts, letter) for letter in "abcdefghijklmnopqrstuvwxyz"]
        return {self.model.name: np.column_stack(counts).astype(np.float32)}


class LettersCost(CostEstimator):
    def estimate_seconds(self, size):
        return size.words / 1e7

    def estimate_feature_bytes(self, method, size):
        return 4 * 26 * size.texts


class Letters(Model):
    type_name = "letters"
    summary = "how often each letter occurs"
    factory = LettersEncoder()
    cost = LettersCost()


def add_letters():
    MODEL_TYPES[Letters.type_name] = Letters


def test_a_toy_model_type_goes_through_compare_the_report_and_predict(tmp_path):
    texts, labels = generate_tickets(400)
    data, run = write_csv(tmp_path / "data.csv", text=texts, label=labels), tmp_path / "run"
    run_embedpool("compare", data, "--methods", "letters,tfidf,stack", "--no-refit", "--out", run, before=add_letters)
    assert read_results(run)["methods"]["letters"]["accuracy"] > 0.6
    assert Letters.summary in (run / "report.html").read_text()
    run_embedpool("predict", run, data, "--method", "letters", "--out", tmp_path / "out.csv", before=add_letters)
    scored = pd.read_parquet(run / "predictions/letters.parquet")
    assert pd.read_csv(tmp_path / "out.csv")["predicted"][scored["row"]].tolist() == scored["predicted"].tolist()


def test_only_a_model_types_own_code_names_it():
    """The estimators and the command line's options are the model types' public interfaces."""
    allowed = re.compile(
        r"featurizers/(models/(registry\.py|ngrams|fasttext|elmo|transformer)|estimators|__init__)|jobs/cli"
        r"|featurizers/saved/pickle_migration"
    )
    type_name = re.compile(r"(^|featurizers\.models\.)(tfidf|nb|chars|ngrams|fasttext|elmo|transformer)($|[-.])")
    found = {
        (name, value)
        for path in [*CHECKOUT.glob("featurizers/**/*.py"), *CHECKOUT.glob("jobs/**/*.py"), CHECKOUT / "embedpool.py"]
        if not allowed.match(name := str(path.relative_to(CHECKOUT)))
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(value := getattr(node, "module", getattr(node, "value", None)), str) and type_name.match(value)
    }
    assert found == {("featurizers/text/vocabulary.py", "tfidf")}  # the name of a shared file, from format 1
