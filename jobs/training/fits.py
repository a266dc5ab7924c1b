"""Fit one logistic regression on a fold's training rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from featurizers.prediction.decision_rule import Targets
from featurizers.prediction.linear import Linear
from featurizers.text.tokenizing import Recipe
from featurizers.threads import map_in_threads
from jobs.solver.matrices import Matrix, compute_mean_and_variance
from jobs.solver.objective import Objective
from jobs.solver.solver import minimize_conjugate_gradient, minimize_lbfgs
from jobs.solver.terms import Terms
from jobs.splitting.splitter import Fold
from jobs.tasks.task import Task

_MIN_SCALE = 0.2
"""A term with a smaller scale starts from zero, because dividing by the scale would give it a large penalty."""


@dataclass(frozen=True)
class Problem:
    matrix: Matrix
    terms: Terms | None
    """None for dense features."""
    task: Task
    targets: Targets
    recipe: Recipe
    threads: int = 1
    """For the sparse products of one fit."""


class Fit:
    """Each call of `optimize_parameters` starts from the result of the previous one.

    The first starts from the mean of `starts`: results of `get_linear` for the same columns, before calibration.
    They must not have been fitted on the validation rows of `fold`.
    """

    def __init__(self, problem: Problem, fold: Fold, starts: Sequence[Linear] = ()) -> None:
        rows, self._problem, score_count = fold.train_indices, problem, problem.task.score_count
        matrix = problem.matrix if len(rows) == problem.matrix.shape[0] else problem.matrix[rows]
        targets, self._columns, self._scale, transforms = problem.targets[rows], None, None, []
        if problem.terms:
            basis = problem.terms.create_basis(matrix, rows, targets, score_count, problem.recipe)
            matrix, self._columns, self._scale = basis.matrix, basis.columns, basis.scale
            transforms = basis.transforms
        if len(fold.validation_indices):
            self._validation_matrix = problem.matrix[fold.validation_indices]
            for transform in transforms:
                self._validation_matrix = transform(self._validation_matrix)
        variances = compute_mean_and_variance(matrix, np.float32)[1].astype(np.float32)
        self.variances = variances[:, None] * (1 if self._scale is None else self._scale**2)
        if isinstance(matrix, sparse.csr_array) and score_count > 1 and matrix.shape[0] < matrix.shape[1]:
            matrix = matrix.tocsc()  # random access is then to the smaller operand, which fits in the CPU cache
        self._matrix, self._loss = matrix, problem.task.create_loss(targets)
        self._parameters, self.converged = np.zeros((matrix.shape[1] + 1, score_count), np.float32), False
        self._parameters[-1] = 0 if starts else problem.task.compute_prior(targets)
        for start in starts:
            self._add_start(start, 1 / len(starts))

    def optimize_parameters(self, C: float, tolerance: float) -> Fit:
        objective = Objective(self._matrix, self._scale, self._loss, C, self._problem.threads)
        self._parameters, self.converged = (
            minimize_lbfgs(objective, self.variances)
            if self._problem.recipe == "plain"
            else minimize_conjugate_gradient(objective, self._parameters, self.variances, tolerance)
        )
        return self

    def get_linear(self) -> Linear:
        """The result applies to the stored features only after a fit on all rows, because other fits reweight terms."""
        coef = self._parameters[:-1] * (1 if self._scale is None else self._scale)
        return Linear(coef, self._parameters[-1].copy(), columns=self._columns)

    def score_validation_rows(self) -> np.ndarray:
        return self._validation_matrix @ (linear := self.get_linear()).coef + linear.intercept

    def _add_start(self, start: Linear, weight: float) -> None:
        all_columns = np.arange(self._problem.matrix.shape[1])
        own_columns, start_columns = (all_columns if x is None else x for x in (self._columns, start.columns))
        _, own, other = np.intersect1d(own_columns, start_columns, assume_unique=True, return_indices=True)
        divisor = 1 if self._scale is None else np.where(abs(scale := self._scale[own]) > _MIN_SCALE, scale, np.inf)
        self._parameters[own] += weight * start.coef[other] / divisor
        self._parameters[-1] += weight * start.intercept


def run_fits[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], concurrency: int) -> list[Result]:
    """Map concurrently, with one BLAS thread each. The last items take longest, so they start first."""
    with threadpool_limits(1) if concurrency > 1 else nullcontext():
        return list(map_in_threads(function, items[::-1], concurrency))[::-1]
