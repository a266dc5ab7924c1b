"""A column of texts as one byte array, which NumPy processes many times faster than Python does each text."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.text.tokenizing import normalize_punctuation, view_bytes

_RUN_SEPARATOR = "\0\1"
"""Cannot occur inside a run, which never has two consecutive ASCII characters."""


@dataclass(frozen=True)
class TextBytes:
    octets: np.ndarray
    offsets: np.ndarray
    """The start offset of each text, followed by the end offset of the last."""

    @classmethod
    def from_arrow(cls, texts: pa.LargeStringArray) -> TextBytes:
        return cls(*view_bytes(texts))

    def to_arrow(self) -> pa.LargeStringArray:
        buffers = pa.py_buffer(self.offsets), pa.py_buffer(self.octets)
        return pa.LargeStringArray.from_buffers(len(self.offsets) - 1, *buffers)

    def count_spaces(self) -> np.ndarray:
        return np.diff(create_prefix_counter(self.octets == ord(" "))(self.offsets))

    def prepend_spaces(self) -> TextBytes:
        """Return the texts with a leading space each, so that no word spans two texts."""
        space, empty = (pa.scalar(text, pa.large_string()) for text in (" ", ""))
        return TextBytes.from_arrow(pc.binary_join_element_wise(empty, self.to_arrow(), space))

    def normalize_texts(self) -> pa.LargeStringArray:
        """Return the texts without whitespace, and with normalized Unicode and quotation marks."""
        plain = self.transform_non_ascii(normalize_typography)
        is_kept = plain.octets != ord(" ")
        for space in b"\t\r\n":
            is_kept &= plain.octets != space
        return TextBytes(plain.octets.compress(is_kept), create_prefix_counter(is_kept)(plain.offsets)).to_arrow()

    def transform_non_ascii(self, transform: Callable[[str], str]) -> TextBytes:
        """Apply `transform` to each run of non-ASCII characters, with the preceding character (an accent's base).

        Only the distinct runs are converted to Python strings; most texts have few.
        """
        if not self._byte_segments:
            return self
        segments, is_run, runs = self._byte_segments
        distinct = transform(_RUN_SEPARATOR.join(runs.dictionary.to_pylist())).split(_RUN_SEPARATOR)
        changed = pa.array(distinct, pa.large_string()).take(runs.indices)
        result = TextBytes.from_arrow(pc.replace_with_mask(segments.to_arrow(), is_run, changed))
        return TextBytes(result.octets, result.offsets[np.searchsorted(segments.offsets, self.offsets)])

    @cached_property
    def _byte_segments(self) -> tuple[TextBytes, np.ndarray, pa.DictionaryArray] | None:
        """Return the texts split at each non-ASCII run, a mask of the runs, and the runs. Return None for ASCII."""
        if not len(non_ascii := np.flatnonzero(self.octets >= 128)):
            return None
        starts = non_ascii[np.diff(non_ascii, prepend=-2) > 1]
        ends = non_ascii[np.diff(non_ascii, append=2**62) > 1] + 1
        bounds = np.sort(np.concatenate([np.maximum(starts - 1, 0), ends, self.offsets]))
        segments, is_run = TextBytes(self.octets, bounds), self.octets[bounds[1:] - 1] >= 128
        return segments, is_run, segments.to_arrow().filter(is_run).dictionary_encode()


def normalize_typography(text: str) -> str:
    return normalize_punctuation(unicodedata.normalize("NFKC", text))


def create_prefix_counter(mask: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that counts the true values of `mask` before each of the given indices."""
    packed = np.packbits(mask, bitorder="little")
    bits = np.concatenate([packed, np.zeros(8 - len(packed) % 8, np.uint8)]).view("<u8")
    totals = np.cumsum(np.bitwise_count(bits), dtype=np.int64)
    return lambda index: totals[index >> 6] - np.bitwise_count(bits[index >> 6] >> (index & 63).astype(np.uint64))
