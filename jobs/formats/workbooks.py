"""Excel workbooks.

calamine is fast, but allocates a dense grid with a copy of each cell's string. A workbook whose grid would be far
larger than its XML, such as one with a stray cell in row 1,048,576, is read by openpyxl, which is sparse.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import Any

import openpyxl
import pyarrow as pa
from openpyxl.utils import column_index_from_string, range_boundaries
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats.cells import convert_to_column
from jobs.formats.header import SEARCHED_ROWS, Header, Row, count_filled
from jobs.formats.limits import check_chunks, check_expansion
from jobs.formats.read_options import TABLE_BYTES, TABLE_ROWS, ReadOptions, add_notice, normalize_name
from jobs.formats.text_files import open_bytes

_CELL_BYTES = 32
_MIN_SPARSE_BYTES = 64 * 2**20

_Sheet = tuple[list[Row], list[tuple[tuple[int, int], tuple[int, int]]]]
"""The rows, and the zero-based (row, column) of the first and last cell of each merged range."""


def read_workbook(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    with open_bytes(file) as stream:
        content = b"".join(check_chunks(iter(partial(stream.read, TABLE_BYTES), b""), file))
    is_sparse = _is_sparse(content, file)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    load_sheet = partial(_load_sparse_sheet, content) if is_sparse else partial(_load_dense_sheet, workbook)
    visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    candidates = [name for name in workbook.sheet_names if name == options.sheet] if options.sheet else visible
    sheets = {name: load_sheet(name) for name in candidates}
    ranks = {name: _rank_sheet(rows, options) for name, (rows, _) in sheets.items()}
    if len(best := [name for name in ranks if ranks[name] == max(ranks.values())]) != 1:
        raise InputError(f"{file} has the sheets {', '.join(map(repr, visible))}. Choose one with --sheet.")
    rows, merged_ranges = sheets.pop(best[0])
    width = max(map(len, rows[:SEARCHED_ROWS]), default=0)
    unread = [f"the sheet {name!r}" for name in sheets if sheets[name][0]]
    unread += ["cells to the right of the table"] * any(count_filled(row[width:]) for row in rows if len(row) > width)
    notice = f"Not read in {file.name}: {', '.join(unread)}." if unread else ""
    rows = [[*map(_convert_cell, row), *[None] * (width - len(row))] if row else row for row in rows]
    for (top, left), (bottom, right) in merged_ranges:
        # A cell that is merged down a column, such as a label, applies to each of its rows.
        merged_rows = list(filter(None, rows[top : bottom + 1])) if left == right < width else []
        for row in merged_rows:
            row[left] = merged_rows[0][left]
    if header := Header.find_in_rows(rows[:SEARCHED_ROWS], options):
        for batch in batched(filter(None, rows[header.row_count :]), TABLE_ROWS):
            columns = [convert_to_column([row[index] for row in batch]) for index in range(width)]
            yield add_notice(header.create_table(columns, file), notice)


def _is_sparse(content: bytes, file: Location) -> bool:
    """Check the size of the XML and of the cells' strings, and return whether calamine would need far more memory."""
    if not content.startswith(b"PK"):  # .xls is not a zip archive
        return False
    archive = zipfile.ZipFile(io.BytesIO(content))
    check_expansion(file, xml_bytes := sum(member.file_size for member in archive.infolist()))

    def read_members(pattern: str) -> Iterator[bytes]:
        return (archive.read(name) for name in archive.namelist() if re.fullmatch(pattern, name))

    string_lengths = list(map(len, b"".join(read_members(r"xl/sharedStrings\.xml")).split(b"</si>")))
    grid_bytes = string_bytes = 0
    for xml in read_members(r"xl/worksheets/[^/]+\.xml"):
        row_count = max(map(int, re.findall(rb'<row r="(\d+)', xml)), default=0)
        column_names = map(bytes.decode, set(re.findall(rb'<c r="([A-Z]+)', xml)))
        grid_bytes += _CELL_BYTES * row_count * max(map(column_index_from_string, column_names), default=0)
        string_bytes += sum(string_lengths[int(index)] for index in re.findall(rb't="s"><v>(\d+)', xml))
    check_expansion(file, string_bytes)
    return grid_bytes + string_bytes > _MIN_SPARSE_BYTES + 4 * xml_bytes


def _load_dense_sheet(workbook: CalamineWorkbook, name: str) -> _Sheet:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    return sheet.to_python(skip_empty_area=False), sheet.merged_cell_ranges


def _load_sparse_sheet(content: bytes, name: str) -> _Sheet:
    sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)[name]
    sheet.reset_dimensions()
    # In read-only mode, openpyxl has no interface for merged cells.
    references = re.findall(rb'<mergeCell ref="([^"]+)', sheet._get_source().read())
    ranges = (range_boundaries(reference.decode()) for reference in references)
    return list(sheet.values), [((top - 1, left - 1), (bottom - 1, right - 1)) for left, top, right, bottom in ranges]


def _rank_sheet(rows: list[Row], options: ReadOptions) -> tuple[bool, bool, bool]:
    """Return a sort key that prefers data to notes, which name no expected column and are seldom two cells wide."""
    head = list(filter(count_filled, rows[:SEARCHED_ROWS]))
    names = {normalize_name(cell) for row in head[:10] for cell in row}
    return len(head) > 1, bool(names & options.expected), any(count_filled(row) > 1 for row in head)


def _convert_cell(cell: Any) -> Any:
    """Convert whole floats to int, as a spreadsheet stores every number as a float, and "" to None."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell
