"""Find the texts for which a tokenizer can emit its unknown token, without tokenizing them."""

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from tokenizers import Tokenizer, models, pre_tokenizers

_ASCII = frozenset(map(chr, range(128)))
_COMBINING = regex.compile(r"[\p{M}\p{GCB=V}\p{GCB=T}]")
"""Marks and Hangul jamo, which a normalizer may compose with the preceding character."""


class UnknownTokenFilter:
    """WordPiece and Unigram emit no unknown token for a text if each of its characters is a token by itself.

    The filter has false positives, but no false negatives. With any other tokenizer, it selects every text.
    """

    def __init__(self, tokenizer: Tokenizer, unknown_id: int) -> None:
        self._tokenizer, self._is_known = tokenizer, cache(self._check_character)
        self._unknown_token = tokenizer.id_to_token(unknown_id)
        model, splits_words = tokenizer.model, isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        self._is_supported = isinstance(model, models.Unigram) or (isinstance(model, models.WordPiece) and splits_words)
        self._prefix = getattr(model, "continuing_subword_prefix", "")
        self._max_word_length = getattr(model, "max_input_chars_per_word", None)

    def find_candidates(self, texts: pa.Array, strings: list[str]) -> np.ndarray:
        """Return the indices of the `texts` that can hold an unknown token. `strings` has the same texts."""
        if not self._is_supported:
            return np.arange(len(texts))
        characters = _ASCII.union(*(string for string in strings if not string.isascii()))
        patterns = [rf"\x{{{ord(character):x}}}" for character in characters if not self._is_known(character)]
        mask = pc.match_substring_regex(texts, "|".join([rf"(?i:\Q{self._unknown_token}\E)", *patterns]))
        if self._max_word_length:
            long_word = f"[^ ]{{{min(self._max_word_length, 1000)}}}"  # RE2 allows at most 1000 repetitions
            mask = pc.or_(mask, pc.match_substring_regex(texts.cast(pa.large_binary()), long_word))
        return np.flatnonzero(mask.to_numpy(zero_copy_only=False))

    def _check_character(self, character: str) -> bool:
        """Return whether the normalized `character` is a token both at the start of a word and inside one."""
        normalizer, splitter = self._tokenizer.normalizer, self._tokenizer.pre_tokenizer
        normalized = normalizer.normalize_str(character * 2) if normalizer else character * 2
        # Word lengths are bounded by their UTF-8 bytes, so normalization must not expand a character beyond those.
        if len(normalized) > 2 * len(character.encode()) or _COMBINING.match(unicodedata.normalize("NFKD", character)):
            return False
        words = [word for word, _ in splitter.pre_tokenize_str(normalized)] if splitter else [normalized]
        tokens = [self._prefix * bool(index) + letter for word in words for index, letter in enumerate(word)]
        return all(self._tokenizer.model.token_to_id(token) is not None for token in tokens)
