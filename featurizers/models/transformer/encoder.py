"""Texts to features through a transformer, whichever library runs it. A long text is read in pieces."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, starmap
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from featurizers.features import Features
from featurizers.models.encoder import Attributions, ProgressCallback, ignore_progress
from featurizers.models.transformer.config import Config
from featurizers.models.transformer.credits import TokenWordMap
from featurizers.models.transformer.pieces import Batch, Cutter, FirstCutter, Piece
from featurizers.prediction.linear import Linear
from featurizers.text.batches import find_batch_bounds
from featurizers.threads import interleave_streams


class Network(Protocol):
    """A loaded model. With `inner`, its inner layers come before its last, side by side."""

    config: Config
    tokenizer: Tokenizer
    """It neither pads nor truncates."""
    window: int
    width: int
    """Of the model's own vector."""
    chunk_bytes: int | None
    """On a GPU: how much text is tokenized at a time, while the device works on the text before it."""

    def group_pieces(self, pieces: Sequence[Piece], precision: str) -> list[Batch]:
        """Return the pieces in batches that suit this network."""

    def compute_vectors(
        self, batches: Sequence[Batch], prompt: str, inner: bool, precision: str
    ) -> Iterator[np.ndarray]:
        """Yield for each batch [pieces, features]: each inner layer's mean, then the model's own vector."""

    def compute_states(self, batches: Sequence[Batch], inner: bool, precision: str) -> Iterator[Any]:
        """Yield for each batch each piece's [tokens, features], which may be padded on the right."""


class TransformerEncoder:
    def __init__(self, network: Network, method: str, precision: str, prompt: str, inner: bool) -> None:
        self.network, self.method, self.precision, self.prompt, self.inner = network, method, precision, prompt, inner
        self.cutter = Cutter(network.tokenizer, network.window, prompt)
        self.normalizes = network.config.normalized
        self.own = slice(-network.width, None)
        """The columns of the model's own vector."""
        self.counts = {"texts_in_pieces": 0}
        """How many of the last batch's texts were longer than the window."""

    def encode_texts(self, texts: pa.Array, advance: ProgressCallback = ignore_progress) -> dict[str, Features]:
        """Return for each text the mean of its pieces' vectors, weighted by their tokens."""
        features, split_rows = None, set[int]()
        for start, stop, batches, results in self._start_chunks(texts):
            token_counts = [sum(len(piece.ids) for piece in batch) for batch in batches]
            share_per_token = (stop - start) / max(len(texts) * sum(token_counts), 1)
            for batch, vectors, token_count in zip(batches, results, token_counts, strict=True):
                if features is None:
                    features = np.zeros((len(texts), vectors.shape[1]), np.float32)
                rows = start + np.array([piece.text_index for piece in batch])
                is_whole = np.array([piece.share == 1 for piece in batch])
                features[rows[is_whole]] = vectors[is_whole]
                for index in np.flatnonzero(~is_whole).tolist():
                    features[rows[index]] += batch[index].share * vectors[index]
                split_rows.update(rows[~is_whole].tolist())
                advance(token_count * share_per_token)
        if features is None:  # only a text shows how wide some models' vectors are
            features = np.zeros((len(texts), self.encode_texts(pa.array(["a"]))[self.method].shape[1]), np.float32)
        if self.normalizes:
            features[list(split_rows), self.own] /= compute_norms(features[list(split_rows), self.own])
        self.counts = {"texts_in_pieces": len(split_rows)}
        return {self.method: features}

    def _start_chunks(self, texts: pa.Array) -> Iterator[tuple[int, int, list[Batch], Iterator[np.ndarray]]]:
        """Yield each chunk's first and end row, its batches, and their vectors, which may still be on the device."""

        def tokenize_chunk(start: int, stop: int) -> tuple[int, int, list[Batch]]:
            strings = texts[start:stop].to_pylist()
            pieces = self.cutter.cut_texts(strings, self.cutter.tokenize_texts(strings))
            return start, stop, self.network.group_pieces(pieces, self.precision)

        def start_chunk(start: int, stop: int, batches: list[Batch]) -> tuple[int, int, list[Batch], Any]:
            return start, stop, batches, self.network.compute_vectors(batches, self.prompt, self.inner, self.precision)

        if not self.network.chunk_bytes:
            return iter([start_chunk(*tokenize_chunk(0, len(texts)))])
        bounds = list(pairwise(find_batch_bounds(pc.binary_length(texts).to_numpy(), self.network.chunk_bytes)))
        # With two threads, the tokenizer's cores stay busy while one of the threads holds the interpreter lock.
        tokenized = interleave_streams([starmap(tokenize_chunk, bounds[thread::2]) for thread in range(2)], ahead=2)
        return interleave_streams([starmap(start_chunk, tokenized)], ahead=3)

    def compute_attributions(self, texts: pa.Array, classifiers: Mapping[str, Linear]) -> dict[str, Attributions]:
        """Return the credits of a mean-pooled model, whose vector is a weighted sum of its tokens' states."""
        if self.method not in classifiers or self.network.config.pooling != "mean":
            return {}
        linear, strings = classifiers[self.method], texts.to_pylist()
        encodings = self.cutter.tokenize_texts(strings)
        pieces = self.cutter.cut_texts(strings, encodings)
        words = TokenWordMap(strings, encodings, pieces, len(self.cutter.prompt))
        # The own vector's part is kept apart, because a long text's length is known only after its last piece.
        rest, own = np.zeros((2, len(words.words.ids), linear.coef.shape[1]), np.float32)
        vectors = np.zeros((len(texts), self.network.width), np.float32)
        inner, centre = slice(self.own.start), linear.baseline_scores - linear.intercept
        for piece, terms in self._compute_terms(pieces):
            vectors[piece.text_index] += terms[:, self.own].sum(axis=0)
            indices = words.get_word_indices(piece)
            np.add.at(own, indices, terms[:, self.own] @ linear.coef[self.own])
            np.add.at(rest, indices, terms[:, inner] @ linear.coef[inner] - centre * piece.share / len(terms))
        if self.normalizes:
            own /= compute_norms(vectors)[words.words.get_text_indices()]
        return {self.method: Attributions(words.words, rest + own)}

    def _compute_terms(self, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, np.ndarray]]:
        """Yield each piece with [its own tokens, features], which sum to what it adds to its text's vector.

        What the prompt and the special tokens add is shared equally by those tokens.
        """
        batches = self.network.group_pieces(pieces, self.precision)
        for batch, block in zip(batches, self.network.compute_states(batches, self.inner, self.precision), strict=True):
            for piece, states in zip(batch, block, strict=True):
                terms = states[: len(piece.ids)] / len(piece.ids)
                if self.normalizes:
                    terms[:, self.own] /= compute_norms(terms[:, self.own].sum(axis=0))
                end = len(terms) - len(self.cutter.tail)
                kept = terms[end - len(piece.tokens) : end]
                yield piece, piece.share * (kept + (terms.sum(axis=0) - kept.sum(axis=0)) / len(kept))


class FirstEncoder(TransformerEncoder):
    """Version 1: the model's own vector without a classification prompt, and no second normalisation of long texts."""

    def __init__(self, network: Network, method: str, precision: str) -> None:
        super().__init__(network, method, precision, network.config.default_prompt, inner=False)
        self.cutter, self.normalizes = FirstCutter(network.tokenizer, network.window, self.prompt), False

    def compute_attributions(self, texts: pa.Array, classifiers: Mapping[str, Linear]) -> dict[str, Attributions]:
        return {}


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the L2 norms of `vectors`, with a positive minimum so that division keeps zero vectors."""
    return np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
