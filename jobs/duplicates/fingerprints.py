"""Per-text hashes from which near-duplicates can be found without the texts.

A word sequence is hashed as a polynomial of its word codes, so the hash without a first or last word takes O(1).
Case, punctuation and quotation marks are ignored.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
import regex

from featurizers.text.tokenizing import UNSPACED
from jobs.duplicates.text_bytes import TextBytes, create_prefix_counter, normalize_typography

MIN_WORDS = 4
"""The minimum number of words that two near-duplicates share."""
PREFIX_WORDS = 4
SIGNATURE_WORDS = 12
"""The maximum word counts of an added prefix and suffix. They double if a colon, dash or similar delimits it."""

_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 2**64)


@dataclass(frozen=True)
class Fingerprints:
    word_counts: np.ndarray
    text_hashes: np.ndarray
    """0 for a text without words."""
    stripped_indices: np.ndarray
    stripped_hashes: np.ndarray
    """The hashes of the texts at `stripped_indices` without a prefix such as "Re: >", or also without a signature
    after a line break or a dash. A text can have one entry of each type."""
    first_codes: np.ndarray
    """[PREFIX_WORDS, texts]: the codes of the first words."""
    last_codes: np.ndarray
    """[SIGNATURE_WORDS, texts]: the codes of the last words, in reverse order."""

    def iterate_trimmed_hashes(
        self, select_hashes: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices and hashes of texts without their first or last 1, 2, 3... words.

        `select_hashes` returns the indices of the hashes to keep.
        """

        def select_matches(indices: np.ndarray, hashes: np.ndarray, trim_count: int) -> tuple[np.ndarray, np.ndarray]:
            hits = select_hashes(hashes)
            hits = hits[self.word_counts[indices[hits]] >= MIN_WORDS + trim_count]
            return indices[hits], hashes[hits]

        indices = np.arange(len(self.word_counts))
        hashes, weights = self.text_hashes, np.uint64(_BASE) ** np.maximum(self.word_counts - 1, 0).astype(np.uint64)
        for trim_count, codes in enumerate(self.first_codes, 1):
            hashes, weights = hashes - codes * weights, weights * _INVERSE
            yield select_matches(indices, hashes, trim_count)
        indices = np.concatenate([indices, self.stripped_indices])
        hashes = np.concatenate([self.text_hashes, self.stripped_hashes])
        for trim_count, codes in enumerate(self.last_codes, 1):
            hashes = (hashes - codes.take(indices)) * _INVERSE
            yield select_matches(indices, hashes, trim_count)


def compute_fingerprints(texts: TextBytes) -> Fingerprints:
    folded = texts.transform_non_ascii(lambda run: normalize_typography(run).translate(_FOLDING_TABLE)).prepend_spaces()
    edges, codes = _encode_words(folded.octets)
    count_edges = create_prefix_counter(edges)
    bounds = count_edges(folded.offsets) // 2
    begin, end = bounds[:-1], bounds[1:]
    body_start, body_end = _find_affixes(folded, begin, end, count_edges)
    size = 1 << len(codes).bit_length()
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(np.multiply(codes, _compute_powers(_INVERSE, size)[1 : len(sums)], out=sums[1:]), out=sums[1:])
    prefixed, signed = np.flatnonzero(body_start > begin), np.flatnonzero(body_end < end)
    stripped_indices = np.concatenate([prefixed, signed])
    powers, stripped_end = _compute_powers(_BASE, size), np.concatenate([end[prefixed], body_end[signed]])
    text_hashes = (sums[end] - sums[begin]) * powers[end]
    stripped_hashes = (sums[stripped_end] - sums[body_start[stripped_indices]]) * powers[stripped_end]
    codes = codes.astype(np.uint32) if len(codes) else np.zeros(1, np.uint32)
    first_codes = codes.take(begin + np.arange(PREFIX_WORDS)[:, None], mode="clip")
    last_codes = codes.take(end - 1 - np.arange(SIGNATURE_WORDS)[:, None], mode="clip")
    word_counts = (end - begin).astype(np.int32)
    return Fingerprints(word_counts, text_hashes, stripped_indices, stripped_hashes, first_codes, last_codes)


def _encode_words(octets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the bytes after which a word starts or ends, and each word's 32-bit code.

    The code is a hash of the word's length and of its first and last 8 bytes in lower case.
    """
    lower = np.zeros(len(octets) + 9, np.uint8)
    np.bitwise_or(octets, (octets - ord("A") < 26).view(np.uint8) * 32, out=lower[:-9])
    in_word = (lower - ord("a") < 26) | (lower - ord("0") < 10) | (lower >= 128)
    indices = np.flatnonzero(edges := in_word[:-1] != in_word[1:])
    starts, lengths = indices[::2], indices[1::2] - indices[::2]
    next_eight = np.ndarray(len(octets), "<u8", lower, offset=1, strides=1)
    codes = next_eight[starts]
    codes <<= (64 - 8 * np.minimum(lengths, 8)).view(np.uint64)
    long = np.flatnonzero(lengths > 8)
    codes[long] += next_eight[starts[long] + lengths[long] - 8] * _BASE + lengths[long].view(np.uint64)
    codes ^= codes >> 29
    codes *= _BASE
    codes >>= 32
    return edges, codes


def _find_affixes(
    texts: TextBytes, begin: np.ndarray, end: np.ndarray, count_edges: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the word indices at which each text's body and signature start. No affix is longer than the body."""
    octets, body_start, body_end = texts.octets, begin.copy(), end.copy()
    indices = np.flatnonzero(reduce(np.logical_or, (octets == delimiter for delimiter in b":>]\n-")))
    delimiters, text, word = octets[indices], np.searchsorted(texts.offsets, indices) - 1, count_edges(indices) // 2
    starts_suffix = (delimiters == ord("\n")) | ((delimiters == ord("-")) & (octets[indices - 1] == ord(" ")))
    ends_prefix = (delimiters != ord("\n")) & (delimiters != ord("-"))
    words_after = end[text] - word
    prefix = ends_prefix & (word - begin[text] <= np.minimum(2 * PREFIX_WORDS, words_after))
    np.maximum.at(body_start, text[prefix], word[prefix])
    body_length = word - body_start[text]
    is_short = words_after <= np.minimum(2 * SIGNATURE_WORDS, body_length)
    signature = starts_suffix & is_short & (body_length >= MIN_WORDS)
    np.minimum.at(body_end, text[signature], word[signature])
    return body_start, body_end


@cache
def _compute_powers(base: int, count: int) -> np.ndarray:
    return np.cumprod(np.full(count, base, np.uint64)) * np.uint64(pow(base, -1, 2**64))


class _FoldingTable(dict[int, str]):
    """A `str.translate` table that folds case, removes non-ASCII punctuation and separates unspaced characters."""

    def __missing__(self, code: int) -> str:
        folded = chr(code).upper().casefold()
        if code > 127 and regex.match(r"[\p{P}\p{Z}\p{Cf}]", folded):
            folded = " "
        self[code] = f" {folded} " if regex.match(f"[{UNSPACED}]", folded) else folded
        return self[code]


_FOLDING_TABLE = _FoldingTable()
