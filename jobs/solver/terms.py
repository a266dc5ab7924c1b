"""Reweight, prune and scale the term features of one fit, using only that fit's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from featurizers.features import stack_columns
from featurizers.prediction.decision_rule import Targets
from featurizers.text.tokenizing import Recipe
from featurizers.text.weighting import TermScale, Weighting
from featurizers.text.words import compute_offsets
from jobs.solver.matrices import Matrix, map_blocks, replace_blocks, replace_values, sum_blocks

MAX_COEFFICIENTS = {"tuned": 16_000_000, "plain": 8_000_000}
"""Terms times scores. Each limit corresponds to about 2 GB in its solver."""
_CONTRAST_SMOOTHING = 2
"""Added to both counts of a contrast, so that a rare term has a small contrast."""
_MIN_CONTRAST = 0.25
"""So that a term can still contribute in combination with others."""


@dataclass(frozen=True)
class TermBasis:
    matrix: Matrix
    columns: np.ndarray | None
    """The ascending indices of the stored columns in `matrix`, unless it has all."""
    transforms: list[Callable[[Matrix], Matrix]]
    """Applied in order, they give other rows the columns of `matrix`."""
    scale: np.ndarray | None
    """[columns, scores]: the factor of each coefficient. A larger scale means a lower penalty."""


@dataclass(frozen=True)
class Terms:
    """Describes the columns of a method's sparse features."""

    weightings: Sequence[Weighting]
    document_frequencies: Sequence[np.ndarray]
    """For the terms of each weighting, in all training rows."""
    distinct_mask: np.ndarray
    """Selects one training row of each set of duplicates."""
    scale: TermScale | None

    def create_basis(
        self, matrix: Matrix, rows: np.ndarray, targets: Targets, score_count: int, recipe: Recipe
    ) -> TermBasis:
        """`matrix` and `targets` belong to the indices `rows`."""
        transforms, columns = list[Callable[[Matrix], Matrix]](), None
        if len(rows) < len(self.distinct_mask):
            reweight, columns = self.fit_reweighting(matrix, self.distinct_mask[rows])
            matrix, transforms = reweight(matrix), [reweight]
        frequencies, scale = sum_blocks(matrix, _count_documents), None
        if len(frequencies) > (limit := MAX_COEFFICIENTS[recipe] // score_count):
            is_plain = recipe == "plain"
            order = np.argsort(-frequencies, kind="stable") if is_plain else _rank_terms(matrix, targets, frequencies)
            kept = np.sort(order[:limit])
            # A fit on a subset already has its own copy of the matrix, and the fit on all rows runs last.
            transforms.append(partial(replace_blocks, function=lambda block: block[:, kept], column_count=limit))
            matrix, frequencies = transforms[-1](matrix), frequencies[kept]
            columns = kept if columns is None else columns[kept]
        if self.scale:
            class_frequencies = sum_blocks(matrix, _count_class_documents, targets)
            scale = compute_scales(self.scale, class_frequencies, frequencies, score_count)
        return TermBasis(matrix, columns, transforms, scale)

    def fit_reweighting(self, matrix: Matrix, distinct_mask: np.ndarray) -> tuple[Callable[..., Matrix], np.ndarray]:
        """Return the transform to the vocabularies and IDF of the rows of `matrix`, and the columns that it keeps.

        Without it, a validation row's norm would include terms that only it contains, unlike a new text's norm.
        """
        frequencies, distinct_frequencies = sum_blocks(matrix, _count_all_and_distinct_documents, distinct_mask)
        parts, starts = [], compute_offsets(np.array(list(map(len, self.document_frequencies))))
        for weighting, stored, start in zip(self.weightings, self.document_frequencies, starts, strict=False):
            current, distinct = (x[start : start + len(stored)] for x in (frequencies, distinct_frequencies))
            frequent = np.flatnonzero(weighting.counting.is_frequent(current, distinct))
            stored_weights = weighting.compute_weights(len(self.distinct_mask), stored[frequent])
            ratios = weighting.compute_weights(len(distinct_mask), current[frequent]) / stored_weights
            parts.append((weighting, start + frequent, ratios))

        def reweight_block(block: sparse.csr_array) -> sparse.csr_array:
            blocks = [weighting.apply_weights(block[:, columns], ratios) for weighting, columns, ratios in parts]
            return stack_columns(blocks)

        kept = np.concatenate([columns for _, columns, _ in parts])
        return partial(map_blocks, function=reweight_block, column_count=len(kept)), kept


def compute_scales(scale: TermScale, by_class: sparse.csr_array, overall: np.ndarray, score_count: int) -> np.ndarray:
    """Return [columns, scores], from the document frequencies `by_class` [classes, columns] and `overall`."""
    inside = by_class.toarray(order="C")
    compute = {"log-count ratio": _compute_log_count_ratios, "contrast": _compute_contrasts}[scale]
    return np.ascontiguousarray(compute(inside, overall - inside)[-score_count:].T)


def _compute_log_count_ratios(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return naive Bayes' log ratio of a term's share in a class to its share in the other classes."""
    for counts in (inside, outside):
        counts += 1
        counts /= counts.sum(axis=1, dtype=np.float64, keepdims=True)
    return np.log(inside / outside)


def _compute_contrasts(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return the square root of the absolute log ratio of a term's frequency in a class and in the other classes.

    Both counts are scaled up to all rows first. Naive Bayes' smoothing would associate every rare term with every
    small class.
    """
    totals = inside.sum(axis=1, keepdims=True) + 1
    grand_total = (inside[0] + outside[0]).sum() + len(inside)
    for counts, total in ((inside, totals), (outside, np.maximum(grand_total - totals, 1))):
        counts *= grand_total / total
        counts += _CONTRAST_SMOOTHING
    return np.sqrt(_MIN_CONTRAST + np.abs(np.log(inside / outside)))


def _count_documents(block: sparse.csr_array) -> np.ndarray:
    """Return each column's document frequency."""
    return np.ones(block.shape[0], np.float32) @ replace_values(block, np.ones_like(block.data))


def _count_all_and_distinct_documents(block: sparse.csr_array, distinct_mask: np.ndarray) -> np.ndarray:
    frequencies = _count_documents(block)
    return np.stack([frequencies, frequencies - _count_documents(block[np.flatnonzero(~distinct_mask)])])


def _count_class_documents(block: sparse.csr_array, targets: Targets) -> sparse.csr_array:
    """Return the document frequencies [classes, columns]."""
    return targets.T.tocsr().astype(np.float32) @ replace_values(block, np.ones_like(block.data))


def _rank_terms(matrix: Matrix, targets: Targets, frequencies: np.ndarray) -> np.ndarray:
    """Return the column indices, round-robin over the classes, in each class by descending signed Poisson deviance."""
    counts, shares = sum_blocks(matrix, _count_class_documents, targets), targets.sum(axis=0) / targets.shape[0]
    best_ranks = np.full(len(frequencies), counts.nnz)
    for share, span in zip(shares, map(slice, counts.indptr, counts.indptr[1:]), strict=True):
        observed, expected = counts.data[span], share * frequencies[columns := counts.indices[span]]
        deviance = np.sign(observed - expected) * (observed * np.log(observed / expected) - observed + expected)
        ranked = columns[np.argsort(1e-12 * columns - deviance)]  # breaks ties by index, faster than a stable sort
        best_ranks[ranked] = np.minimum(best_ranks[ranked], np.arange(len(ranked)))
    return np.lexsort((-frequencies, best_ranks))
