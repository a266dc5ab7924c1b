"""Write 20,000 texts in 300 unbalanced classes: IMDB reviews, each with a few words of its class mixed in.

python benchmarks/many_classes.py IMDB_TRAIN.parquet OUT.parquet
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TEXTS, CLASSES, WORDS_PER_CLASS = 20_000, 300, 12


def main():
    random = np.random.default_rng(0)
    reviews = random.permutation(pq.read_table(sys.argv[1])["text"].to_numpy())[:TEXTS]
    shares = 1 / np.arange(1, CLASSES + 1)
    labels = random.choice(CLASSES, TEXTS, p=shares / shares.sum())
    words = np.array(sorted({word for review in reviews[:500] for word in review.split() if word.isalpha()}), object)
    topics = random.choice(words, (CLASSES, WORDS_PER_CLASS))
    texts = [
        " ".join([review, *random.choice(topics[label], 4)]) for review, label in zip(reviews, labels, strict=True)
    ]
    pq.write_table(pa.table({"text": texts, "label": [f"class {label}" for label in labels]}), sys.argv[2])


if __name__ == "__main__":
    main()
