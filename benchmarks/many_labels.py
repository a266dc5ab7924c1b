"""Time `compare --methods tfidf` on texts with many labels, against scikit-learn's one-against-the-rest regression.

python benchmarks/many_labels.py IMDB WORK_DIRECTORY [--texts 50000] [--labels 500]

The texts are IMDB's reviews, each with about three synthetic labels and a few words of each label mixed in.
scikit-learn gets TF-IDF of words and word pairs, and one regularisation strength. Its labels are independent fits, so
it is timed on every tenth label by frequency, and that time is multiplied by ten. Both macro F1 scores are for those
labels.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from peak_memory import monitor_process
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

LABELS_PER_TEXT, WORDS_PER_LABEL, TIMED_LABEL_STRIDE = 3, 12, 10


def create_data(imdb, text_count, label_count):
    """Return the texts, and their [texts, labels] indicators. Label frequencies follow a power law."""
    random = np.random.default_rng(0)
    reviews = np.concatenate([pq.read_table(imdb / f"{x}.parquet")["text"].to_numpy() for x in ("train", "test")])
    reviews = random.permutation(reviews)[:text_count]
    shares = 1 / np.arange(5, label_count + 5)
    indicators = random.random((len(reviews), label_count)) < LABELS_PER_TEXT * shares / shares.sum()
    words = np.array(sorted({word for review in reviews[:500] for word in review.split() if word.isalpha()}), object)
    topics = random.choice(words, (label_count, WORDS_PER_LABEL))
    texts = [
        " ".join([review, *(word for topic in topics[row] for word in random.choice(topic, 4))])
        for review, row in zip(reviews, indicators, strict=True)
    ]
    return np.array(texts, object), indicators


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imdb", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--texts", type=int, default=50_000)
    parser.add_argument("--labels", type=int, default=500)
    args = parser.parse_args()
    texts, indicators = create_data(args.imdb, args.texts, args.labels)
    names = np.array([f"label {index}" for index in range(args.labels)])
    train, test = slice(len(texts) * 4 // 5), slice(len(texts) * 4 // 5, None)
    data, run = args.work_directory / "data", args.work_directory / "run"
    data.mkdir(parents=True)
    for split, rows in (("train", train), ("test", test)):
        labels = [names[row].tolist() for row in indicators[rows]]
        pq.write_table(pa.table({"text": texts[rows], "labels": labels}), data / f"{split}.parquet")

    usage = monitor_process([sys.executable, "-m", "jobs", "compare", data, "--methods", "tfidf", "--out", run])
    if usage.status:
        sys.exit(usage.status)
    timed = np.arange(TIMED_LABEL_STRIDE // 2, args.labels, TIMED_LABEL_STRIDE)
    predicted = pq.read_table(run / "predictions" / "tfidf.parquet")["predicted"].to_pylist()
    predicted = [[name in labels for name in names[timed]] for labels in predicted]
    score = f1_score(indicators[test][:, timed], predicted, average="macro", zero_division=0)
    print(f"embedpool: {usage.seconds:.0f} s, {usage.peak / 1e9:.2f} GB, macro F1 {100 * score:.1f}", flush=True)

    start, vectorizer = time.perf_counter(), TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    train_features, test_features = vectorizer.fit_transform(texts[train]), vectorizer.transform(texts[test])
    middle, classifier = time.perf_counter(), OneVsRestClassifier(LogisticRegression(max_iter=1000))
    predicted = classifier.fit(train_features, indicators[train][:, timed]).predict(test_features)
    fit_seconds = (time.perf_counter() - middle) * args.labels / len(timed)
    score = f1_score(indicators[test][:, timed], predicted, average="macro", zero_division=0)
    print(
        f"scikit-learn: {middle - start:.0f} s for features, {fit_seconds:.0f} s for the fits (scaled from "
        f"{len(timed)} labels), macro F1 {100 * score:.1f}\nratio: {(middle - start + fit_seconds) / usage.seconds:.2f}"
    )


if __name__ == "__main__":
    main()
