"""The table of poolings: for each name, its pool, its word weights, and whether it removes a component."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.pooling.blocks import View
from featurizers.pooling.pools import Average, Concat, Max, Median, Pool, PowerMeans
from featurizers.text.tokenizing import Recipe
from featurizers.text.vocabulary import WORD_PAIRS, WORDS, Vocabulary, compute_idf

SIF_SMOOTHING = 1e-3


def _compute_idf_weights(words: pa.Array, vocabulary: Vocabulary, recipe: Recipe) -> np.ndarray:
    if recipe == "tuned":
        return compute_idf(vocabulary.texts, vocabulary.look_up_counts(pc.utf8_lower(words), "texts", unseen=1))
    document_frequencies = vocabulary.look_up_counts(words, "texts", unseen=0)
    return np.where(document_frequencies > 0, compute_idf(vocabulary.texts, document_frequencies), 0)


def _compute_sif_weights(words: pa.Array, vocabulary: Vocabulary, recipe: Recipe) -> np.ndarray:
    counts = vocabulary.look_up_counts(pc.utf8_lower(words), "count", unseen=1)
    return SIF_SMOOTHING / (SIF_SMOOTHING + counts / max(vocabulary.occurrence_count, 1))


@dataclass(frozen=True)
class Pooling:
    pool: type[Pool]
    weigh: Callable[[pa.Array, Vocabulary, Recipe], np.ndarray] | None = None
    layers_apart: bool = True
    """Whether the tuned recipe pools every layer of the model, instead of their mix."""
    removes_component: bool = False

    def get_view(self, recipe: Recipe) -> View:
        return "layers" if self.layers_apart and recipe == "tuned" else "own"

    def get_vocabulary_name(self, recipe: Recipe) -> str | None:
        """Return the name of the vocabulary that `weigh` needs."""
        if self.weigh is None:
            return None
        return WORD_PAIRS if self.weigh is _compute_idf_weights and recipe == "plain" else WORDS


POOLINGS = {
    "mean": Pooling(Average),
    "native": Pooling(Average, layers_apart=False),
    "idf": Pooling(Average, _compute_idf_weights),
    "sif": Pooling(Average, _compute_sif_weights, removes_component=True),
    "max": Pooling(Max),
    "median": Pooling(Median),
    "pmeans": Pooling(PowerMeans),
    "concat": Pooling(Concat, layers_apart=False),
}


def compute_common_component(gram: np.ndarray) -> np.ndarray:
    """Return the first right singular vector of the training vectors `x`, from `gram = x.T @ x`."""
    from scipy.linalg import eigh

    return eigh(gram, subset_by_index=[len(gram) - 1] * 2)[1][:, 0].astype(np.float32)


def subtract_component(vectors: np.ndarray, component: np.ndarray) -> np.ndarray:
    return vectors - np.outer(vectors @ component, component)
