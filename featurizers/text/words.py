"""Split texts stored as columns, so that each distinct word is handled once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.text.batches import create_strings


@dataclass(frozen=True)
class Words:
    """Text `i` is `distinct[ids[offsets[i]:offsets[i + 1]]]`. A token is one entry of `ids`.

    `distinct` may also hold words that no token uses.
    """

    distinct: pa.Array
    ids: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lists(cls, lists: pa.Array) -> Words:
        """Convert one list of strings per text, dropping empty strings."""
        offsets = lists.offsets.to_numpy().astype(np.int64)
        encoded = lists.values[offsets[0] : offsets[-1]].dictionary_encode()
        words = cls(encoded.dictionary, encoded.indices.to_numpy(), offsets - offsets[0])
        sizes = pc.binary_length(words.distinct).to_numpy()
        return words if sizes.all() else words.filter_words(sizes > 0)

    @classmethod
    def from_python(cls, texts: Sequence[list[str]]) -> Words:
        """As `from_lists`, for so few words that calls to Arrow would take longer than the work."""
        indices: dict[str, int] = {}
        ids = np.array([indices.setdefault(word, len(indices)) for text in texts for word in text], np.int32)
        return cls(create_strings(indices), ids, np.array([0, *accumulate(map(len, texts))]))

    @classmethod
    def concatenate_batches(cls, batches: Sequence[Words]) -> Words:
        encoded = [pa.DictionaryArray.from_arrays(batch.ids, batch.distinct, safe=False) for batch in batches]
        complete = pa.chunked_array(encoded).unify_dictionaries().combine_chunks()
        offsets = compute_offsets(np.concatenate([batch.lengths for batch in batches]))
        return cls(complete.dictionary, complete.indices.to_numpy(), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def get_text_indices(self) -> np.ndarray:
        """Return each token's text index."""
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)

    def iterate_spans(self) -> Iterator[slice]:
        """Return the slice of each text's tokens."""
        return (slice(start, stop) for start, stop in pairwise(self.offsets.tolist()))

    def split_chunks(self, tokens: int) -> list[Words]:
        """Split into at least one chunk of whole texts, of nearly equal token counts."""
        if len(self.ids) <= tokens:
            return [self]
        inner = np.unique(np.searchsorted(self.offsets, np.arange(tokens, len(self.ids), tokens)))
        bounds = [self.offsets[first : last + 1] for first, last in pairwise([0, *inner.tolist(), len(self)])]
        return [Words(self.distinct, self.ids[offsets[0] : offsets[-1]], offsets - offsets[0]) for offsets in bounds]

    def get_token_indices(self, texts: np.ndarray) -> np.ndarray:
        return concatenate_ranges(self.offsets[texts], self.offsets[texts + 1] - self.offsets[texts])

    def filter_words(self, is_kept: np.ndarray) -> Words:
        """Keep only the distinct words that the mask `is_kept` selects, and their tokens."""
        ids = np.where(is_kept, is_kept.cumsum(dtype=np.int32) - 1, -1).take(self.ids)
        dropped_before = np.flatnonzero(ids < 0).searchsorted(self.offsets)
        return Words(self.distinct.filter(is_kept), ids[ids >= 0], self.offsets - dropped_before)

    def substitute_words(self, pieces: Words) -> Words:
        """Replace distinct word `k` everywhere by the words of `pieces`' text `k`."""
        taken = pa.LargeListArray.from_arrays(pieces.offsets, pieces.ids).take(self.ids)
        return Words(pieces.distinct, taken.values.to_numpy(), taken.offsets.to_numpy()[self.offsets])

    def lowercase_words(self) -> Words:
        encoded = pc.utf8_lower(self.distinct).dictionary_encode()
        return Words(encoded.dictionary, encoded.indices.to_numpy().take(self.ids), self.offsets)


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `arange(start, start + length)` for each pair."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
