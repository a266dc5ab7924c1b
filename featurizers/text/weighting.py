"""From counts of terms to features."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from featurizers.text.vocabulary import VocabularyRules, compute_idf

TermScale = Literal["log-count ratio", "contrast"]


@dataclass(frozen=True)
class Weighting:
    """How the terms of one vocabulary become columns. A method with several has their columns side by side."""

    vocabulary: str
    counting: VocabularyRules
    idf_power: float = 1
    """0 records only whether a term occurs. Otherwise every text's values are scaled to length 1."""
    sublinear: bool = True

    def compute_weights(self, texts: int, document_frequencies: np.ndarray) -> np.ndarray:
        """Return each term's IDF weight, given its `document_frequencies` in `texts` training texts."""
        return (compute_idf(texts, document_frequencies) ** self.idf_power).astype(np.float32)

    def compute_features(self, counts: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
        """Convert `counts` to features in place."""
        if not self.idf_power:
            counts.data[:] = 1
        elif self.sublinear:
            np.log(counts.data, out=counts.data)
            counts.data += 1
        return self.apply_weights(counts, weights)

    def apply_weights(self, matrix: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
        """Multiply each column by its weight and normalize each row to length 1, in place."""
        if self.idf_power:
            matrix.data *= weights.take(matrix.indices)
            terms = matrix.indptr[1:] - matrix.indptr[:-1]
            rows = terms.nonzero()[0]
            matrix.data /= np.sqrt(np.add.reduceat(matrix.data**2, matrix.indptr[rows])).repeat(terms[rows])
        return matrix
