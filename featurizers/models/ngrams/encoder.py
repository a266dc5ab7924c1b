"""The sparse methods: the weighted terms of one or more vocabularies, side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from featurizers.errors import InputError
from featurizers.features import Features, stack_columns
from featurizers.models.encoder import Attributions, ProgressCallback, ignore_progress
from featurizers.prediction.linear import Linear
from featurizers.text.characters import CharacterVocabularyRules
from featurizers.text.vocabulary import Vocabulary
from featurizers.text.weighting import Weighting
from featurizers.text.words import Words, compute_offsets


class NgramEncoder:
    def __init__(self, method: str, weightings: Sequence[Weighting], vocabularies: Mapping[str, Vocabulary]) -> None:
        """The weightings all split texts in the same way."""
        self.method, self.split = method, weightings[0].counting.split
        self.parts = [_VocabularyColumns(weighting, vocabularies[weighting.vocabulary]) for weighting in weightings]
        if not any(len(part.vocabulary) for part in self.parts):
            raise InputError(f"{method} has no features: no term occurs in two or more different training texts.")

    def encode_texts(self, texts: pa.Array, advance: ProgressCallback = ignore_progress) -> dict[str, Features]:
        return {self.method: self.encode_words(self.split(texts))}

    def encode_words(self, words: Words) -> sparse.csr_array:
        blocks = [part.weighting.compute_features(part.count_terms(words), part.weights) for part in self.parts]
        return stack_columns(blocks)

    def compute_attributions(self, texts: pa.Array, classifiers: Mapping[str, Linear]) -> dict[str, Attributions]:
        words, linear = self.split(texts), classifiers[self.method]
        spellings, text_indices, blocks = zip(*(part.compute_shares(words) for part in self.parts), strict=True)
        shares, all_text_indices = sparse.block_diag(blocks, format="csr"), np.concatenate(text_indices)
        shares = shares if linear.columns is None else shares[:, linear.columns]
        used = np.flatnonzero(np.diff(shares.indptr))
        used = used[np.argsort(all_text_indices[used], kind="stable")]
        terms = pa.concat_arrays([part.cast(pa.large_string()) for part in spellings]).take(used).dictionary_encode()
        offsets = compute_offsets(np.bincount(all_text_indices[used], minlength=len(words)))
        attributed = Words(terms.dictionary, terms.indices.to_numpy(), offsets)
        return {self.method: Attributions(attributed, shares[used] @ linear.coef)}


class _VocabularyColumns:
    """The columns of one vocabulary."""

    def __init__(self, weighting: Weighting, vocabulary: Vocabulary) -> None:
        self.weighting, self.vocabulary = weighting, vocabulary
        self.count_terms = weighting.counting.create_term_counter(vocabulary)
        self.weights = weighting.compute_weights(vocabulary.texts, vocabulary.table["texts"].to_numpy())

    def compute_shares(self, words: Words) -> tuple[pa.Array, np.ndarray, sparse.csr_array]:
        """Return the credited strings, their text indices, and their shares [credited, terms] of the features.

        A run of words is credited itself. A run of characters is credited to the words that hold it, in equal parts.
        """
        counts, columns = self.count_terms(words), len(self.vocabulary)
        features = self.weighting.compute_features(counts.copy(), self.weights).tocoo()
        if not isinstance(self.weighting.counting, CharacterVocabularyRules):
            by_term = sparse.csr_array((features.data, features.col, np.arange(counts.nnz + 1)), (counts.nnz, columns))
            return self.vocabulary.terms.take(features.col), features.row, by_term
        by_token = self.count_terms(Words(words.distinct, words.ids, np.arange(len(words.ids) + 1)))
        text_indices = words.get_text_indices()
        cells = np.repeat(text_indices.astype(np.int64), np.diff(by_token.indptr)) * columns + by_token.indices
        indices = np.searchsorted(features.row.astype(np.int64) * columns + features.col, cells)
        by_token.data *= (features.data / counts.data)[indices]
        return words.distinct.take(words.ids), text_indices, by_token
