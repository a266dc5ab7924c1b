"""What a capable user writes instead of using embedpool: the yardstick for accuracy and for encoder speed.

    python benchmarks/peers.py DIRECTORY [svm] [MODEL ...]

DIRECTORY holds train.parquet and test.parquet (columns text, label). `svm` is word and character TF-IDF with a linear
SVM. A MODEL is a sentence-transformers name, run with its defaults, under a cross-validated logistic regression.
Prints one JSON line for each.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC


def predict_with_svm(train: pd.DataFrame, test: pd.DataFrame) -> tuple[list, dict]:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
    pipeline = make_pipeline(make_union(words, characters), LinearSVC(C=0.5, class_weight="balanced"))
    return pipeline.fit(train.text, train.label).predict(test.text), {}


def predict_with_encoder(name: str, train: pd.DataFrame, test: pd.DataFrame) -> tuple[list, dict]:
    from sentence_transformers import SentenceTransformer

    model, prompt = SentenceTransformer(name), "query: " if "e5-" in name else None
    start = time.perf_counter()
    seen, unseen = (model.encode(list(rows.text), prompt=prompt) for rows in (train, test))
    seconds = time.perf_counter() - start
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    search = GridSearchCV(pipeline, {"logisticregression__C": [0.003, 0.03, 0.3]}, cv=3, scoring="f1_macro")
    return search.fit(seen, train.label).predict(unseen), {"encode_seconds": round(seconds, 1)}


if __name__ == "__main__":
    train, test = (pd.read_parquet(Path(sys.argv[1], f"{split}.parquet")) for split in ("train", "test"))
    for peer in sys.argv[2:] or ["svm"]:
        start = time.perf_counter()
        predicted, extra = predict_with_svm(train, test) if peer == "svm" else predict_with_encoder(peer, train, test)
        scores = {
            "macro_f1": round(f1_score(test.label, predicted, average="macro"), 4),
            "accuracy": round(accuracy_score(test.label, predicted), 4),
            "seconds": round(time.perf_counter() - start, 1),
        }
        print(json.dumps({"peer": peer, **scores, **extra}), flush=True)
