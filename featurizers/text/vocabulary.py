"""Count n-grams, choose the ones to keep, and find them again in new texts.

Counts of separate batches add up, so a vocabulary is the same however the texts were divided.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from scipy import sparse

from featurizers.errors import InputError
from featurizers.text.ngram_keys import TermIndex, count_keys, decode_keys
from featurizers.text.tokenizing import Recipe, split_for_embedding, split_like_scikit_learn, split_on_spaces
from featurizers.text.word_index import WordIndex
from featurizers.text.words import Words

WORDS = "words"
CASED_WORDS = "cased-words"
WORD_PAIRS = "tfidf"
"""Its file is named for the method that users know it from."""
MIN_DISTINCT_TEXTS = 2
"""A term of only one text can be a secret, such as a card number, so no vocabulary keeps it. Copies count once."""
COUNT_COLUMNS = ("count", "texts", "distinct_texts")


@dataclass(frozen=True)
class VocabularyRules:
    """The rules of one vocabulary. Its terms are runs of up to `order` words, joined by spaces."""

    split: Callable[[pa.Array], Words]
    order: int
    max_terms: int
    min_texts: int = MIN_DISTINCT_TEXTS
    """How many texts must hold a term, copies included: scikit-learn's `min_df`."""

    def count_terms(self, words: Words, first_copies: np.ndarray, frequent_only: bool = False) -> pa.Table:
        """Return the columns `term`, `count` (occurrences), `texts` (texts that hold it) and `distinct_texts`.

        The last counts only the texts in `first_copies`, a mask with one text of each set of copies.
        """
        keys, *counts = count_keys(words, self.order, first_copies)
        kept = self.is_frequent(*counts[1:]) if frequent_only else slice(None)
        terms = decode_keys(keys[kept], words.distinct, self.order)
        return pa.table([terms, *(column[kept] for column in counts)], ["term", *COUNT_COLUMNS])

    def is_frequent(self, texts: np.ndarray, distinct_texts: np.ndarray) -> np.ndarray:
        """Return a mask of the terms whose counts `texts` and `distinct_texts` reach the minimums."""
        return (texts >= self.min_texts) & (distinct_texts >= MIN_DISTINCT_TEXTS)

    def create_term_counter(self, vocabulary: Vocabulary) -> Callable[[Words], sparse.csr_array]:
        """Return a function from texts to their term counts [texts, terms]."""
        return partial(TermIndex.from_terms(split_on_spaces(vocabulary.terms)).count_terms, order=self.order)

    def select_terms(self, counts: pa.Table) -> pa.Table:
        """Return the terms to keep, in alphabetical order. Ties in frequency are broken alphabetically."""
        is_frequent = self.is_frequent(counts["texts"].to_numpy(), counts["distinct_texts"].to_numpy())
        counts = counts.filter(is_frequent).sort_by("term")
        if len(counts) <= self.max_terms:
            return counts
        return counts.take(np.sort(np.argsort(-counts["count"].to_numpy(), kind="stable")[: self.max_terms]))

    def fit_vocabulary(self, words: Words, first_copies: np.ndarray | None = None) -> Vocabulary:
        """Return the vocabulary of `words`. Without `first_copies`, no text is a copy of another."""
        first_copies = np.ones(len(words), bool) if first_copies is None else first_copies
        return self.create_vocabulary(self.count_terms(words, first_copies, frequent_only=True), len(words))

    def create_vocabulary(self, counts: pa.Table, texts: int) -> Vocabulary:
        """Return the vocabulary. With the default `min_texts` it may be empty, since other vocabularies may not be."""
        if not len(kept := self.select_terms(counts)) and self.min_texts > MIN_DISTINCT_TEXTS:
            raise InputError(
                f"No word occurs in {self.min_texts} or more of the {texts:,} training texts. "
                "If they are few, or in a language written without spaces, use the tuned recipe."
            )
        return Vocabulary(kept, texts)


def compute_idf(texts: int, document_frequencies: np.ndarray) -> np.ndarray:
    """Return scikit-learn's smoothed IDF for `document_frequencies` in a corpus of `texts` texts."""
    return np.log((1 + texts) / (1 + document_frequencies)) + 1


def add_counts(tables: Iterable[pa.Table]) -> pa.Table:
    groups = pa.concat_tables(tables).group_by("term", use_threads=False)
    sums = groups.aggregate([(name, "sum") for name in COUNT_COLUMNS])
    return pa.table({"term": sums["term"]} | {name: sums[f"{name}_sum"] for name in COUNT_COLUMNS})


@dataclass(frozen=True)
class Vocabulary:
    """The kept rows of `VocabularyRules.count_terms`, and the number of texts that they were counted in."""

    table: pa.Table
    texts: int

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def terms(self) -> pa.Array:
        return self.table["term"].combine_chunks()

    @cached_property
    def term_index(self) -> WordIndex:
        return WordIndex.from_words(self.terms)

    @cached_property
    def occurrence_count(self) -> int:
        """The sum of all terms' counts."""
        return int(self.table["count"].to_numpy().sum())

    def look_up_counts(self, words: pa.Array, column: str, unseen: int) -> np.ndarray:
        """Return each word's value in `column`, "count" or "texts", or `unseen` for an unknown word."""
        indices = self.term_index.find_words(words)
        values = np.full(len(words), unseen)
        values[indices >= 0] = self.table[column].to_numpy()[indices[indices >= 0]]
        return values


def get_vocabulary_rules(name: str, recipe: Recipe) -> VocabularyRules:
    """Return the rules for `name`, which is `WORDS`, `CASED_WORDS` or `WORD_PAIRS`."""
    split = partial(split_for_embedding, recipe=recipe, lowercase=name != CASED_WORDS)
    if name != WORD_PAIRS:
        return VocabularyRules(split, 1, 1_000_000)
    if recipe == "plain":
        return VocabularyRules(split_like_scikit_learn, 2, 50_000, min_texts=5)
    return VocabularyRules(split, 2, 500_000)
