"""Select `C` on the validation rows, score them, and fit on all training rows. It has no access to test rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from featurizers.prediction.linear import Linear
from jobs.solver.sharded import ShardedMatrix, count_bytes
from jobs.solver.terms import MAX_COEFFICIENTS
from jobs.splitting.rows import rank_within_strata
from jobs.splitting.splitter import Fold
from jobs.training.fits import Fit, Problem, run_fits

_REGULARIZATION_PATH = 3.0 ** np.arange(10)
"""Values of `C` times the rows' mean squared norm, so that one path suits every scale of features."""
_MIN_SQUARED_NORM = 1e-4
"""Below this, all rows are nearly equal, and a weak penalty would only fit rounding errors."""
_MIN_RELATIVE_GAIN = 0.01
"""The search stops at the first `C` that reduces the validation loss by less than this fraction."""
_MIN_SEARCH_MINORITY_ROWS = 300
"""The search adds folds until they have this many validation rows outside the largest stratum."""
MAX_SEARCH_ROWS = 50_000
VALIDATION_TOLERANCE = 1e-2
FINAL_TOLERANCE = 1e-3
_MAX_CONCURRENT_BYTES = 2**31


class _FoldResult(NamedTuple):
    scores: np.ndarray
    linear: Linear | None
    """If the final fit starts from it."""
    converged: bool


@dataclass(frozen=True)
class TuningResult:
    linear: Linear
    """For the problem's matrix, and not yet calibrated."""
    C: float
    """Of `linear`."""
    row_count: int
    converged: bool
    scores: dict[int, np.ndarray]
    """The out-of-fold scores of the validation rows, by ascending number of training rows."""


def tune_classifier(
    problem: Problem, folds: Sequence[Fold], shares: Sequence[float] = (), threads: int = 1
) -> TuningResult:
    """For a learning curve, it also fits on these `shares` of each fold's training rows, with the same `C`."""
    problem, strata = replace(problem, threads=threads), problem.task.compute_strata(problem.targets)
    fold_problem, concurrency = _divide_threads(problem, len(folds))
    search_folds = [x if x.search_indices is None else Fold(x.search_indices, x.validation_indices) for x in folds]
    C, searched = _search_path(problem, search_folds, strata) if problem.recipe == "tuned" else (1.0, [])
    row_count = len(folds[0].train_indices)
    shares = [*(share for share in sorted(shares) if int(share * row_count) >= 2 * problem.targets.shape[1]), 1]

    def score_fold(job: tuple[float, int]) -> _FoldResult:
        share, index = job
        if share == 1 and index < len(searched) and row_count <= MAX_SEARCH_ROWS and folds[0].search_indices is None:
            return searched[index]
        result = _score_fit(Fit(fold_problem, _subsample_fold(folds[index], strata, share)), C)
        return result if share == 1 else result._replace(linear=None)

    results = run_fits(score_fold, list(product(shares, range(len(folds)))), concurrency)
    if problem.recipe == "tuned":
        C = scale_strength(C, float(np.mean([len(fold.train_indices) for fold in folds])), len(strata))
    starts = [result.linear for result in results if result.linear]
    final = Fit(problem, Fold(np.arange(len(strata)), np.arange(0)), starts).optimize_parameters(C, FINAL_TOLERANCE)
    order = np.argsort(np.concatenate([fold.validation_indices for fold in folds]))
    scores = np.split(np.concatenate([result.scores for result in results]), len(shares))
    by_row_count = {int(share * row_count): each[order] for share, each in zip(shares, scores, strict=True)}
    return TuningResult(
        final.get_linear(), C, len(strata), final.converged and all(x.converged for x in results), by_row_count
    )


def scale_strength(C: float, row_count: float, new_row_count: int) -> float:
    """Return the `C` with the same penalty per row.

    With the same `C`, a fit on more rows has larger scores than the calibration and the thresholds were fitted on.
    """
    return C * row_count / new_row_count


def _score_fit(fit: Fit, C: float) -> _FoldResult:
    fit.optimize_parameters(C, VALIDATION_TOLERANCE)
    return _FoldResult(fit.score_validation_rows(), fit.get_linear(), fit.converged)


def _search_path(problem: Problem, folds: Sequence[Fold], strata: np.ndarray) -> tuple[float, list[_FoldResult]]:
    """Return the best `C`, and the results of the first few folds with it.

    The criterion is the log loss, which is much less noisy than the error count. It is computed after calibration,
    so that `C` is selected for discrimination and not for the magnitude of the scores.
    """
    is_minority, prior = strata != np.bincount(strata).argmax(), problem.task.compute_prior(problem.targets)
    minority_counts = np.cumsum([np.count_nonzero(is_minority[fold.validation_indices]) for fold in folds])
    folds = folds[: int(np.searchsorted(minority_counts, _MIN_SEARCH_MINORITY_ROWS)) + 1]
    share = min(MAX_SEARCH_ROWS / len(folds[0].train_indices), 1)
    problem, concurrency = _divide_threads(problem, len(folds))
    fits = run_fits(lambda fold: Fit(problem, _subsample_fold(fold, strata, share)), folds, concurrency)
    targets = problem.targets[np.concatenate([fold.validation_indices for fold in folds])]
    squared_norm = float(fits[0].variances.sum(axis=0).mean())

    best, best_loss = (1.0, list[_FoldResult]()), np.inf
    for C in (_REGULARIZATION_PATH / max(squared_norm, _MIN_SQUARED_NORM)).tolist():
        results = run_fits(partial(_score_fit, C=C), fits, concurrency)
        loss = problem.task.fit_blend(np.concatenate([result.scores for result in results])[None], targets, prior).loss
        if (gain := best_loss - loss) > 0:
            best, best_loss = (C, results), loss
        if gain < _MIN_RELATIVE_GAIN * loss:
            break
    return best


def _divide_threads(problem: Problem, fit_count: int) -> tuple[Problem, int]:
    """Return `problem` with the threads of one fit, and the number of concurrent fits, which memory limits."""
    if isinstance(matrix := problem.matrix, ShardedMatrix):
        return problem, 1
    coefficient_count = min(matrix.shape[1] * problem.task.score_count, MAX_COEFFICIENTS[problem.recipe])
    max_fits = _MAX_CONCURRENT_BYTES // (40 * coefficient_count + 3 * count_bytes(matrix))
    concurrency = max(min(problem.threads, fit_count, max_fits), 1)
    return replace(problem, threads=problem.threads // concurrency), concurrency


def _subsample_fold(fold: Fold, strata: np.ndarray, share: float) -> Fold:
    """Keep `share` of each stratum's training rows, and at least one. Samples of increasing `share` are nested."""
    if share == 1:
        return fold
    shuffled = np.random.default_rng(0).permutation(fold.train_indices)
    shuffled = shuffled[np.argsort(strata[shuffled], kind="stable")]
    ranks, sizes = rank_within_strata(strata[shuffled])
    return replace(fold, train_indices=np.sort(shuffled[ranks < share * sizes]))
