"""The baselines for texts with several labels each, for accuracy and for speed.

    python benchmarks/tag_peers.py DIRECTORY [svm] [MODEL ...]

DIRECTORY holds train.parquet and test.parquet (text, labels). `svm` is word and character TF-IDF with a balanced
linear SVM for each label. A MODEL is a sentence-transformers name under a cross-validated logistic regression for each
label. Macro F1 is over the labels that both files hold. Prints one JSON line for each.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from sklearn.svm import LinearSVC


def predict_with_svm(train: list[str], labels: np.ndarray, test: list[str]) -> np.ndarray:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
    classifier = OneVsRestClassifier(LinearSVC(C=0.2, class_weight="balanced"))
    return make_pipeline(make_union(words, characters), classifier).fit(train, labels).predict(test)


def predict_from_vectors(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    pipeline = make_pipeline(
        StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=1000, class_weight="balanced"))
    )
    search = GridSearchCV(pipeline, {"onevsrestclassifier__estimator__C": [0.003, 0.03, 0.3]}, cv=3, scoring="f1_macro")
    return search.fit(train, labels).predict(test)


def predict_with_encoder(name: str, train: list[str], labels: np.ndarray, test: list[str]) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    model, prompt = SentenceTransformer(name), "query: " if "e5-" in name else None
    return predict_from_vectors(model.encode(train, prompt=prompt), labels, model.encode(test, prompt=prompt))


def compute_scores(expected: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    present = np.flatnonzero(expected.any(axis=0))
    return {
        "macro_f1": round(f1_score(expected, predicted, labels=present, average="macro", zero_division=0), 4),
        "micro_f1": round(f1_score(expected, predicted, average="micro"), 4),
    }


if __name__ == "__main__":
    train, test = (pd.read_parquet(Path(sys.argv[1], f"{split}.parquet")) for split in ("train", "test"))
    binarizer = MultiLabelBinarizer().fit(train.labels)
    for peer in sys.argv[2:] or ["svm"]:
        start, data = time.perf_counter(), (list(train.text), binarizer.transform(train.labels), list(test.text))
        predicted = predict_with_svm(*data) if peer == "svm" else predict_with_encoder(peer, *data)
        result = compute_scores(binarizer.transform(test.labels), predicted)
        print(json.dumps({"peer": peer, **result, "seconds": round(time.perf_counter() - start, 1)}), flush=True)
