"""Look up word vectors: the mean of a word's own row and the rows of its character n-grams."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featurizers.errors import require_extra
from featurizers.models.embedder import Embedder, WordModel
from featurizers.pooling.blocks import Layout, VectorBlock, View
from featurizers.text.characters import locate_ngrams
from featurizers.text.matrices import add_weighted_rows
from featurizers.text.tokenizing import lowercase_text
from featurizers.text.word_index import WordIndex, list_spellings
from featurizers.text.words import Words

_WORDS_HASHED = 16_384
_WORDS_GATHERED = 128
"""Small enough that the gathered rows stay in the CPU cache until they are averaged."""
_END_OF_LINE = b"</s>"
_FNV_OFFSET, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)


class StaticModel(WordModel):
    """A `WordModel` whose vector for a word is always the same. It takes words in UTF-8."""

    def get_vectors(self, words: list[bytes]) -> np.ndarray:
        """Return [words, dimension] for the distinct `words`."""
        raise NotImplementedError

    def contains_words(self, words: list[bytes]) -> np.ndarray:
        """Return a mask of the `words` that are in the vocabulary."""
        raise NotImplementedError

    def get_dimension(self, view: View) -> int:
        return self.get_vectors([]).shape[1]

    def embed_words(self, words: Words, views: Collection[View], holds_texts: bool = False) -> Iterator[VectorBlock]:
        tokens = np.arange(len(words.ids), dtype=np.int32)
        layout = Layout(np.arange(len(words)), words.offsets, tokens, words.ids, len(tokens))
        table = self.get_vectors(list_spellings(words.distinct))
        return (VectorBlock(view, slice(None), layout, table) for view in views)


@dataclass(frozen=True)
class MappedModel(StaticModel):
    index: WordIndex
    matrix: np.ndarray
    """[words + buckets, 4 * dimension] bytes. Not floats, which NumPy would copy whole if the file misaligns them."""
    ngram_lengths: range = range(0)

    def contains_words(self, words: list[bytes]) -> np.ndarray:
        return self.index.find_words(words) >= 0

    def get_vectors(self, words: list[bytes]) -> np.ndarray:
        table = np.empty((len(words), self.matrix.shape[1] // 4), np.float32)
        for start in range(0, len(words), _WORDS_HASHED):
            self._write_vectors(words[start : start + _WORDS_HASHED], table[start : start + _WORDS_HASHED])
        return table

    def _write_vectors(self, words: list[bytes], table: np.ndarray) -> None:
        word_rows, (hashes, offsets) = self.index.find_words(words), _hash_ngrams(words, self.ngram_lengths)
        ngram_rows = hashes % (len(self.matrix) - len(self.index)) + np.int64(len(self.index))
        is_known, ngram_counts = word_rows >= 0, offsets[1:] - offsets[:-1]
        shares = 1 / np.maximum(ngram_counts + is_known, 1).astype(np.float32)
        word_shares = (shares * is_known)[:, None]
        if _END_OF_LINE in words:  # fastText gives it no n-grams
            index = words.index(_END_OF_LINE)
            word_shares[index], shares[index] = is_known[index], 0
        for first in range(0, len(words), _WORDS_GATHERED):
            chunk, bounds = slice(first, first + _WORDS_GATHERED), offsets[first : first + _WORDS_GATHERED + 1]
            np.multiply(self._gather_rows(word_rows[chunk]), word_shares[chunk], out=table[chunk])
            vectors = self._gather_rows(ngram_rows[bounds[0] : bounds[-1]])
            ngram_shares = shares[chunk].repeat(ngram_counts[chunk])
            add_weighted_rows(table[chunk], vectors, np.arange(len(vectors)), ngram_shares, bounds - bounds[0])

    def _gather_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.matrix.take(rows, axis=0).view("<f4")


class QuantisedModel(StaticModel):
    """An `.ftz` file. These are small, so the `fasttext` package reads them."""

    def __init__(self, path: Path) -> None:
        require_extra("fasttext", ["fasttext"], f"The quantized model {path}")
        import fasttext

        self.model = fasttext.load_model(str(path))

    def get_vectors(self, words: list[bytes]) -> np.ndarray:
        rows = [self.model.get_word_vector(word.decode()) for word in words]
        return np.array(rows, np.float32).reshape(len(words), self.model.get_dimension())

    def contains_words(self, words: list[bytes]) -> np.ndarray:
        return np.array([self.model.get_word_id(word.decode()) >= 0 for word in words], bool)


@dataclass(frozen=True)
class LowerCaseFallback(StaticModel):
    """Gives a word without a vector that of its lower case. Many published vocabularies have no capitals."""

    model: StaticModel

    def get_vectors(self, words: list[bytes]) -> np.ndarray:
        table = self.model.get_vectors(words)
        if len(candidates := (table[:, 0] == 0).nonzero()[0]):  # saves reading the whole table
            zero_rows = candidates[~table[candidates].any(axis=1)]
            if (lowered := _lowercase_words(original := [words[n] for n in zero_rows.tolist()])) != original:
                table[zero_rows] = self.model.get_vectors(lowered)
        return table

    def contains_words(self, words: list[bytes]) -> np.ndarray:
        return self.model.contains_words(words) | self.model.contains_words(_lowercase_words(words))


class StaticEmbedder(Embedder):
    model: StaticModel

    @property
    def counts(self) -> dict[str, int]:
        """The word counts of the last batch, computed on access so that prediction skips them."""
        if (words := self.last_words) is None:
            return {}
        unknown = ~self.model.contains_words(list_spellings(words.distinct))
        return {"words": len(words.ids), "unknown_words": int(np.count_nonzero(unknown[words.ids]))}


def _lowercase_words(words: list[bytes]) -> list[bytes]:
    return lowercase_text(b" ".join(words).decode()).encode().split(b" ") if words else []


def _hash_ngrams(words: list[bytes], lengths: range) -> tuple[np.ndarray, np.ndarray]:
    """Return fastText's 32-bit FNV-1a hash of each n-gram of each "<word>", and each word's offset in them."""
    byte_values, starts, sizes, offsets = locate_ngrams(words, b"<>", lengths)
    widened = byte_values.astype(np.uint32)  # fastText widens bytes as signed, and every published model depends on it
    hashes = _FNV_OFFSET.repeat(len(starts))
    for byte in range(sizes.max(initial=0)):
        updated = (hashes ^ widened[byte:].take(starts, mode="clip")) * _FNV_PRIME
        hashes = updated if byte < lengths.start else np.where(sizes > byte, updated, hashes)
    return hashes, offsets
