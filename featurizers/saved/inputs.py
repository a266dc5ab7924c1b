"""Convert a caller's texts, vectors or table to the columns that a classifier's models read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError
from featurizers.models.model import TEXT, Model
from featurizers.text.batches import (
    MAX_CHARACTERS,
    convert_to_arrow,
    convert_to_texts,
    convert_to_vectors,
    join_columns,
)


class ModelInputs(dict[str, pa.Array]):
    """Validated columns, by `Model.column`."""

    @property
    def row_count(self) -> int:
        return len(next(iter(self.values())))

    def find_empty_texts(self) -> np.ndarray:
        """Return a mask of the texts without a letter, a digit or a symbol."""
        if TEXT not in self:
            return np.zeros(self.row_count, bool)
        return ~pc.match_substring_regex(self[TEXT], r"[\pL\pN\pS]").to_numpy(zero_copy_only=False)

    def count_text_bytes(self) -> np.ndarray:
        return pc.binary_length(self[TEXT]).to_numpy() if TEXT in self else np.zeros(self.row_count)


def select_inputs(models: Sequence[Model], text_columns: Sequence[str], data: Any, truncate: int | None) -> ModelInputs:
    """`data` is a table, or the only column that `models` read: texts or the user's vectors."""
    if isinstance(data, ModelInputs):
        return data
    vectors, table = {x.column: x.vector_column for x in models if x.vector_column}, get_table_columns(data)
    if not vectors and (table is None or not text_columns):
        return ModelInputs({TEXT: _join_texts([data], truncate)})
    if table is None and len(models) == 1:
        return ModelInputs({models[0].column: convert_to_vectors(data)})
    text_columns = text_columns if len(vectors) < len(models) else []
    required = [*text_columns, *vectors.values()]
    if table is None or not set(required) <= set(table):
        raise InputError(f"This classifier needs a table with the columns {', '.join(map(repr, required))}.")
    inputs = ModelInputs({column: convert_to_vectors(table[name]) for column, name in vectors.items()})
    if text_columns:
        inputs[TEXT] = _join_texts([_convert_to_strings(table[name]) for name in text_columns], truncate)
    return inputs


def get_table_columns(data: Any) -> dict[str, Any] | None:
    """Return the columns of a data frame, a dataset, a list of dicts or a dict of columns. Otherwise return None."""
    if hasattr(data, "with_format"):
        data = data.with_format("arrow")[:]
    elif isinstance(data, pa.RecordBatchReader):
        data = data.read_all()
    elif isinstance(data, list) and data and all(isinstance(record, Mapping) for record in data):
        keys = dict.fromkeys(key for record in data for key in record)
        data = {key: [record.get(key) for record in data] for key in keys}
    elif hasattr(data, "iloc") and data.ndim == 2:
        data = data.reset_index([name for name in data.index.names if name is not None and name not in data])
    names = data if isinstance(data, Mapping) else getattr(data, "column_names", getattr(data, "columns", None))
    return None if names is None else {str(name): data[name] for name in names}


def _convert_to_strings(column: Any) -> Any:
    """A run reads numbers and mixed types in a text column as strings, whereas `convert_to_texts` refuses them."""
    if isinstance(column, str | bytes):
        return column
    try:
        values = convert_to_arrow(column)
    except (pa.ArrowException, OverflowError):
        return [str(x) if isinstance(x, int | str) or pa.scalar(x, from_pandas=True).is_valid else None for x in column]
    except TypeError:
        return column
    return values.cast(pa.large_string()) if pa.types.is_primitive(values.type) else values


def _join_texts(columns: Sequence[Any], truncate: int | None) -> pa.Array:
    if not truncate:
        return join_columns(list(map(convert_to_texts, columns)))
    return pc.utf8_slice_codeunits(
        join_columns([convert_to_texts(_limit_lengths(column)) for column in columns]), 0, truncate
    )


def _limit_lengths(column: Any) -> Any:
    """Truncate strings to the length that `convert_to_texts` accepts. Any other input is left for it to refuse."""
    if not isinstance(column, str | bytes | Mapping):
        with suppress(pa.ArrowException, TypeError, ValueError):
            column = convert_to_arrow(column)
            if pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
                column = column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
            if getattr(column.type, "value_type", column.type) in (pa.string(), pa.large_string(), pa.string_view()):
                return pc.utf8_slice_codeunits(column.cast(pa.large_string()), 0, MAX_CHARACTERS)
    return column
