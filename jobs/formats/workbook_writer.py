"""Write a stream of tables as one Excel worksheet. Every text is a string cell, so none is evaluated as a formula."""

import re
from collections.abc import Iterable
from contextlib import closing
from datetime import date
from itertools import chain
from typing import Any

import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell

from featurizers.errors import InputError
from jobs.formats.cells import cast_to_strings

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_MAX_EXACT_INTEGER = 10**15
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
"""The characters that XML does not preserve, and the underscore of a text that resembles an escape sequence."""


def write_workbook(stream: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    _check_limit(len(schema), _MAX_COLUMNS, "columns")
    workbook = openpyxl.Workbook(write_only=True)
    rows = (row for table in tables for row in zip(*map(_list_values, table.columns), strict=True))
    with closing(workbook.create_sheet("Sheet1")) as sheet:
        sheet.freeze_panes = "A2"
        for number, row in enumerate(chain([schema.names], rows), 1):
            check_row_count(number - 1)
            sheet.append([_create_cell(sheet, value, number) for value in row])
    workbook.save(stream)


def check_row_count(row_count: int) -> None:
    _check_limit(row_count, _MAX_ROWS - 1, "rows below the header")


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(
            f"The output exceeds Excel's limit of {limit:,} {unit}. Give --out a .csv, .jsonl or .parquet file."
        )


def _list_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_timestamp(column.type) and not column.type.tz:
        return column.cast(pa.timestamp("us"), safe=False).to_pylist()
    type_tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_date)
    has_cell_type = any(test(column.type) for test in type_tests)
    return (column if has_cell_type else cast_to_strings(column.combine_chunks())).to_pylist()


def _create_cell(sheet: Any, value: Any, row_number: int) -> Any:
    """A number or a date that Excel cannot represent, such as a long id, becomes a string."""
    if value is None or value != value:  # NaN
        return None
    is_number = isinstance(value, int | float) and abs(value) < _MAX_EXACT_INTEGER
    if is_number or (isinstance(value, date) and value.year >= 1900):
        return value
    text = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
    _check_limit(len(text.encode("utf-16-le")) // 2, _MAX_CELL_CHARACTERS, f"characters per cell in row {row_number:,}")
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"
    return cell
