"""What counts as a word, in each recipe."""

import html
import re
import unicodedata
from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from featurizers.text.batches import fits_in_batch
from featurizers.text.words import Words

Recipe = Literal["tuned", "plain"]
RECIPES = ("tuned", "plain")

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Scripts written without spaces. The tuned recipe takes each of their characters as a word."""

_SHORT_BATCH_BYTES = 4_000
"""Up to this size, Python splits a batch faster than Arrow, whose calls have a high fixed cost."""
_HTML_BREAK = re.compile(r"(?i)</?(br|p)[\t\n\f\r ]*/?>")
_ENTITY = re.compile(r"&#?\w+;")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\ufeff]")
_ASCII_EQUIVALENTS = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2013": "-", "\u2014": "-"}
_TYPOGRAPHY = re.compile("|".join(_ASCII_EQUIVALENTS))
_SPLIT_OFF = regex.compile(
    rf"""(?V1x)(
        [^a-zA-Z\n]                                 # first, so that the search skips most characters quickly
        (?: (?<=\w') [a-zA-Z]+                      # "don 't", as in the text that trained fastText and ELMo
          | (?<=[^\s[\w--[{UNSPACED}]]]) \p{{M}}*   # a symbol or an unspaced character, with its combining marks
        )
    )"""
)
"""What is a tuned word even without spaces around it. All other words are runs of letters and digits."""
_SCIKIT_LEARN_WORD = re.compile(r"\w\w+|\n")


def split_on_whitespace(texts: pa.Array) -> Words:
    """Split like `str.split()`."""
    if fits_in_batch(texts, _SHORT_BATCH_BYTES):
        return Words.from_python([text.split() for text in texts.to_pylist()])
    return Words.from_lists(pc.utf8_split_whitespace(texts))


def split_on_spaces(texts: pa.Array) -> Words:
    """Split like the TF-Hub ELMo module, for which a tab or a line break is part of a word."""
    return Words.from_lists(pc.split_pattern(texts, " "))


def split_like_scikit_learn(texts: pa.Array) -> Words:
    """Split like `CountVectorizer(stop_words="english")`."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    def insert_spaces(lines: str) -> str:
        return " ".join([word for word in _SCIKIT_LEARN_WORD.findall(lines.lower()) if word not in ENGLISH_STOP_WORDS])

    if fits_in_batch(texts, _SHORT_BATCH_BYTES):
        return Words.from_python([insert_spaces(text).split() for text in texts.to_pylist()])
    return _refine_chunks(split_on_whitespace(texts), insert_spaces)


def split_tuned(texts: pa.Array, lowercase: bool = False) -> Words:
    """Resolve HTML breaks and entities, normalize to NFC, and split off punctuation."""

    def insert_spaces(lines: str) -> str:
        lines = _ENTITY.sub(lambda entity: html.unescape(entity[0]).replace("\n", " "), lines)
        lines = unicodedata.normalize("NFC", _INVISIBLE.sub("", lines))
        lines = " ".join(_SPLIT_OFF.split(normalize_punctuation(lines)))
        return lowercase_text(lines) if lowercase else lines

    if fits_in_batch(texts, _SHORT_BATCH_BYTES):
        return Words.from_python([insert_spaces(_HTML_BREAK.sub(" ", text)).split() for text in texts.to_pylist()])
    if (view_bytes(texts)[0] == ord("<")).any():  # faster than a search that finds nothing
        texts = pc.replace_substring_regex(texts, _HTML_BREAK.pattern, " ")
    return _refine_chunks(_split_chunks(texts), insert_spaces)


def lowercase_text(text: str) -> str:
    """Lowercase like Arrow, which maps each character by itself. `str.lower` differs, as for a final sigma."""
    return text.lower() if text.isascii() else pc.utf8_lower(text).as_py()


def normalize_punctuation(text: str) -> str:
    """Return `text` with ASCII quotation marks and dashes."""
    return _TYPOGRAPHY.sub(lambda mark: _ASCII_EQUIVALENTS[mark[0]], text)


def split_for_embedding(texts: pa.Array, recipe: Recipe, lowercase: bool = False) -> Words:
    if recipe == "tuned":
        return split_tuned(texts, lowercase)
    return split_on_whitespace(texts).lowercase_words() if lowercase else split_on_whitespace(texts)


def view_bytes(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return views `byte_values` and `bounds`: text `i` is `byte_values[bounds[i]:bounds[i + 1]]` in UTF-8."""
    large = texts if texts.type == pa.large_string() else texts.cast(pa.large_string())
    _, offsets, data = large.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(large) + 1, 8 * large.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def _split_chunks(texts: pa.Array) -> Words:
    """Split the texts before ASCII whitespace and common punctuation, which no tuned word spans.

    The chunks stay in the texts' buffer, so this is several times faster than Arrow's splitting.
    """
    byte_values, bounds = view_bytes(texts)
    is_cut = np.empty(len(byte_values) + 1, bool)
    np.logical_or(byte_values <= ord('"'), byte_values >> 3 == ord("(") >> 3, out=is_cut[:-1])  # and ()*+,-./
    is_cut[bounds] = True
    cuts = is_cut.nonzero()[0]
    chunks = pa.LargeStringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(byte_values))
    encoded = chunks.dictionary_encode()
    return Words(encoded.dictionary, encoded.indices.to_numpy(), cuts.searchsorted(bounds))


def _refine_chunks(chunks: Words, insert_spaces: Callable[[str], str]) -> Words:
    """Run slow rules on the distinct chunks only, one per line. `insert_spaces` must keep the line breaks."""
    # Joined and split by Arrow: a Python string for each chunk would hold the interpreter lock.
    trimmed = pc.utf8_ltrim_whitespace(chunks.distinct)
    line_break = pa.scalar("\n", trimmed.type)
    lines = pc.binary_join(pa.LargeListArray.from_arrays([0, len(trimmed)], trimmed), line_break)[0].as_py()
    respaced = pc.split_pattern(pa.array([insert_spaces(lines)], trimmed.type), "\n").values
    return chunks.substitute_words(split_on_whitespace(respaced))
