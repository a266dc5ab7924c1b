"""Learn fastText vectors from the training texts."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError
from featurizers.text.tokenizing import Recipe, split_for_embedding
from featurizers.text.vocabulary import Vocabulary

DIMENSION = 100
MAX_WORDS = 50_000_000
_TARGET_TOKEN_COUNT = 4_000_000
"""The epoch count is chosen to process about this many tokens, within its bounds."""
_THREADS = 12
"""With fewer than 11, fastText leaves part of its matrix uninitialised."""


def get_epoch_count(words: int) -> int:
    return int(np.clip(_TARGET_TOKEN_COUNT // max(words, 1), 3, 50))


def train_vectors(batches: Iterable[pa.Array], recipe: Recipe, allowed: Vocabulary) -> np.ndarray:
    """Return the bytes of a `.bin` file. Training is nondeterministic, so callers must store them.

    Words that are not in `allowed` are never seen, so neither they nor their n-grams leave a trace.
    """
    import fasttext

    with tempfile.TemporaryDirectory(prefix="embedpool-") as directory:
        corpus, model_file = Path(directory, "corpus.txt"), Path(directory, "model.bin")
        word_count = _write_corpus(batches, recipe, allowed, corpus)
        if not word_count:
            raise InputError("fastText cannot be trained: no word occurs in two or more different training texts.")
        is_small = word_count < 100_000
        fasttext.train_unsupervised(
            str(corpus),
            dim=DIMENSION,
            epoch=get_epoch_count(word_count),
            minCount=1 if is_small else 3,
            minn=4,
            maxn=5,
            bucket=int(np.clip(word_count // 8, 5_000, 1_000_000)),
            t=1e-2 if is_small else 1e-4,  # the usual sub-sampling would discard most of a small corpus
            label="\n",  # no word starts so: a user's "__label__x" stays a word
            thread=_THREADS,
            verbose=0,
        ).save_model(str(model_file))
        return np.fromfile(model_file, np.uint8)


def _write_corpus(batches: Iterable[pa.Array], recipe: Recipe, allowed: Vocabulary, path: Path) -> int:
    """Write one text per line, shuffled within each batch. Return the word count."""
    word_count, random = 0, np.random.default_rng(0)
    with path.open("w", encoding="utf-8") as file:
        for texts in batches:
            words = split_for_embedding(texts.take(random.permutation(len(texts))), recipe)
            words = words.filter_words(allowed.term_index.find_words(words.distinct) >= 0)
            lists = pa.LargeListArray.from_arrays(words.offsets, words.distinct.take(words.ids))
            file.writelines(f"{line}\n" for line in pc.binary_join(lists, pa.scalar(" ", texts.type)).to_pylist())
            if (word_count := word_count + len(words.ids)) >= MAX_WORDS:
                break
    return word_count
