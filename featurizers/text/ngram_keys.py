"""N-grams as numbers, whose digits are their words' ids plus 1. Sorting these is the fastest way to count them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from featurizers.features import stack_rows
from featurizers.text.matrices import create_csr
from featurizers.text.word_index import WordIndex, look_up_keys
from featurizers.text.words import Words, compute_offsets
from featurizers.threads import map_in_threads

_TALLIED_TOKENS = 500_000
_LOOKED_UP_TOKENS = 200_000
"""Chunk sizes at which the intermediate arrays stay in the CPU cache."""


def count_keys(words: Words, order: int, text_mask: np.ndarray) -> list[np.ndarray]:
    """Return the distinct keys in base `len(words.distinct) + 1`, and three counts of each.

    These are its occurrences, the texts that hold it, and those of them that `text_mask` selects.
    """
    pieces = words.split_chunks(_TALLIED_TOKENS)
    masks = np.split(text_mask, np.cumsum([len(piece) for piece in pieces]))
    parts = map_in_threads(lambda n: _count_chunk_keys(pieces[n], masks[n], order), range(len(pieces)), pa.cpu_count())
    keys, *counts = map(np.concatenate, zip(*parts, strict=True))
    merged = np.argsort(keys, kind="stable")
    edges = _find_run_edges(keys := keys[merged])
    return [keys[edges[:-1]], *(np.diff(compute_offsets(column[merged])[edges]) for column in counts)]


@dataclass(frozen=True)
class TermIndex:
    """Finds the n-grams of a vocabulary in texts, at a cost that does not grow with the vocabulary."""

    words: WordIndex
    """Those that the terms are made of."""
    keys: np.ndarray
    """Of the terms, ascending. Their base leaves one digit for all unknown words, whose n-grams so match nothing."""
    columns: np.ndarray
    """Each key's index in the vocabulary."""
    word_columns: np.ndarray
    """By word id: the index of the term that is this word alone, or -1. It saves half of the searches in `keys`."""

    @classmethod
    def from_terms(cls, terms: Words) -> Self:
        keys, lengths = np.zeros(len(terms), np.int64), terms.lengths
        for index in range(lengths.max(initial=0)):
            longer = np.flatnonzero(lengths > index)
            keys[longer] = keys[longer] * (len(terms.distinct) + 2) + terms.ids[terms.offsets[longer] + index] + 1
        columns = np.argsort(keys).astype(np.int32)
        word_columns = look_up_keys(keys := keys[columns], columns, np.arange(1, len(terms.distinct) + 2))
        return cls(WordIndex.from_words(terms.distinct), keys, columns, word_columns)

    def count_terms(self, words: Words, order: int) -> sparse.csr_array:
        """Return counts [texts, terms]."""
        ids = self.words.find_words(words.distinct) % (len(self.words) + 1)
        return stack_rows([self._count_chunk(piece, ids, order) for piece in words.split_chunks(_LOOKED_UP_TOKENS)])

    def _count_chunk(self, words: Words, ids: np.ndarray, order: int) -> sparse.csr_array:
        ids = ids.take(words.ids)
        keys, texts = _compute_keys(ids, words.get_text_indices(), order, len(self.words) + 2)
        found = [self.word_columns.take(ids), *(look_up_keys(self.keys, self.columns, each) for each in keys[1:])]
        columns = np.concatenate(found)
        cells = (texts.astype(np.int64) << 32 | columns)[columns >= 0]  # the low 32 bits are the column
        cells.sort()
        edges = _find_run_edges(cells)
        cells, counts = cells[edges[:-1]], (edges[1:] - edges[:-1]).astype(np.float32)
        offsets = cells.searchsorted(np.arange(len(words) + 1) << 32).astype(np.int32)
        return create_csr(counts, cells.astype(np.int32), offsets, len(self.keys))


def decode_keys(keys: np.ndarray, distinct: pa.Array, order: int) -> pa.Array:
    base = len(distinct) + 1
    digits = [keys // base**power % base for power in reversed(range(order))]
    words = [distinct.take(pa.array(digit - 1, mask=digit == 0)) for digit in digits]
    return pc.binary_join_element_wise(*words, pa.scalar(" ", distinct.type), null_handling="skip")


def _count_chunk_keys(words: Words, text_mask: np.ndarray, order: int) -> tuple[np.ndarray, ...]:
    """As `count_keys`, by sorting (key, text) pairs. A pair's last bit is set if `text_mask` excludes its text."""
    base, bits, names = len(words.distinct) + 1, len(words).bit_length() + 1, None
    flagged_texts = (2 * np.arange(len(words), dtype=np.int32) + ~text_mask).repeat(words.lengths)
    keys_by_length, texts = _compute_keys(words.ids, flagged_texts, order, base)
    keys = np.concatenate(keys_by_length)
    if base**order << bits >= 2**63:  # a pair would overflow int64
        names, keys = np.unique(keys, return_inverse=True)
    pairs = keys << bits | texts
    pairs.sort()
    pair_edges = _find_run_edges(pairs)
    pairs = pairs[pair_edges[:-1]]
    edges = _find_run_edges(keys := pairs >> bits)
    text_counts, flagged = np.diff(edges), np.flatnonzero((pairs & 1) > 0)
    excluded = np.bincount(edges[1:].searchsorted(flagged, "right"), minlength=len(text_counts))
    return keys[edges[:-1]] if names is None else names, np.diff(pair_edges[edges]), text_counts, text_counts - excluded


def _compute_keys(ids: np.ndarray, text_indices: np.ndarray, order: int, base: int) -> tuple[list, np.ndarray]:
    """Return an array of keys for each n-gram length, and all n-grams' text indices, given those of the tokens."""
    if base**order >= 2**63:
        raise OverflowError(f"{base:,} distinct words are too many for one batch of {order}-grams")
    digits = ids + np.int64(1)
    longest, keys, texts = digits, [digits], [text_indices]
    for n in range(1, order):
        longest, inside = longest[:-1] * base + digits[n:], text_indices[n:] == text_indices[:-n]
        keys.append(longest[inside])
        texts.append(text_indices[n:][inside])
    return keys, np.concatenate(texts)


def _find_run_edges(ordered: np.ndarray) -> np.ndarray:
    """Return the start of each run of equal values, and the end of the last."""
    changes = np.empty(len(ordered) + 1, bool)
    changes[0] = changes[-1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:-1])
    return changes.nonzero()[0]
