"""Join a tokenizer's word pieces into the words that a reader sees."""

import unicodedata
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
from tokenizers import Encoding

from featurizers.models.transformer.pieces import Piece
from featurizers.text.words import Words


class TokenWordMap:
    def __init__(
        self, texts: Sequence[str], encodings: Sequence[Encoding], pieces: Sequence[Piece], shift: int
    ) -> None:
        """The encodings' offsets count `shift` characters of prompt before each text."""
        text_words: list[list[str]] = [[] for _ in texts]
        self._word_indices: dict[int, np.ndarray] = {}
        word_count = 0
        for text_index, group in groupby(pieces, lambda piece: piece.text_index):
            first, encoding = next(group).tokens.start, encodings[text_index]
            spans = [(max(start - shift, 0), max(stop - shift, 0)) for start, stop in encoding.offsets[first:]]
            text_words[text_index], indices = _join_tokens(texts[text_index], spans, encoding.word_ids[first:])
            self._word_indices[text_index] = word_count + np.array([0] * first + indices)
            word_count += len(text_words[text_index])
        self.words = Words.from_lists(pa.array(text_words, pa.large_list(pa.large_string())))

    def get_word_indices(self, piece: Piece) -> np.ndarray:
        """Return the index in `words.ids` of each of the piece's own tokens."""
        return self._word_indices[piece.text_index][piece.tokens.start : piece.tokens.stop]


def _join_tokens(text: str, spans: list[tuple[int, int]], groups: list[int | None]) -> tuple[list[str], list[int]]:
    """Return the words, and each token's word index. Punctuation separates words, whatever `groups` says."""
    words: list[range] = []
    indices = []
    for index, (start, stop) in enumerate(spans):
        last = words[-1] if words else range(0)
        is_blank = not last or text[last[-1]].isspace()  # so far only a token for the space before a word
        is_same_character = stop <= last.stop  # a further byte of it
        is_same_word = groups[index] == groups[index - 1] and not _has_separator(text[start - 1 : start + 1])
        if words and (is_blank or is_same_character or is_same_word):
            words[-1] = range(last.start, max(stop, last.stop))
        else:
            words.append(range(start, stop))
        indices.append(len(words) - 1)
    return [text[word.start : word.stop].strip() or " " for word in words], indices


def _has_separator(characters: str) -> bool:
    return any(unicodedata.category(character)[0] in "PSZ" for character in characters)
