import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from featurizers import Elmo, FastText, InputError, Tfidf
from featurizers.text.batches import MAX_CHARACTERS
from tests.support.corpora import generate_tickets

TEXTS, LABELS = generate_tickets(120)


def convert_to_dense(features):
    return features.toarray() if sparse.issparse(features) else features


@pytest.fixture(params=["tfidf", "fasttext", "trained", "elmo"])
def featurizer(request, fasttext_model):
    return {
        "tfidf": Tfidf(),
        "fasttext": FastText(fasttext_model, "sif"),
        "trained": FastText("train", "concat"),
        "elmo": Elmo("untrained:tiny", "idf"),
    }[request.param]


def test_clone_pickle_and_names(featurizer):
    features = convert_to_dense(featurizer.fit_transform(TEXTS))
    assert features.dtype == np.float32
    np.testing.assert_allclose(
        convert_to_dense(pickle.loads(pickle.dumps(featurizer)).transform(TEXTS)), features, atol=1e-6
    )
    assert len(set(featurizer.get_feature_names_out())) == features.shape[1]
    assert clone(featurizer).get_params() == featurizer.get_params()
    with pytest.raises(NotFittedError):
        clone(featurizer).transform(TEXTS)


@pytest.mark.parametrize(
    "column",
    [
        tuple,
        iter,
        np.array,
        lambda texts: np.array(texts, object),
        lambda texts: np.array(texts, np.dtypes.StringDType()),
        lambda texts: pd.Series(texts, index=range(len(texts), 0, -1)),
        lambda texts: pd.Series(texts, dtype="category"),
        pl.Series,
        lambda texts: pl.Series(texts, dtype=pl.Categorical),
        pa.array,
        lambda texts: pa.chunked_array([["skipped", *texts[:5]], texts[5:]])[1:],
    ],
)
def test_every_column_type_gives_the_same_features(column):
    assert (Tfidf().fit_transform(column(TEXTS)) != Tfidf().fit_transform(TEXTS)).nnz == 0


def test_missing_texts_are_empty():
    features = Tfidf().fit(TEXTS).transform(pd.Series(["refund", None, np.nan], dtype=object))
    assert features.getnnz(axis=1).tolist() == [1, 0, 0]


def test_grid_search_over_a_pipeline(fasttext_model):
    pipeline = make_pipeline(FastText(fasttext_model), LogisticRegression(C=100, max_iter=1000))
    search = GridSearchCV(pipeline, {"fasttext__pooling": ["mean", "idf", "concat"]}, cv=3, error_score="raise")
    assert search.fit(TEXTS, LABELS).best_score_ > 0.7


def test_pandas_output(fasttext_model):
    frame = FastText(fasttext_model, "sif").set_output(transform="pandas").fit_transform(TEXTS)
    assert list(frame.columns[:2]) == ["fasttext-sif-0", "fasttext-sif-1"]


@pytest.mark.parametrize(
    ("featurizer", "texts", "message"),
    [
        (Tfidf(), "one text", "single text"),
        (Tfidf(), [1, 2], "type int64"),
        (Tfidf(), pd.DataFrame({"text": ["a"]}), "one column"),
        (Tfidf(), ["a", "b" * (MAX_CHARACTERS + 1)], "row 1 "),
        (Tfidf("fancy"), ["a"], "recipe must be"),
        (FastText("train", "native"), ["a"], "pooling must be"),
        (Elmo("untrained:tiny", precision="int8"), ["a"], "precision must be"),
    ],
)
def test_bad_input(featurizer, texts, message):
    with pytest.raises(InputError, match=message):
        featurizer.fit(texts)
