"""Cut texts into pieces that fit a model's window, and group the pieces into batches of about equal work."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

FEW_TOKENS = 7
"""The mean of so few tokens does not average rounding errors away, so such pieces get batches of their own."""


class Piece(NamedTuple):
    text_index: int
    """The index of its text in the batch."""
    text: str
    """Without the prompt."""
    ids: list[int]
    """What the model reads: special tokens, the prompt's, its own, and special tokens again."""
    tokens: range
    """Where its own tokens are in the encoding of the prompt and the whole text."""
    share: float
    """Of its text's tokens."""


Batch = Sequence[Piece]


class Cutter:
    def __init__(self, tokenizer: Tokenizer, window: int, prompt: str) -> None:
        self.tokenizer, self.prompt = tokenizer, prompt
        sample = tokenizer.encode("a")
        text_tokens = [index for index, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        self.head, self.tail = sample.ids[: text_tokens[0]], sample.ids[text_tokens[-1] + 1 :]
        self.capacity = window - len(self.head) - len(self.tail)
        self._prompt_ids = tokenizer.encode(prompt.rstrip(), add_special_tokens=False).ids

    def tokenize_texts(self, texts: Sequence[str]) -> list[Encoding]:
        return self.tokenizer.encode_batch([self.prompt + text for text in texts], add_special_tokens=False)

    def cut_texts(self, texts: Sequence[str], encodings: Sequence[Encoding]) -> list[Piece]:
        """Return the pieces in the order of `texts`. A blank text has no piece."""
        indices = (index for index, text in enumerate(texts) if text.strip())
        return [piece for index in indices for piece in self._cut_text(index, texts[index], encodings[index])]

    def _cut_text(self, text_index: int, text: str, encoding: Encoding) -> Iterator[Piece]:
        ids, first = encoding.ids, len(self._prompt_ids)
        if ids[:first] != self._prompt_ids:  # the prompt's last token has merged with the text's first
            first = sum(prompt_id == token_id for prompt_id, token_id in zip(self._prompt_ids, ids, strict=False))
        if first < len(ids) <= self.capacity:
            yield Piece(text_index, text, self.head + ids + self.tail, range(first, len(ids)), 1)
            return
        spans, shift = encoding.offsets, len(self.prompt)
        for tokens in self._split_between_words(encoding.word_ids, first):
            part = text[max(spans[tokens[0]][0] - shift, 0) : spans[tokens[-1]][1] - shift]
            input_ids = self.head + ids[:first] + ids[tokens.start : tokens.stop] + self.tail
            yield Piece(text_index, part, input_ids, tokens, len(tokens) / (len(ids) - first))

    def _split_between_words(self, words: list[int | None], first: int) -> Iterator[range]:
        start = first
        while start < len(words):
            stop = start + self._get_piece_length(len(words) - start, max(self.capacity - first, 1))
            if stop < len(words):
                stop = next((n for n in range(stop, start, -1) if words[n] != words[n - 1]), stop)
            yield range(start, stop)
            start = stop

    def _get_piece_length(self, remaining: int, capacity: int) -> int:
        """Return the length of equal pieces: no short remainder lacks context, and attention costs least."""
        return ceil(remaining / ceil(remaining / capacity))


class FirstCutter(Cutter):
    """Version 1 filled each window in turn, and tokenized each piece again, after the model's default prompt."""

    def __init__(self, tokenizer: Tokenizer, window: int, prompt: str) -> None:
        super().__init__(tokenizer, window, "")
        self._default_prompt = prompt

    def cut_texts(self, texts: Sequence[str], encodings: Sequence[Encoding]) -> list[Piece]:
        pieces = []
        for text_index, (text, encoding) in enumerate(zip(texts, encodings, strict=True)):
            spans = encoding.offsets
            for tokens in self._split_between_words(encoding.word_ids, 0):
                part = text[spans[tokens[0]][0] : spans[tokens[-1]][1]]
                ids = self.tokenize_texts([self._default_prompt + part])[0].ids[: self.capacity]
                pieces.append(Piece(text_index, part, self.head + ids + self.tail, tokens, len(tokens) / len(spans)))
        return pieces

    def _get_piece_length(self, remaining: int, capacity: int) -> int:
        return min(remaining, capacity)


def batch_by_length(pieces: Sequence[Piece], tokens: int) -> Iterator[Batch]:
    """Yield batches of pieces, longest first, of at most `tokens` with padding, and a 32nd of that as padding."""
    ordered, start = sorted(pieces, key=lambda piece: -len(piece.ids)), 0
    lengths = np.array([len(piece.ids) for piece in ordered])
    while start < len(ordered):
        longest = lengths[start]
        candidates = lengths[start : start + max(tokens // longest, 1)]
        fits = (np.cumsum(longest - candidates) <= tokens / 32) & ((candidates > FEW_TOKENS) == (longest > FEW_TOKENS))
        yield ordered[start : (start := start + int(fits.sum()))]


def pack_pieces(pieces: Sequence[Piece], token_count: int) -> Iterator[Batch]:
    """Yield the pieces in order, in equal batches of at most about `token_count` tokens, without padding."""
    if pieces:
        ends = np.cumsum([len(piece.ids) for piece in pieces])
        limits = np.linspace(0, ends[-1], ceil(ends[-1] / token_count) + 1)
        yield from (pieces[start:stop] for start, stop in pairwise(np.unique(ends.searchsorted(limits, "right"))))


def pad_batch(batch: Batch, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the padded ids, and a mask that is False for padding. Both are [pieces, tokens]."""
    lengths = np.array([len(piece.ids) for piece in batch])
    is_token = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(is_token.shape, padding, np.int64)
    ids[is_token] = [token for piece in batch for token in piece.ids]
    return ids, is_token
