"""Convert between Python values and Arrow columns without losing a value."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from featurizers.text.batches import replace_surrogates
from jobs.formats.read_options import TABLE_ROWS

JSON = pa.json_(pa.large_string())
_TABLE_CELLS = 1_000_000


def batch_records(records: Iterable[dict[str, Any]]) -> Iterator[pa.Table]:
    """Yield tables of `records`, each with only its own records' fields and about `_TABLE_CELLS` cells at most."""
    batch, names = [], dict[str, Any]()
    for record in records:
        batch.append(record)
        names |= record
        if len(batch) == TABLE_ROWS or len(batch) * len(names) >= _TABLE_CELLS:
            yield _create_table(batch, names)
            batch, names = [], {}
    if batch:
        yield _create_table(batch, names)


def convert_to_column(values: Sequence[Any]) -> pa.Array:
    """Return a typed array if `values` share a type, else strings. Objects stay JSON, as their keys may differ."""
    types = {type(value) for value in values if value is not None and value == value}
    items = (next((x for x in value if x is not None), None) for value in values if type(value) is list)
    nested = dict in types or (list in types and any(isinstance(item, list | dict) for item in items))
    if not nested and (len(types) <= 1 or types == {int, float}):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values, from_pandas=True)
    texts = pa.array(map(convert_to_text, values), pa.large_string())
    return texts.cast(JSON) if types <= {list, dict} else texts


def convert_to_text(value: Any) -> str | None:
    if value is None or value != value:  # NaN
        return None
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
    return text if text.isascii() else replace_surrogates(text)


def cast_to_strings(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        return pa.array(map(convert_to_text, values.to_pylist()), pa.large_string())
    return values.cast(pa.large_string())


def is_nested(data_type: pa.DataType) -> bool:
    return pa.types.is_nested(data_type) or data_type == JSON


def decode_nested_values(values: pa.Array) -> list[Any]:
    return [x and json.loads(x) for x in values.to_pylist()] if values.type == JSON else values.to_pylist()


def add_nested_columns(table: pa.Table, dotted_names: Iterable[str]) -> pa.Table:
    for name in dotted_names:
        parent, *keys = name.split(".")
        if name not in table.column_names and parent in table.column_names:
            values = decode_nested_values(table[parent])
            for key in keys:
                values = [value.get(key) if isinstance(value, dict) else None for value in values]
            if any(value is not None for value in values):
                table = table.append_column(name, convert_to_column(values))
    return table


def decode_binary_columns(table: pa.Table) -> pa.Table:
    """Convert binary columns of valid UTF-8 to strings. Hive and Impala write strings without their logical type."""
    for index, field in enumerate(table.schema):
        if is_binary(field.type):
            with suppress(pa.ArrowInvalid):
                table = table.set_column(index, field.name, table[index].cast(pa.large_string()))
    return table


def is_binary(data_type: pa.DataType) -> bool:
    return "binary" in str(data_type) and not is_nested(data_type)


def _create_table(records: list[dict[str, Any]], names: Iterable[str]) -> pa.Table:
    columns = {convert_to_text(name): convert_to_column([record.get(name) for record in records]) for name in names}
    return pa.table(columns or {"": pa.nulls(len(records))})
