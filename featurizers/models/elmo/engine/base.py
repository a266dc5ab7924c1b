"""Drive the network over a batch: distinct words once, then both directions side by side through packed lanes."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.models.elmo.engine import packing
from featurizers.models.elmo.engine.backend import Tensor, disable_tf32
from featurizers.models.elmo.engine.network import Lstm, WordEncoder
from featurizers.models.elmo.engine.products import Products
from featurizers.models.elmo.layers import ElmoWordModel
from featurizers.models.elmo.weights import Weights
from featurizers.pooling.blocks import VectorBlock, View
from featurizers.text.words import Words, compute_offsets, concatenate_ranges
from featurizers.threads import interleave_streams

BEGIN_TEXT, END_TEXT, BEGIN_WORD, END_WORD, PAD = range(256, 261)


@dataclass(frozen=True)
class Steps:
    """What one direction reads in some steps. All arrays are [steps, lanes]."""

    table_rows: np.ndarray
    """Each word's row in the table of word vectors."""
    carried: np.ndarray
    """0 where a text begins, so that the state is reset, else 1."""
    tokens: np.ndarray
    """-1 for an idle lane, <S> and </S>."""
    texts: np.ndarray


@dataclass(frozen=True)
class PackedBatch:
    words: Words
    packing: packing.Packing
    table: Tensor
    """The distinct words' vectors, on the device."""
    table_rows: np.ndarray
    tokens: np.ndarray
    """Both have an entry for each word that the LSTM reads, text after text."""

    def read_steps(self, start: int, stop: int, direction: int) -> Steps:
        texts, indices, is_first = self.packing.locate_words(start, stop, reverse=bool(direction))
        tokens = np.where(indices < 0, -1, self.tokens[indices])
        return Steps(self.table_rows[indices], (~is_first).astype(np.float32), tokens, texts)


class Engine(ElmoWordModel):
    def __init__(self, weights: Weights, products: Products) -> None:
        self.encoder, self.lstm = WordEncoder(weights, products), Lstm(weights, products)
        self.width, self.options = weights.width, weights.options

    def embed_words(self, words: Words, views: Collection[View], holds_texts: bool = False) -> Iterator[VectorBlock]:
        if not len(words.ids):
            return
        ids, tokens, lengths = _build_sequences(words, self.options.boundaries)
        with disable_tf32():
            table, rows = self._encode_words(_encode_characters(words.distinct, self.options.word_length))
            batch = PackedBatch(words, self._pack_texts(lengths, holds_texts), table, rows[ids], tokens)
            directions = [self._run_direction(batch, direction, views) for direction in range(2)]
            yield from interleave_streams(directions, ahead=len(views) + 1)

    @abstractmethod
    def _encode_words(self, characters: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Return a table of vectors, and each word's row in it."""

    @abstractmethod
    def _pack_texts(self, lengths: np.ndarray, holds_texts: bool) -> packing.Packing: ...

    @abstractmethod
    def _run_direction(self, batch: PackedBatch, direction: int, views: Collection[View]) -> Iterator[VectorBlock]:
        """Yield the columns that the forward (0) or backward (1) direction gives, a run of steps at a time."""

    def _get_first_column(self, view: View, direction: int) -> int:
        return direction * self.width * (1 if view == "own" else 3)


def _encode_characters(words: pa.Array, word_length: int) -> np.ndarray:
    """Return [words + 2, word_length] ids. The two extra rows are <S> and </S>."""
    prefixes = pc.binary_slice(words.cast(pa.large_binary()), 0, word_length - 2)
    lengths = np.append(pc.binary_length(prefixes).to_numpy(), [1, 1])
    byte_values = np.frombuffer(b"".join(prefixes.to_pylist()), np.uint8)
    ids = np.full((len(lengths), word_length), PAD, np.int16)
    ids[:, 0] = BEGIN_WORD
    ids[:, 1:][np.arange(word_length - 1) < lengths[:, None]] = np.append(byte_values, [BEGIN_TEXT, END_TEXT])
    ids[np.arange(len(ids)), lengths + 1] = END_WORD
    return ids


def _build_sequences(words: Words, boundaries: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what the LSTM reads: word ids, the token that each stands for, and each text's length.

    <S> and </S> have the two ids after the distinct words', and the token -1.
    """
    if not boundaries:
        return words.ids, np.arange(len(words.ids)), words.lengths
    offsets = compute_offsets(words.lengths + 2)
    ids, tokens = np.full(offsets[-1], len(words.distinct)), np.full(offsets[-1], -1)
    ids[offsets[1:] - 1] += 1
    inside = concatenate_ranges(offsets[:-1] + 1, words.lengths)
    ids[inside], tokens[inside] = words.ids, np.arange(len(words.ids))
    return ids, tokens, words.lengths + 2
