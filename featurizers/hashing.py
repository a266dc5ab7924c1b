"""Compute a 64-bit hash for each row of an Arrow column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash


def hash_strings(strings: pa.Array) -> np.ndarray:
    """Return the hash of each string, or 0 if it is empty or null."""
    values = strings.cast(pa.large_binary())
    values = values.fill_null(b"") if values.null_count else values
    digests = np.fromiter(map(xxhash.xxh3_64_intdigest, values.to_pylist()), np.uint64, len(values))
    return digests * (pc.binary_length(values).to_numpy() > 0)


def hash_vectors(lists: pa.FixedSizeListArray) -> np.ndarray:
    matrix = lists.flatten().to_numpy().reshape(-1, lists.type.list_size)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, matrix), np.uint64, len(matrix))
