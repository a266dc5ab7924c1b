"""The plain, single-process way to do this project's job: the yardstick for values and speed.

`--recipe plain` must give these features, and every speed ratio is taken against this
script in the same run. Prints one JSON line per method. To compare values on a sample,
give both programs the same --data folder. ELMo here needs about 16 GB per 1,000 words
of a batch's longest text.

    baseline.py tfidf fasttext-mean fasttext-idf fasttext-concat --data DIR --fasttext MODEL.bin
    baseline.py elmo-native --data DIR --elmo MODULE_DIR --limit 64 [--sort-by-length] [--save DIR]
"""

import argparse
import json
import resource
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression

METHODS = ["tfidf", "fasttext-mean", "fasttext-idf", "fasttext-concat", "elmo-native"]
CONCAT_WORDS, ELMO_BATCH = 100, 32


class Tfidf:
    """scikit-learn's TfidfVectorizer(max_features=50_000), with ties broken by the term's spelling."""

    def fit_transform(self, texts):
        self.counter = CountVectorizer(ngram_range=(1, 2), min_df=5, stop_words="english")
        counts = self.counter.fit_transform(texts)
        self.kept = np.sort(np.argsort(-counts.sum(axis=0).A1, kind="stable")[:50_000])
        self.weigher = TfidfTransformer()
        return self.weigher.fit_transform(counts[:, self.kept])

    def transform(self, texts):
        return self.weigher.transform(self.counter.transform(texts)[:, self.kept])

    def idf(self):
        return dict(zip(self.counter.get_feature_names_out()[self.kept], self.weigher.idf_, strict=True))


def pool_words(texts, model, pooling, idf):
    rows = []
    for text in texts:
        words = [word for word in text.split() if pooling != "idf" or word in idf]
        vectors = np.array([model.get_word_vector(word) for word in words])
        if pooling == "concat":
            row = np.zeros(CONCAT_WORDS * model.get_dimension())
            head = vectors[:CONCAT_WORDS].ravel()
            row[: len(head)] = head
        elif not words:
            row = np.zeros(model.get_dimension())
        else:
            weights = [idf[word] for word in words] if pooling == "idf" else None
            row = np.average(vectors, axis=0, weights=weights)
        rows.append(row)
    return np.vstack(rows)


def run_module(texts, signature, sort_by_length):
    import tensorflow as tf

    order = np.arange(len(texts))
    if sort_by_length:
        order = np.argsort([len(text.split()) for text in texts])
    batches = [order[start : start + ELMO_BATCH] for start in range(0, len(order), ELMO_BATCH)]
    vectors = [signature(tf.constant([texts[i] for i in batch]))["default"] for batch in batches]
    return np.vstack(vectors)[np.argsort(order)]


def prepare_method(method, train_texts, args):
    """Load what the method needs; return the functions that featurize train and test."""
    family, _, pooling = method.partition("-")
    if family == "tfidf":
        tfidf = Tfidf()
        return tfidf.fit_transform, tfidf.transform
    if family == "fasttext":
        import fasttext

        idf = None
        if pooling == "idf":
            tfidf = Tfidf()
            tfidf.fit_transform(train_texts)
            idf = tfidf.idf()
        model = fasttext.load_model(args.fasttext)
        return [partial(pool_words, model=model, pooling=pooling, idf=idf)] * 2
    import tensorflow as tf

    module = tf.saved_model.load(args.elmo, tags=[])
    module.signatures["default"](tf.constant(["warm up"]))
    return [lambda texts: run_module(texts, module.signatures["default"], args.sort_by_length)] * 2


def read_split(path, limit):
    """Return the whole split, or `limit` evenly spaced rows of it (IMDB is sorted by label)."""
    table = pq.read_table(path)
    if limit:
        table = table.take(np.linspace(0, len(table) - 1, limit).astype(int))
    return table["text"].to_pylist(), table["label"].to_numpy()


def time_call(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="+", choices=METHODS)
    parser.add_argument("--data", type=Path, required=True, help="folder with train.parquet and test.parquet")
    parser.add_argument("--fasttext")
    parser.add_argument("--elmo")
    parser.add_argument("--limit", type=int, help="rows per split")
    parser.add_argument("--sort-by-length", action="store_true", help="batch ELMo as a careful user would")
    parser.add_argument("--save", type=Path, help="write each method's test features here")
    args = parser.parse_args()

    train_texts, train_labels = read_split(args.data / "train.parquet", args.limit)
    test_texts, test_labels = read_split(args.data / "test.parquet", args.limit)
    words = sum(len(text.split()) for text in train_texts + test_texts)
    for method in args.methods:
        (featurize_train, featurize_test), load = time_call(prepare_method, method, train_texts, args)
        features, first = time_call(featurize_train, train_texts)
        classifier, fit = time_call(LogisticRegression(max_iter=1000).fit, features, train_labels)
        del features
        features, second = time_call(featurize_test, test_texts)
        if args.save:
            args.save.mkdir(parents=True, exist_ok=True)
            (sparse.save_npz if method == "tfidf" else np.save)(args.save / method, features)
        figures = {
            "method": method,
            "accuracy": classifier.score(features, test_labels),
            "load_seconds": round(load, 2),
            "featurize_seconds": round(first + second, 2),
            "train_seconds": round(fit, 2),
            "words_per_second": round(words / (first + second)),
            "peak_gb_so_far": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 1),
        }
        del features
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
