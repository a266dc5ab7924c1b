"""Fit the out-of-distribution check. Each validation row's distance comes from a fit on its fold's training rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from featurizers.features import Features
from featurizers.prediction.out_of_distribution import (
    DistributionCheck,
    Gaussian,
    Signals,
    compute_term_distances,
    reduce_vectors,
)
from jobs.solver.matrices import replace_values
from jobs.solver.terms import Terms
from jobs.splitting.splitter import FoldSet

_FLAGGED_SHARE = 0.035
"""Of the validation rows."""
_MAX_FITTED_ROWS = 4_000
_SHRINKAGE = 0.01
"""The share of the mean variance that is added to every variance."""
_HALF_SHARE_CLASS_COUNT = 20
"""With this many classes, the logits flag half of `_FLAGGED_SHARE`. With few, a low logit means an ambiguous text."""
_ROUNDING_MARGIN = 1e-3
"""Keeps rounding errors from flagging a text that equals the validation row at a threshold."""

type BlockReader = Callable[[], Iterable[Features]]
"""Returns the training rows' features, in consecutive blocks."""


def fit_gaussian(read_blocks: BlockReader, fold_set: FoldSet) -> tuple[Gaussian, np.ndarray]:
    """Return the Gaussian of a sample of all training rows, and the validation rows' out-of-fold distances.

    Distances fall with the size of the sample, so the final one is no larger than those of the folds.
    """
    folds, random = fold_set.folds, np.random.default_rng(0)
    size = min(max(len(fold.train_indices) for fold in folds), _MAX_FITTED_ROWS)
    order = random.permutation(fold_set.row_count)
    samples = [order[np.isin(order, fold.train_indices)][:size] for fold in folds]
    rows = np.unique(np.concatenate([order[:size], *samples, fold_set.validation_indices]))
    vectors = np.concatenate([reduce_vectors(block) for block in _select_rows(read_blocks(), rows)])
    distances = np.zeros(fold_set.row_count, np.float32)
    for fold, sample in zip(folds, samples, strict=True):
        gaussian = _fit_sample(vectors[rows.searchsorted(sample)])
        validation = vectors[rows.searchsorted(fold.validation_indices)]
        distances[fold.validation_indices] = gaussian.compute_distances(validation)
    return _fit_sample(vectors[rows.searchsorted(order[:size])]), distances[fold_set.validation_indices]


def _fit_sample(vectors: np.ndarray) -> Gaussian:
    from scipy.linalg import cholesky, lapack

    centred = vectors - (mean := vectors.mean(axis=0))
    covariance = (centred.T @ centred).astype(np.float64) / len(vectors)
    covariance[np.diag_indices(len(mean))] += max(_SHRINKAGE * covariance.diagonal().mean(), 1e-9)
    whitening = lapack.dtrtri(cholesky(covariance))[0]
    return Gaussian(mean, whitening.astype(np.float16).astype(np.float32))  # the stored precision


def measure_term_distances(read_blocks: BlockReader, fold_set: FoldSet, terms: Terms) -> np.ndarray:
    """Return the validation rows' distances, counting the terms that their fold's vocabulary would hold."""
    membership = np.zeros((fold_set.row_count, len(fold_set.folds)), np.float32)
    fold_indices = np.zeros(fold_set.row_count, int)
    for index, fold in enumerate(fold_set.folds):
        membership[fold.train_indices, index] = terms.distinct_mask[fold.train_indices]
        fold_indices[fold.validation_indices] = index
    frequencies, start = 0, 0
    for block in map(_binarize_block, read_blocks()):
        frequencies += block.T @ membership[start : (start := start + block.shape[0])]
    is_known, rows = (np.asarray(frequencies) >= 2).astype(np.float32), fold_set.validation_indices
    counts = np.concatenate([_binarize_block(block) @ is_known for block in _select_rows(read_blocks(), rows)])
    return compute_term_distances(counts[np.arange(len(rows)), fold_indices[rows]])


def _binarize_block(block: Features) -> sparse.csr_array:
    matrix = sparse.csr_array(block)
    return replace_values(matrix, np.ones_like(matrix.data))


def _select_rows(blocks: Iterable[Features], rows: np.ndarray) -> Iterator[Features]:
    start = 0
    for block in blocks:
        selected = rows[(rows >= start) & (rows < start + block.shape[0])] - start
        yield block if len(selected) == block.shape[0] else block[selected]
        start += block.shape[0]


def fit_distribution_check(validation: Signals, term_methods: Sequence[str]) -> DistributionCheck:
    """Weight the distances equally after standardization, and set the thresholds. It reads no labels.

    Embeddings separate topics much better than n-grams, whose distances count only if there are no others.
    """
    dense_methods = [method for method in validation.distances if method not in term_methods]
    methods = dense_methods or list(term_methods)
    distances = np.array([validation.distances[method] for method in methods], float)
    lengths, slopes = validation.log_lengths, np.zeros(len(methods))
    if not dense_methods:  # a longer text has more known terms
        slopes = np.linalg.lstsq((lengths - lengths.mean())[:, None], distances.T)[0][0]
    weights = 1 / (distances - slopes[:, None] * lengths).std(axis=1).clip(1e-2) / len(methods)
    distance_weights = dict(zip(methods, weights.tolist(), strict=True))
    check = DistributionCheck(list(term_methods), distance_weights, -float(weights @ slopes))

    top_logits, score_count = validation.top_logits, validation.scores.shape[1]
    if score_count > 1:
        logit_share = _FLAGGED_SHARE * score_count / (score_count + _HALF_SHARE_CLASS_COUNT)
        check = replace(check, min_top_logit=float(np.quantile(top_logits, logit_share)) - _ROUNDING_MARGIN)
    combined = np.where(top_logits < check.min_top_logit, np.inf, check.combine_distances(validation))
    max_distance = min(np.quantile(combined, 1 - _FLAGGED_SHARE, method="higher"), combined[combined < np.inf].max())
    return replace(check, max_distance=float(max_distance) + _ROUNDING_MARGIN)
