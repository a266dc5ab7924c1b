"""The matrix operations of training, for every matrix format, in memory or in shards."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from jobs.solver.positions import PositionMatrix
from jobs.solver.sharded import ShardedMatrix

type Block = np.ndarray | sparse.csr_array | PositionMatrix
type Matrix = Block | ShardedMatrix


def sum_blocks(matrix: Matrix, function: Callable[..., Any], *by_row: Any) -> Any:
    """Return `function(matrix, *by_row)`, for a function that is additive over rows."""
    return matrix.sum_blocks(function, *by_row) if isinstance(matrix, ShardedMatrix) else function(matrix, *by_row)


def replace_blocks(matrix: Matrix, function: Callable[[Any], Block], column_count: int) -> Matrix:
    """Return `function(matrix)`, for a row-wise function. This invalidates `matrix`."""
    return matrix.replace_blocks(function, column_count) if isinstance(matrix, ShardedMatrix) else function(matrix)


def map_blocks(matrix: Matrix, function: Callable[[Any], Block], column_count: int) -> Matrix:
    """As `replace_blocks`, but `matrix` stays valid."""
    return matrix.map_blocks(function, column_count) if isinstance(matrix, ShardedMatrix) else function(matrix)


def replace_values(block: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, block.indices, block.indptr), block.shape)


def multiply_transposed(matrix: Matrix, residuals: np.ndarray) -> np.ndarray:
    """Return `matrix.T @ residuals`."""
    return sum_blocks(matrix, _multiply_transposed_block, residuals)


def compute_mean_and_variance(matrix: Matrix, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """For each column. A dense matrix is summed in `dtype`: float32 is much faster, and suffices for small means."""
    mean, squares = sum_blocks(matrix, partial(_compute_power_sums, dtype=dtype)) / matrix.shape[0]
    return mean, np.maximum(squares - mean**2, 0)


def _multiply_transposed_block(block: Block, residuals: np.ndarray) -> np.ndarray:
    return block.multiply_transposed(residuals) if isinstance(block, PositionMatrix) else block.T @ residuals


def _compute_power_sums(block: Block, dtype: type) -> np.ndarray:
    """Return [2, columns]: the sums of the values, and of their squares."""
    if isinstance(block, PositionMatrix):
        return block.compute_power_sums()
    if isinstance(block, np.ndarray):
        return np.array([block.sum(axis=0, dtype=dtype), np.einsum("ij,ij->j", block, block, dtype=dtype)], float)
    ones = np.ones(block.shape[0], np.float32)
    return np.array([ones @ block, ones @ replace_values(block, block.data**2)], float)
