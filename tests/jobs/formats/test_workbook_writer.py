from datetime import date, datetime

import openpyxl
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats import workbook_writer
from jobs.formats.writers import write_tables


def write_workbook(file, table):
    write_tables(Location.from_path(file), table.schema, [table[:1], table[1:]])
    return file


def read_rows(file):
    return CalamineWorkbook.from_path(file).get_sheet_by_index(0, load_merged_cells=False).to_python()


def test_every_text_is_an_unchanged_string_cell(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "#N/A", "007", " a\r\nb ", "escape \x1b", "_x0041_", "_x0041\x1b", "😀", "x" * 32_767]
    file = write_workbook(tmp_path / "out.xlsx", pa.table({"=name": texts}))
    assert read_rows(file) == [[text] for text in ["=name", *texts]]
    assert {cell.data_type for (cell,) in openpyxl.load_workbook(file).active} == {"s"}


def test_values_keep_their_type_unless_excel_would_change_them(tmp_path):
    columns = {
        "id": [7, 12345678901234567],
        "score": [0.25, float("nan")],
        "accepted": [True, None],
        "day": [date(2026, 3, 1), date(1850, 3, 1)],
        "time": pa.array([datetime(2026, 3, 1, 9, 30), None], pa.timestamp("ns")),
        "tags": [["a"], []],
    }
    assert read_rows(write_workbook(tmp_path / "out.xlsx", pa.table(columns)))[1:] == [
        [7, 0.25, True, date(2026, 3, 1), datetime(2026, 3, 1, 9, 30), '["a"]'],
        ["12345678901234567", "", "", "1850-03-01", "", "[]"],
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a", "😀" * 16_384]}, "32,767 characters per cell in row 3"),
        ({str(index): [1] for index in range(16_385)}, "16,384 columns"),
        ({"text": ["a"] * 4}, "3 rows"),
    ],
)
def test_output_beyond_a_limit_is_refused_and_leaves_no_file(tmp_path, monkeypatch, columns, message):
    monkeypatch.setattr(workbook_writer, "_MAX_ROWS", 4)
    with pytest.raises(InputError, match=message):
        write_workbook(tmp_path / "out.xlsx", pa.table(columns))
    assert not list(tmp_path.iterdir())
