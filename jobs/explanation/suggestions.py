"""Select the unlabelled texts that are most worth labelling: uncertain, unlike each other, or out of distribution."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from featurizers.hashing import hash_strings
from featurizers.text.tokenizing import split_for_embedding
from jobs.duplicates.duplicate_sets import assign_duplicate_ids
from jobs.duplicates.fingerprints import compute_fingerprints
from jobs.duplicates.text_bytes import TextBytes

_CANDIDATES_PER_TEXT, _MIN_CANDIDATES = 4, 1_000
_OUTLIER_FACTOR, _MAX_OUTLIER_SHARE = 2, 1 / 3
"""Out-of-distribution texts, where new classes hide, get twice their share of the data, up to this limit."""


def select_candidates(text_hashes: np.ndarray, margins: np.ndarray, is_outlier: np.ndarray, count: int) -> np.ndarray:
    """Return the ascending indices of the most uncertain distinct texts, and of a sample of the outliers."""
    distinct = np.unique(text_hashes, return_index=True)[1]  # in the order of the hashes, which is random
    outliers, others = distinct[is_outlier[distinct]], distinct[~is_outlier[distinct]]
    limit = max(_CANDIDATES_PER_TEXT * count, _MIN_CANDIDATES)
    return np.union1d(outliers[:limit], others[np.argsort(margins[others], kind="stable")[:limit]])


def select_texts(
    texts: pa.Array,
    labelled: Iterable[pa.Array],
    margins: np.ndarray,
    is_outlier: np.ndarray,
    outlier_share: float,
    count: int,
) -> np.ndarray:
    """Return up to `count` indices into the candidate `texts`, the most valuable first.

    Each step takes the text with the largest product of its uncertainty and its distance from those already taken.
    """
    duplicate_ids = _find_duplicates(chain([texts], labelled))
    duplicate_ids, labelled_ids = duplicate_ids[: len(texts)], duplicate_ids[len(texts) :]
    is_available, vectors = ~np.isin(duplicate_ids, labelled_ids), _vectorize_texts(texts)
    by_word, distances = vectors.T.tocsr(), np.ones(len(texts))
    uncertainty = 1 / (1 + np.argsort(np.argsort(margins, kind="stable")) / min(2 * count, len(texts) / 4))
    quota, selected = min(_OUTLIER_FACTOR * outlier_share, _MAX_OUTLIER_SHARE), list[int]()
    while len(selected) < count and is_available.any():
        takes_outlier = np.count_nonzero(is_outlier[selected]) + 0.5 < quota * (len(selected) + 1)
        values = (uncertainty * distances + (is_outlier == takes_outlier) + 1) * is_available
        selected.append(index := int(values.argmax()))
        is_available &= duplicate_ids != duplicate_ids[index]
        distances = np.minimum(distances, 1 - (vectors[[index]] @ by_word).toarray()[0])
    return np.array(selected, int)


def _find_duplicates(blocks: Iterable[pa.Array]) -> np.ndarray:
    """Return an id for each text, equal for copies and near-copies."""
    parts = ((hash_strings(x.normalize_texts()), compute_fingerprints(x)) for x in map(TextBytes.from_arrow, blocks))
    hashes, fingerprints = zip(*parts, strict=True)
    return assign_duplicate_ids(np.concatenate(hashes), fingerprints)


def _vectorize_texts(texts: pa.Array) -> sparse.csr_array:
    """Return unit vectors of the texts' words, weighted by their inverse frequency among `texts`."""
    words = split_for_embedding(pc.utf8_lower(texts), "tuned")
    matrix = sparse.csr_array(
        (np.ones(len(words.ids)), words.ids.copy(), words.offsets.copy()), (len(texts), len(words.distinct))
    )
    matrix.sum_duplicates()
    matrix.data = np.log((1 + len(texts)) / np.bincount(matrix.indices)[matrix.indices])
    return sparse.csr_array(matrix / np.sqrt(matrix.power(2).sum(axis=1)).clip(1e-9)[:, None])
