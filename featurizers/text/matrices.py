"""Operations on CSR arrays without SciPy's validation, which takes longer than featurizing a short text."""

import copy
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse import _sparsetools

_get_empty_csr = lru_cache(maxsize=16)(sparse.csr_array)
"""By shape."""


def create_csr(values: np.ndarray, columns: np.ndarray, offsets: np.ndarray, column_count: int) -> sparse.csr_array:
    """Return a matrix that shares these arrays. `columns` and `offsets` have the same integer type."""
    matrix = copy.copy(_get_empty_csr((len(offsets) - 1, column_count)))
    matrix.data, matrix.indices, matrix.indptr = values, columns, offsets
    return matrix


def add_weighted_rows(
    sums: np.ndarray, table: np.ndarray, rows: np.ndarray, shares: np.ndarray, offsets: np.ndarray
) -> None:
    """Add the entries `offsets[i]:offsets[i + 1]` of `shares[:, None] * table[rows]` to `sums[i]`, in float32."""
    # With two integer types, SciPy would copy `rows`.
    _sparsetools.csr_matvecs(len(sums), *table.shape, offsets.astype(rows.dtype), rows, shares, table, sums)
