"""A small file must not take gigabytes of memory."""

import gzip
import zipfile

import openpyxl
import pytest

from featurizers import InputError
from jobs.formats import limits
from tests.support.corpora import generate_tickets
from tests.support.reading import build_corpus, read_staged_rows

ROWS = sorted(map(list, zip(*generate_tickets(40), strict=True)), key=lambda row: row[1])


def create_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in [["text", "label"], *rows]:
        workbook.active.append(row)
    return workbook


def test_a_stray_cell_does_not_allocate_a_dense_grid(tmp_path):
    workbook = create_workbook(ROWS)
    workbook.active.merge_cells("B2:B5")
    workbook.active["XFD1048576"] = "x"
    workbook.save(tmp_path / "a.xlsx")
    corpus = build_corpus(tmp_path / "a.xlsx")
    assert (read_staged_rows(corpus, tmp_path), corpus.notices) == (
        ROWS,
        ["Not read in a.xlsx: cells to the right of the table."],
    )


def test_a_workbook_is_refused_by_its_uncompressed_size(tmp_path):
    create_workbook(ROWS).save(path := tmp_path / "a.xlsx")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", bytes(70 * 2**20))
    with pytest.raises(InputError, match="over 100 times its size"):
        build_corpus(path)


@pytest.mark.parametrize("truncate", [None, 100])
def test_a_compressed_file_is_refused_by_its_row_count(tmp_path, monkeypatch, truncate):
    monkeypatch.setattr(limits, "_MIN_LIMITED_ROWS", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"text,label\n" + b"late,a\nlost,b\n" * 5000))
    with pytest.raises(InputError, match="less than 4 bytes per row"):
        build_corpus(tmp_path / "a.csv.gz", truncate=truncate)


def test_a_workbook_is_refused_by_the_size_of_its_shared_strings(tmp_path):
    create_workbook(ROWS).save(path := tmp_path / "a.xlsx")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 30_000}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet2.xml", '<c t="s"><v>0</v></c>' * 3000)
    with pytest.raises(InputError, match="over 100 times its size"):
        build_corpus(path)
