"""Standardize and rotate dense features for training, and map the coefficients back. No labels are used."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from featurizers.features import Features, Sequences
from featurizers.prediction.linear import Linear
from featurizers.text.tokenizing import Recipe
from jobs.solver.matrices import Matrix, compute_mean_and_variance, multiply_transposed, replace_blocks, sum_blocks
from jobs.solver.positions import PositionMatrix
from jobs.solver.sharded import ShardedMatrix

_MAX_ROTATION_SIZE = 4_096


@dataclass(frozen=True)
class Basis:
    matrix: Matrix
    restore: Callable[[np.ndarray, np.ndarray], Linear]
    """Maps the coefficients and intercept for `matrix` to the classifier of the stored features."""


def create_dense_basis(features: Features | ShardedMatrix, recipe: Recipe) -> Basis:
    matrix = PositionMatrix.from_sequences(features) if isinstance(features, Sequences) else features
    is_dense = (matrix.block_type if isinstance(matrix, ShardedMatrix) else type(matrix)) is np.ndarray
    mean, std = _compute_mean_and_std(matrix)
    if recipe == "plain":
        return Basis(matrix, lambda coef, intercept: Linear(coef, intercept, mean))

    def standardize_block(block: np.ndarray | PositionMatrix) -> np.ndarray | PositionMatrix:
        return block.standardize_columns(mean, std) if isinstance(block, PositionMatrix) else (block - mean) / std

    rotated, unrotate = _rotate_matrix(replace_blocks(matrix, standardize_block, len(mean)), is_dense=is_dense)

    def restore_linear(coef: np.ndarray, intercept: np.ndarray) -> Linear:
        unscaled = unrotate(coef) / std[:, None]
        return Linear(unscaled, intercept - mean @ unscaled, mean)

    return Basis(rotated, restore_linear)


def _compute_mean_and_std(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    mean, variance = compute_mean_and_variance(matrix, np.float64)
    is_constant = variance <= 1e-10 * mean**2  # scaling would only amplify its rounding errors
    return mean.astype(np.float32), np.sqrt(np.where(is_constant, 1, variance)).astype(np.float32)


def _rotate_matrix(matrix: Matrix, is_dense: bool) -> tuple[Matrix, Callable[[np.ndarray], np.ndarray]]:
    """Rotate onto the principal axes, up to a size limit. Also return the inverse map for coefficients.

    An L2 penalty is invariant to rotation, so the classifier is the same. But uncorrelated columns let the solver
    converge in a few steps, and a wide matrix shrinks to as many columns as it has rows.
    """
    row_count, column_count = matrix.shape
    if is_dense and column_count <= min(row_count, _MAX_ROTATION_SIZE):
        axes = _decompose_symmetric(sum_blocks(matrix, lambda block: block.T @ block))[1]
        return replace_blocks(matrix, lambda block: block @ axes, column_count), lambda coef: axes @ coef
    if isinstance(matrix, ShardedMatrix) or row_count > min(column_count, _MAX_ROTATION_SIZE):
        return matrix, lambda coef: coef
    gram = matrix.compute_gram() if isinstance(matrix, PositionMatrix) else matrix @ matrix.T
    eigenvalues, left = _decompose_symmetric(gram)
    is_significant = eigenvalues > 1e-6 * eigenvalues[-1]
    left, singular_values = left[:, is_significant], np.sqrt(eigenvalues[is_significant])
    reduced = np.ascontiguousarray(left * singular_values)
    return reduced, lambda coef: multiply_transposed(matrix, left @ (coef / singular_values[:, None]))


def _decompose_symmetric(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.linalg import eigh  # NumPy's would work in float64, which takes twice as long

    return eigh(symmetric, driver="evd", overwrite_a=True, check_finite=False)
