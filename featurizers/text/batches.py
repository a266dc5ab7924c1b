"""Take texts or vectors from any type of column, and cut them into batches of bounded size."""

import reprlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError, get_first_line

MAX_CHARACTERS = 1_000_000
BATCH_BYTES = 4_000_000
BATCH_TEXTS = 10_000
TEXT_BYTES = BATCH_BYTES // BATCH_TEXTS
"""The minimum size of a text in batching, because a short text still has a full vector."""


def convert_to_texts(column: Any) -> pa.Array:
    """Convert a list, NumPy array, or pandas, polars or Arrow column to Arrow strings. Nulls become empty."""
    if isinstance(column, str | bytes):
        raise InputError("Expected a list of texts, got a single text. Write [text].")
    if isinstance(column, Mapping) or getattr(column, "shape", None) == ():
        raise InputError(f"Expected a list of texts, got {type(column).__name__} {reprlib.repr(column)}.")
    if len(getattr(column, "shape", ())) > 1:
        raise InputError(f"Expected one column of texts, got a table of shape {column.shape}. Select the column.")
    try:
        column = convert_to_arrow(column)
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise InputError(f"Expected texts: {get_first_line(error)}") from error
    data_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if column.null_count < len(column) and data_type not in (pa.string(), pa.large_string(), pa.string_view()):
        raise InputError(f"Expected texts, got values of type {data_type}.")
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
    texts = column if column.type == pa.large_string() else column.cast(pa.large_string())
    texts = texts.fill_null("") if texts.null_count else texts
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    check_lengths(texts)
    return texts


def join_columns(columns: Sequence[pa.Array]) -> pa.Array:
    """Join the text `columns` row by row with a space."""
    if len(columns) == 1:
        return columns[0]
    return pc.utf8_trim(pc.binary_join_element_wise(*columns, pa.scalar(" ", columns[0].type)), " ")


def convert_to_vectors(column: Any, first_row: int = 0, dimensions: int | None = None) -> pa.FixedSizeListArray:
    """Convert a column of equally long numeric lists, or a matrix [rows, dimensions], to Arrow lists of float32."""

    def reject_rows(rows: np.ndarray, problem: str) -> None:
        if rows.any():
            raise InputError(f"The vector in row {first_row + rows.argmax()} (counting from 0) {problem}.")

    try:
        if len(getattr(column, "shape", ())) == 2:
            matrix = np.asarray(column, np.float32)
            column = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
        lists = convert_to_arrow(column).cast(pa.large_list(pa.float32()), safe=False)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"Expected a list of numbers in every row: {get_first_line(error)}.") from error
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    reject_rows(lengths == 0, "is missing")
    declared = getattr(getattr(column, "type", None), "list_size", 1)
    dimensions = dimensions or (int(lengths[0]) if len(lists) else declared)
    reject_rows(lengths != dimensions, f"does not have {dimensions:,} numbers, as the others have")
    values = lists.flatten().to_numpy(zero_copy_only=False)
    reject_rows(~np.isfinite(values).reshape(-1, dimensions).all(axis=1), "holds a value that is missing or not finite")
    return pa.FixedSizeListArray.from_arrays(values, dimensions)


def convert_to_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    """Convert a column of any library, or an iterable. NaN becomes null, and a lone surrogate becomes U+FFFD."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "__arrow_c_stream__") and not hasattr(column, "iloc"):
        return pa.chunked_array(column)
    if isinstance(column, np.ndarray | Iterator):
        column = column.tolist() if isinstance(column, np.ndarray) else list(column)
    try:
        is_short = isinstance(column, list) and len(column) < 100 and set(map(type, column)) == {str}
        return create_strings(column) if is_short else pa.array(column, from_pandas=True)
    except UnicodeEncodeError:
        return pa.array([replace_surrogates(x) if isinstance(x, str) else x for x in column], from_pandas=True)


def create_strings(strings: Iterable[str]) -> pa.Array:
    """Return `pa.array(strings, pa.large_string())`, at a fraction of its fixed cost."""
    encoded = list(map(str.encode, strings))
    offsets = array("q", accumulate(map(len, encoded), initial=0))
    return pa.LargeStringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot encode, with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def check_lengths(texts: pa.Array, first_row: int = 0) -> None:
    if fits_in_batch(texts, MAX_CHARACTERS) or pc.binary_length(texts).to_numpy().max(initial=0) <= MAX_CHARACTERS:
        return
    lengths = pc.utf8_length(texts).to_numpy()
    if (too_long := np.flatnonzero(lengths > MAX_CHARACTERS)).size:
        raise InputError(
            f"The text in row {first_row + too_long[0]} (counting from 0) has {lengths[too_long[0]]:,} characters; "
            f"the limit is {MAX_CHARACTERS:,}. Shorten it, or pass --truncate on the command line."
        )


def fits_in_batch(texts: pa.Array, max_bytes: int) -> bool:
    """Return whether an upper bound of the size of `texts`, which takes constant time, is within `max_bytes`."""
    return texts.get_total_buffer_size() + TEXT_BYTES * len(texts) <= max_bytes


def find_batch_bounds(sizes: np.ndarray, max_bytes: int = BATCH_BYTES) -> list[int]:
    """Return the boundaries of batches of nearly equal work, including the first and the last."""
    work = np.cumsum(np.maximum(sizes, TEXT_BYTES))
    if not len(work):
        return [0, 0]
    count = -(-work[-1] // max_bytes)
    inner = np.searchsorted(work, np.arange(1, count) * work[-1] / count, side="right")
    return sorted({0, *inner.tolist(), len(sizes)})


def iterate_batches(texts: pa.Array, max_bytes: int = BATCH_BYTES) -> Iterator[pa.Array]:
    """Yield the texts in order, in at least one batch."""
    is_whole = fits_in_batch(texts, max_bytes)
    bounds = [0, len(texts)] if is_whole else find_batch_bounds(pc.binary_length(texts).to_numpy(), max_bytes)
    return (texts[start:stop] for start, stop in pairwise(bounds))
