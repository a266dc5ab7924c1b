"""The benchmarks' texts and stand-in models, made once in a working folder."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TEXT_TYPES, SIZES = ("reviews", "sentences"), (1, 1_000, 50_000)
SPLITS = ("train", "test")


def write_texts(work, imdb):
    """Write `<text_type>-<size>/{train,test}.parquet`, each with half the texts. Size 1 has 500 training texts."""
    reviews = {split: pq.read_table(imdb / f"{split}.parquet") for split in SPLITS} if imdb else read_packaged_reviews()
    for split, table in reviews.items():
        for text_type, rows in zip(TEXT_TYPES, (table, split_sentences(sample_evenly(table, 3_000))), strict=True):
            for size in SIZES:
                (directory := work / f"{text_type}-{size}").mkdir(parents=True, exist_ok=True)
                chosen = (
                    sample_evenly(rows, size // 2 or 500)
                    if size > 1 or split == "train"
                    else select_typical_review(rows)
                )
                pq.write_table(chosen, directory / f"{split}.parquet")


def sample_evenly(table, count):
    """Return `count` evenly spaced rows, as baseline.py's --limit takes them."""
    return table.take(np.linspace(0, len(table) - 1, count).astype(int))


def read_packaged_reviews():
    """The demo's package has IMDB's training half alone. Read backwards, it makes a test half of the same cost."""
    from jobs.commands.demo import get_reviews_path

    train = pq.read_table(get_reviews_path())
    backwards = [" ".join(reversed(text.split())) for text in train["text"].to_pylist()]
    return {"train": train, "test": pa.table({"text": backwards, "label": train["label"]})}


def split_sentences(table):
    return pa.Table.from_pylist(
        [row | {"text": each} for row in table.to_pylist() for each in re.split(r"(?<=[.!?]) ", row["text"])]
    )


def select_typical_review(table):
    return table.take(np.argsort([len(text.split()) for text in table["text"].to_pylist()])[len(table) // 2 :][:1])


def create_fasttext_stand_in(work):
    """Return a model with the published dimension and n-grams, trained on the training reviews."""
    if not (model := work / "fasttext.bin").exists():
        import fasttext

        texts = pq.read_table(work / "reviews-50000/train.parquet")["text"].to_pylist()
        np.random.default_rng(0).shuffle(texts)
        (corpus := work / "corpus.txt").write_text("\n".join(texts), "utf-8")
        options = {"dim": 300, "minn": 5, "maxn": 5, "bucket": 200_000, "epoch": 3, "thread": 12, "verbose": 0}
        fasttext.train_unsupervised(str(corpus), **options).save_model(str(model))
    return model


def create_elmo_stand_in(work):
    """Return a module with the TF-Hub layout at full size, with random weights."""
    if not (module := work / "full").exists():
        script = Path(__file__).parents[1] / "tests/support/elmo_module.py"
        subprocess.run([sys.executable, script, work, "full"], check=True, capture_output=True)
    return module
