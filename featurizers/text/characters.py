"""The runs of characters inside words. They depend on the word alone, so each distinct word is cut up once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from featurizers.text.matrices import create_csr
from featurizers.text.vocabulary import COUNT_COLUMNS, Vocabulary, VocabularyRules
from featurizers.text.word_index import list_spellings
from featurizers.text.words import Words, compute_offsets, concatenate_ranges

_LENGTHS = range(2, 6)


@dataclass(frozen=True)
class CharacterVocabularyRules(VocabularyRules):
    """Its terms are the `extract_character_ngrams` of words. Texts-by-words times words-by-terms counts them all."""

    def count_terms(self, words: Words, first_copies: np.ndarray, frequent_only: bool = False) -> pa.Table:
        ngrams = extract_character_ngrams(words.distinct)
        in_words, by_word = _count_by_word(ngrams), _count_by_word(words)
        counts = in_words.astype(np.int64) @ np.bincount(words.ids, minlength=len(words.distinct))
        document_frequencies = np.diff((in_words @ by_word).indptr).astype(np.int64)
        distinct_texts = document_frequencies - np.diff((in_words @ by_word[:, ~first_copies]).indptr)
        table = pa.table([ngrams.distinct, counts, document_frequencies, distinct_texts], ["term", *COUNT_COLUMNS])
        return table.filter(document_frequencies > 0)

    def create_term_counter(self, vocabulary: Vocabulary) -> Callable[[Words], sparse.csr_array]:
        index = vocabulary.term_index

        def count_terms(words: Words) -> sparse.csr_array:
            ngrams = extract_character_ngrams(words.distinct)
            columns = index.find_words(ngrams.distinct)
            known = columns.argsort()[np.count_nonzero(columns < 0) :]
            counts = (_count_by_word(ngrams)[known] @ _count_by_word(words)).tocsc()  # its transpose's sorted CSR
            indices, offsets = columns[known].astype(np.int32).take(counts.indices), counts.indptr.astype(np.int32)
            return create_csr(counts.data, indices, offsets, len(vocabulary))

        return count_terms


def extract_character_ngrams(words: pa.Array) -> Words:
    """Return each word's runs of 2 to 5 characters, with a space before and after the word to mark its ends."""
    byte_values, starts, sizes, offsets = locate_ngrams(list_spellings(words), b"  ", _LENGTHS)
    buffers = pa.py_buffer(compute_offsets(sizes)), pa.py_buffer(byte_values[concatenate_ranges(starts, sizes)])
    encoded = pa.LargeStringArray.from_buffers(len(starts), *buffers).dictionary_encode()
    return Words(encoded.dictionary, encoded.indices.to_numpy(), offsets)


def locate_ngrams(spellings: list[bytes], brackets: bytes, lengths: range) -> tuple[np.ndarray, ...]:
    """Find the runs of `lengths` characters in each word between its two `brackets`. A lone bracket is no n-gram.

    Return the bytes of the enclosed words, each n-gram's start and size in them, and each word's offset in those two.
    """
    byte_values = np.frombuffer(brackets[:1] + brackets[::-1].join([*spellings, b""]), np.int8)
    bounds = (byte_values >= -64).nonzero()[0]  # of the characters: skips UTF-8's continuation bytes
    offsets = bounds.searchsorted(compute_offsets(np.fromiter(map(len, spellings), np.int64, len(spellings)) + 2))
    stops = np.arange(offsets[-1])[:, None] + np.arange(lengths.start, lengths.stop)
    fits = stops <= offsets[1:].repeat(offsets[1:] - offsets[:-1])[:, None]
    if 1 in lengths:
        fits[offsets[:-1], 0] = fits[offsets[1:] - 1, 0] = False
    first = fits.nonzero()[0]
    starts = bounds[first]
    return byte_values, starts, bounds[stops[fits]] - starts, first.searchsorted(offsets)


def _count_by_word(words: Words) -> sparse.csr_array:
    """Return counts [distinct words, texts]."""
    arrays = np.ones(len(words.ids), np.float32), words.ids, words.offsets.astype(np.int32)
    matrix = sparse.csc_array(arrays, (len(words.distinct), len(words))).tocsr()
    matrix.sum_duplicates()
    return matrix
