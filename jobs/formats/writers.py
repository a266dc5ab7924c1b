"""Write a stream of tables as one CSV, TSV, JSON Lines, Parquet or Excel file."""

import json
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain, starmap
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats.cells import cast_to_strings
from jobs.formats.read_options import RECORD_COLUMN
from jobs.formats.tables import cast_table, unify_schemas
from jobs.formats.workbook_writer import write_workbook
from jobs.terminal import print_notice

Writer = Callable[[pa.NativeFile, pa.Schema, Iterable[pa.Table]], int | None]
"""Returns the number of cells that it escaped, if its format needs that."""

_FORMULA = r"^'*(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
"""It also matches a text that looks escaped, so that escaping can be reversed."""
_NUMBER = r"^'*([+-]|[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?)$"


def get_suffix(file: Location) -> str:
    return file.name.lower().rpartition(".")[2]


def check_format(file: Location) -> None:
    if get_suffix(file) not in WRITERS:
        raise InputError(f"--out must end in .csv, .tsv, .jsonl, .parquet or .xlsx, and {file.name} does not.")


def write_tables(file: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with (
        file.resolve_links().write_atomically() as draft,
        file.system.open_output_stream(draft.path, compression=None) as stream,
    ):
        escaped_count = WRITERS[get_suffix(file)](stream, schema, tables)
    if escaped_count:
        print_notice(
            f"Cells that a spreadsheet would run as formulas got an apostrophe in front: {escaped_count:,}. "
            "An .xlsx file keeps every text as it is."
        )


def write_joined_tables(
    file: Location,
    schemas: Iterable[pa.Schema],
    pairs: Iterable[tuple[pa.Table, pa.Table]],
    separator: str | None = None,
) -> None:
    """Write each pair of input rows and added columns. `schemas` are the inputs', which JSON Lines need not unify.

    In a format without lists, `separator` joins the items of the added lists.
    """
    schema = None if get_suffix(file) == "jsonl" else unify_schemas(schemas)

    def join_items(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return (
            pc.binary_join(column.cast(pa.list_(pa.string())), separator) if pa.types.is_list(column.type) else column
        )

    def append_columns(rows: pa.Table, added: pa.Table) -> pa.Table:
        rows = rows if schema is None else cast_table(rows, schema)
        columns = added.columns if get_suffix(file) in ("jsonl", "parquet") else list(map(join_items, added.columns))
        return pa.table(
            rows.columns + columns, _rename_collisions(rows.column_names, added.column_names) + added.column_names
        )

    first = next(tables := starmap(append_columns, pairs))
    write_tables(file, first.schema, chain([first], tables))


def _rename_collisions(names: Iterable[str], added: Collection[str]) -> list[str]:
    """Return `names`, with " (input)" appended to those that collide with the `added` columns."""
    renamed = list(names)
    taken = {*renamed, *added}
    for index, name in enumerate(renamed):
        if name in added:
            while name in taken:
                name = f"{name} (input)"
            renamed[index] = name
    return renamed


def unescape_formulas(table: pa.Table) -> pa.Table:
    """Remove the apostrophes that the CSV writer adds."""

    def unescape_column(values: pa.Array) -> pa.Array:
        if values.type not in (pa.string(), pa.large_string()):
            return values
        is_escaped = pc.and_(pc.starts_with(values, "'"), _find_formulas(values))
        return pc.if_else(is_escaped, pc.utf8_slice_codeunits(values, 1), values)

    return pa.table(
        list(map(unescape_column, table.columns)), unescape_column(pa.array(table.column_names)).to_pylist()
    )


def _find_formulas(texts: pa.Array) -> pa.Array:
    return pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))


def _write_delimited(separator: str, stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula, and return their count."""
    escaped_counts = []

    def escape_column(values: pa.Array) -> pa.Array:
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_boolean(values.type):
            return values
        escaped_counts.append((is_formula := _find_formulas(texts := cast_to_strings(values))).true_count)
        return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)

    def escape_table(table: pa.Table) -> pa.Table:
        return pa.table([escape_column(column.combine_chunks()) for column in table.columns], names)

    names, options = escape_column(pa.array(schema.names)).to_pylist(), csv.WriteOptions(delimiter=separator)
    with csv.CSVWriter(stream, escape_table(schema.empty_table()).schema, write_options=options) as writer:
        for table in tables:
            writer.write_table(escape_table(table))
    return sum(escaped_counts)


def _write_json_lines(stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    def format_line(row: dict[str, Any]) -> str:
        row = {name: value if value == value else None for name, value in row.items()}
        if RECORD_COLUMN in row:
            record = json.loads(row.pop(RECORD_COLUMN))
            row = dict(zip(_rename_collisions(record, row), record.values(), strict=True)) | row
        return json.dumps(row, ensure_ascii=False, default=str) + "\n"

    for table in tables:
        stream.write("".join(map(format_line, table.to_pylist())).encode(errors="backslashreplace"))  # lone surrogates


def _write_parquet(stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(stream, schema) as writer:
        for table in tables:
            writer.write_table(table)


WRITERS: dict[str, Writer] = {
    "csv": partial(_write_delimited, ","),
    "tsv": partial(_write_delimited, "\t"),
    "jsonl": _write_json_lines,
    "parquet": _write_parquet,
    "xlsx": write_workbook,
}
