"""Find the header among a sheet's first rows, and build tables from the rows below it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.storage.location import Location
from jobs.formats.cells import cast_to_strings, convert_to_text
from jobs.formats.read_options import ReadOptions, add_notice, normalize_name, set_metadata

SEARCHED_ROWS = 50
_SURVEY_HEADER_CELL = re.compile(r'\{"ImportId":|Open-Ended Response$')
"""Occurs in the last header row of a Qualtrics or SurveyMonkey export."""

Row = list[Any]


@dataclass(frozen=True)
class Header:
    names: list[str]
    cells: Row | None
    """The header row as written, or None with --no-header."""
    row_count: int
    """The number of rows before the data, including titles and further header rows."""

    @classmethod
    def find_in_rows(cls, rows: Sequence[Row], options: ReadOptions) -> Header | None:
        """Return None if all `rows` are empty."""
        if not any(map(count_filled, rows)):
            return None
        if not options.header:
            width = median_low(len(row) for row in rows if count_filled(row))
            return cls([str(index + 1) for index in range(width)], None, 0)
        index = _find_header_index(rows, options)
        below = enumerate(rows[index : index + 3], index)
        last_index = max((n for n, row in below for cell in row if _SURVEY_HEADER_CELL.match(str(cell))), default=index)
        return cls(_create_distinct_names(rows[index]), rows[index], last_index + 1)

    def create_table(self, columns: list[pa.Array], file: Location) -> pa.Table:
        """Drop empty rows and repeats of the header, except from a single column, whose rows must stay aligned."""
        table = pa.table(columns, self.names)
        if len(columns) > 1:
            is_data = find_filled_rows(columns)
            if self.cells:
                pairs = zip(map(cast_to_strings, columns), self.cells, strict=True)
                differs = [pc.not_equal(column.fill_null(""), convert_to_text(name) or "") for column, name in pairs]
                is_data &= np.any(differs, axis=0)
            table = table if is_data.all() else table.filter(is_data)
        if self.row_count > 1:
            table = add_notice(table, f"The first {self.row_count} rows of {file.name} are titles or header rows.")
        return set_metadata(table, "header") if self.cells else table


def find_filled_rows(columns: list[pa.Array]) -> np.ndarray:
    strings = (cast_to_strings(column).fill_null("") for column in columns)
    return ~np.all([pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)) for cells in strings], axis=0)


def count_filled(row: Row) -> int:
    return sum(map(_is_filled, row))


def _is_filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())


def _find_header_index(rows: Sequence[Row], options: ReadOptions) -> int:
    """Find the first row that names an expected column, or else the first with as many cells as the rows of data."""
    counts = {index: count for index, row in enumerate(rows) if (count := count_filled(row))}
    median_count = median_low(list(counts.values())[len(counts) // 2 :])
    wide_rows = [index for index, count in counts.items() if count >= min(median_count, 2)]
    named_rows = [index for index in wide_rows[:10] if options.expected & set(map(normalize_name, rows[index]))]
    full_rows = [index for index in wide_rows if counts[index] + (not _is_filled(rows[index][0])) >= median_count]
    # A row of data can hold a cell that reads "text" too, so a name only counts above the second full row.
    return next((index for index in named_rows if len(full_rows) < 2 or index <= full_rows[1]), full_rows[0])


def _create_distinct_names(header: Row) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = str(cell) if _is_filled(cell) else f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)
