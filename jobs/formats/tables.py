"""Concatenate tables whose columns differ, as those of JSON records or of separate files can."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby

import pyarrow as pa

from jobs.formats.cells import cast_to_strings


def unify_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return a schema with every column, in a type that holds all of its values, or else as strings."""
    fields: dict[str, list[pa.Schema]] = {}
    for schema, _ in groupby(schemas):
        for field in schema:
            fields.setdefault(field.name, []).append(pa.schema([field.with_nullable(True)]))
    unified = {name: pa.field(name, pa.large_string()) for name in fields}
    for name, variants in fields.items():
        with suppress(pa.ArrowException):
            unified[name] = pa.unify_schemas(variants, promote_options="permissive").field(0)
    return pa.schema(unified.values())


def cast_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    present = set(table.column_names)

    def cast_column(field: pa.Field) -> pa.Array:
        if field.name not in present:
            return pa.nulls(len(table), field.type)
        values = table[field.name].combine_chunks()
        return cast_to_strings(values) if field.type == pa.large_string() else values.cast(field.type, safe=False)

    return pa.table(list(map(cast_column, schema)), schema=schema)


def concatenate_tables(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schema = unify_schemas(table.schema for table in tables)
    return pa.concat_tables(cast_table(table, schema) for table in tables)
