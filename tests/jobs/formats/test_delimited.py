"""Delimited files are parsed block by block. Where the blocks end must not matter."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featurizers import InputError
from featurizers.storage.location import Location
from featurizers.text.batches import BATCH_BYTES
from jobs.formats import limits, readers, text_files
from jobs.formats.read_options import TABLE_BYTES, ReadOptions

READ_OPTIONS = ReadOptions("utf-8", expected=frozenset({"text"}))
CELLS = st.text(st.sampled_from("ab é,;'\"\\\n"), max_size=6)


def read_rows(path, block_bytes=TABLE_BYTES):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "TABLE_BYTES", block_bytes)
        return [
            list(row.values())
            for table in readers.read_tables(Location.from_path(path), READ_OPTIONS)
            for row in table.to_pylist()
        ]


@given(
    st.lists(st.lists(CELLS, min_size=1, max_size=3), max_size=20),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(30, 200),
)
def test_round_trip_with_the_csv_module(tmp_path_factory, rows, separator, quoting, block_bytes):
    csv.writer(buffer := io.StringIO(), delimiter=separator, quoting=quoting).writerows([["text", "b", "c"], *rows])
    (path := tmp_path_factory.getbasetemp() / "written.csv").write_bytes(buffer.getvalue().encode())
    assert read_rows(path, block_bytes) == [[*row, None, None][:3] for row in rows if "".join(row).strip()]


@pytest.mark.parametrize(
    "stray_texts", [['"Superb" it is'], ['"Never again'], ['"Never again', "plain", 'a roomy 30"']]
)
def test_a_stray_quotation_mark_in_a_later_block(tmp_path, stray_texts):
    rows = [[text, "good"] for text in [*["plain"] * 100, *stray_texts, *["plain"] * 100]]
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))
    assert read_rows(tmp_path / "a.tsv", 256) == rows


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("bad_row", "message"), [("a,b,c", "line 202, has 3"), ('"a,b', "line 202: a quotation")])
def test_lines_are_counted_across_blocks(tmp_path, ending, bad_row, message):
    (tmp_path / "a.csv").write_bytes(
        ("text,label\n" + '"two\nlines, here, now",x\n' * 100 + bad_row + "\n").replace("\n", ending).encode()
    )
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path / "a.csv", 100)


def test_a_backslash_escapes_only_what_would_end_a_cell(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"Sold as \\"new\\" in C:\\temp"\tx\n' + '"plain"\tx\n' * 9)
    assert read_rows(tmp_path / "a.tsv")[:2] == [['Sold as "new" in C:\\temp', "x"], ["plain", "x"]]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl", "a.json", "a.txt", "a.parquet", "a.arrow"])
def test_tables_are_bounded_by_bytes(tmp_path, name):
    texts, path = ["word " * 100_000] * 20, tmp_path / name
    table = pa.table({"text": texts})
    if name == "a.parquet":
        pq.write_table(table, path)
    elif name == "a.arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    elif name == "a.csv.gz":
        path.write_bytes(gzip.compress("\n".join(["text", *texts]).encode(), 1))
    else:
        records = table.to_pylist()
        path.write_text(
            "\n".join(texts if name == "a.txt" else map(json.dumps, records if name == "a.jsonl" else [records]))
        )
    tables = list(readers.read_tables(Location.from_path(path), READ_OPTIONS))
    assert max(table.nbytes for table in tables) <= BATCH_BYTES
    assert [text for table in tables for text in table["text"].to_pylist()] == texts


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt"])
def test_an_overlong_line_is_refused_while_streaming(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text_files, "MAX_ROW_BYTES", 1000)
    (tmp_path / name).write_text('{"text": "a"}\n' + "a" * 5000)
    with pytest.raises(InputError, match="line 2, holds more than"):
        read_rows(tmp_path / name, 100)


def test_a_small_file_of_giant_texts_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_MIN_LIMITED_BYTES", 0)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"text\n" + (b"word " * 100_000 + b"\n") * 4))
    with pytest.raises(InputError, match="Pass --truncate"):
        read_rows(tmp_path / "a.csv.gz")
    assert (
        sum(map(len, readers.read_tables(Location.from_path(tmp_path / "a.csv.gz"), ReadOptions(truncating=True)))) == 4
    )
