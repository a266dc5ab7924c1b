"""Each variant of a file yields the clean file's corpus, or an error message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import unicodedata
import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from featurizers import InputError
from featurizers.text.batches import MAX_CHARACTERS
from jobs.corpus.builder import build_unlabelled_corpus
from jobs.spec import DataSpec
from tests.support.corpora import generate_tickets, write_csv
from tests.support.reading import build_corpus, read_staged_rows

TEXTS = ["NA", "null", "007", 'Café said "no", twice; \u201cnaïve\u201d', "two\nlines, here", *generate_tickets(35)[0]]
LABELS = ["billing", "delivery"] * 20
ROWS = [["text", "label"], *map(list, zip(TEXTS, LABELS, strict=True))]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]


def create_csv(rows=ROWS, encoding="utf-8", **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue().encode(encoding)


def create_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def create_zip(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.csv", data)
    return buffer.getvalue()


LINES = "\n".join(map(json.dumps, RECORDS)).encode()
FILES = {
    "clean.csv": create_csv(),
    "semicolons.csv": create_csv(delimiter=";"),
    "pipes.csv": create_csv(delimiter="|"),
    "tabs.tsv": create_csv(delimiter="\t"),
    "all-quoted.CSV": create_csv(quoting=csv.QUOTE_ALL),
    "bom.csv": create_csv(encoding="utf-8-sig"),
    "windows.csv": create_csv(encoding="cp1252", delimiter=";"),
    "unicode.csv": create_csv(encoding="utf-16", delimiter="\t"),
    "separator-line.csv": b"sep=;\r\n" + create_csv(delimiter=";"),
    "title.csv": create_csv([["Tickets, January"], ["Exported", "2027-01-02"], [], *ROWS]),
    "empty-rows.csv": create_csv([*ROWS[:5], [], ["", ""], *ROWS[5:], ["", ""]]),
    "empty-column.csv": create_csv([[*row, ""] for row in ROWS]),
    "repeated-header.csv": create_csv([*ROWS[:9], ROWS[0], *ROWS[9:]]),
    "joined-files.csv": create_csv(ROWS[:9], "utf-8-sig") + create_csv([ROWS[0], *ROWS[9:]], "utf-8-sig"),
    "header-case.csv": create_csv([[" Text ", "LABEL"], *ROWS[1:]]),
    "other-names.csv": create_csv([["Export"], ["Message", "Queue"], *ROWS[1:]], delimiter=";"),
    "carriage-returns.csv": create_csv([["Message", "Queue"], *ROWS[1:]], lineterminator="\r"),
    "index.csv": pd.DataFrame(RECORDS).to_csv().encode(),
    "padded-labels.csv": create_csv([*ROWS[:3], *([text, f" {label}\u00a0"] for text, label in ROWS[3:])]),
    "data.csv.gz": gzip.compress(create_csv()),
    "data.csv.bz2": bz2.compress(create_csv()),
    "data.csv.zip": create_zip(create_csv()),
    "data.jsonl.xz": lzma.compress(LINES),
    "data.jsonl.zst": pa.compress(LINES, "zstd", asbytes=True),
    "blank-lines.jsonl": b"\xef\xbb\xbf" + LINES.replace(b"}\n", b"}\r\n\r\n"),
    "lines.json": LINES,
    "records.json": json.dumps(RECORDS, indent=1).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}).encode(),
    "columns.json": pd.DataFrame(RECORDS).to_json().encode(),
    "book.xlsx": create_workbook(data=ROWS),
    "notes.xlsx": create_workbook(notes=[["Read me"], ["Exported in January"]], data=ROWS),
    "titled.xlsx": create_workbook(data=[["Tickets"], [], *([None, *row] for row in ROWS)]),
    "polars.arrow": pl.DataFrame(RECORDS).cast({"label": pl.Categorical}).write_ipc(None).getvalue(),
    "data.parquet": pd.DataFrame(RECORDS).astype({"label": "category"}).to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_same_result_as_the_clean_file(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert read_staged_rows(build_corpus(tmp_path / name), tmp_path) == ROWS[1:]


def test_typography_affects_neither_the_split_nor_duplicate_detection(tmp_path):
    retyped = [
        unicodedata.normalize("NFD", text).replace(" ", "\u00a0").replace("\n", "\r\n").replace('"', "\u201d")
        for text in TEXTS
    ]
    clean, typed = (
        write_csv(tmp_path / f"{n}.csv", text=texts, label=LABELS) for n, texts in enumerate([TEXTS, retyped])
    )
    assert build_corpus(typed).splits["test"].rows.tolist() == build_corpus(clean).splits["test"].rows.tolist()
    with pytest.raises(InputError, match=f"{len(TEXTS)} of the {len(TEXTS)} test rows are duplicates"):
        build_corpus(clean, test=str(typed))


def test_a_label_merged_down_a_column_holds_for_all_its_rows(tmp_path):
    rows = sorted(ROWS[1:], key=lambda row: row[1])
    book = openpyxl.load_workbook(io.BytesIO(create_workbook(data=[ROWS[0], *rows])))
    book["data"].merge_cells("B2:B21")
    book.save(tmp_path / "merged.xlsx")
    assert read_staged_rows(build_corpus(tmp_path / "merged.xlsx"), tmp_path) == rows


def test_tabs_without_quoting(tmp_path):
    rows = [['"Great" film', "billing"], *ROWS[6:]]
    (tmp_path / "raw.tsv").write_text("".join(f"{text}\t{label}\n" for text, label in [ROWS[0], *rows]))
    assert read_staged_rows(build_corpus(tmp_path / "raw.tsv"), tmp_path) == rows


BAD_FILES = {
    "unquoted.csv": (create_csv() + b"late, again,billing\r\n", "line 43, has 3 cells"),
    "unclosed.csv": (create_csv() + b'"late,billing\r\nmore,billing\r\n', "line 43: a quotation mark"),
    "headless.csv": (create_csv(ROWS[6:]), "no header"),
    "two-texts.csv": (
        create_csv([["subject", "body", "label"], *([row[0], *row] for row in ROWS[1:])]),
        "'subject', 'body'",
    ),
    "two-labels.csv": (
        create_csv([["text", "queue", "urgency"], *([*row, row[1]] for row in ROWS[1:])]),
        "'queue', 'urgency'",
    ),
    "one-class.csv": (create_csv(ROWS[:1] + ROWS[1::2]), "only the label 'billing'"),
    "case.csv": (create_csv([*ROWS, ["more", "Billing"]]), "--similar-labels"),
    "stop.csv": (create_csv([*ROWS, ["more", "billing."]]), "--similar-labels"),
    "wide.csv": (create_csv([*ROWS, ["more", "\uff42illing"]]), "--similar-labels"),
    "ids.csv": (create_csv([ROWS[0], *([text, n] for n, text in enumerate(TEXTS))]), "looks like an id"),
    "classes.csv": (create_csv([ROWS[0], *(["a b", n // 2] for n in range(4004))]), "'label' holds more than 2,000"),
    "long.csv": (create_csv([*ROWS, ["a" * (MAX_CHARACTERS + 1), "billing"]]), r"long\.csv: The text in row 40 "),
    "tiny.csv": (create_csv(ROWS[:5]), "too few"),
    "empty.csv": (b"", "holds no rows"),
    "cut.jsonl": (LINES[:-9], "line 40, is not JSON"),
    "fields.jsonl": (LINES + b'\n{"Text": "a", "label": "billing"}', "spell the field 'text'"),
    "lists.jsonl": (b'{"text": "a", "label": [[1], [2]]}', "other things than labels"),
    "cut.parquet": (FILES["data.parquet"][:-9], "Cannot read"),
    "cut.csv.gz": (FILES["data.csv.gz"][:-30], "Cannot read"),
    "sheets.xlsx": (create_workbook(first=ROWS, second=ROWS), "--sheet"),
    "data.docx": (b"x", "no known format"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_message_names_the_cause(tmp_path, name):
    (tmp_path / name).write_bytes(BAD_FILES[name][0])
    with pytest.raises(InputError, match=BAD_FILES[name][1]):
        build_corpus(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options", "expected_last_row"),
    [
        ("two-texts.csv", {"text_columns": ("Subject", "body")}, [f"{TEXTS[-1]} {TEXTS[-1]}", "delivery"]),
        ("two-labels.csv", {"label_column": "urgency"}, ROWS[-1]),
        ("case.csv", {"similar_labels": "merge"}, ["more", "billing"]),
        ("case.csv", {"similar_labels": "keep"}, ["more", "Billing"]),
        ("long.csv", {"truncate": 200}, ["a" * 200, "billing"]),
        ("sheets.xlsx", {"sheet": "second"}, ROWS[-1]),
    ],
)
def test_the_suggested_option_resolves_the_error(tmp_path, name, options, expected_last_row):
    (tmp_path / name).write_bytes(BAD_FILES[name][0])
    assert read_staged_rows(build_corpus(tmp_path / name, **options), tmp_path)[-1] == expected_last_row


@pytest.mark.parametrize("pattern", ["", "part-*.csv*"])
def test_shards_are_read_in_the_order_of_their_names(tmp_path, pattern):
    (directory := tmp_path / "shards [1]" if not pattern else tmp_path / "shards").mkdir()
    (directory / "part-2.csv").write_bytes(create_csv([row[::-1] for row in ROWS[:1] + ROWS[11:]]))
    (directory / "part-1.csv.gz").write_bytes(gzip.compress(create_csv(ROWS[:11])))
    (directory / "README.txt").write_text("no data")
    (directory / ".part-0.csv").write_text("no data")
    assert read_staged_rows(build_corpus(directory / pattern), tmp_path) == ROWS[1:]


def test_one_directory_of_text_files_per_class(tmp_path):
    for number, (text, label) in enumerate(ROWS[1:]):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / label / f"{number:02}.txt").write_bytes(text.encode())
    assert read_staged_rows(build_corpus(tmp_path / "data"), tmp_path) == sorted(ROWS[1:], key=lambda row: row[1])


@pytest.mark.parametrize(
    ("train", "test", "classes"),
    [
        (["0", "1"], [0.0, 1.0], [0, 1]),
        (["10", "9"], ["10.0", " 9"], [9, 10]),
        (["TRUE", "FALSE"], [True, False], ["FALSE", "TRUE"]),
        (["007", "7"], ["007", "7"], ["007", "7"]),
        (["-1", "NA"], ["-1", "NA"], ["-1", "NA"]),
        (["1.1", "1.10"], ["1.1", "1.10"], ["1.1", "1.10"]),
    ],
)
def test_spellings_of_a_label(tmp_path, train, test, classes):
    write_csv(tmp_path / "train.csv", text=TEXTS, label=train * 20)
    pq.write_table(pa.table({"text": ["a", "b"], "label": test}), tmp_path / "test.parquet")
    corpus = build_corpus(tmp_path)
    assert (repr(corpus.classes), corpus.unseen) == (repr(classes), [])
    assert corpus.splits["test"].records["label"].tolist() == corpus.splits["train"].records["label"][:2].tolist()


def test_excluded_and_rare_rows_are_reported(tmp_path):
    write_csv(tmp_path / "train.csv", text=["x", *TEXTS, "", "alone"], label=[" ", *LABELS, "billing", "rare"])
    write_csv(tmp_path / "test.csv", text=[TEXTS[9], "new", "y", "z"], label=["billing", "unheard", "", "billing"])
    corpus = build_corpus(tmp_path)
    assert corpus.splits["train"].rows[0] == 1
    assert corpus.fold_numbers[-1] == -1
    for expected in (
        "2 rows without a label",
        "1 row without a text",
        "a class: 'rare'",
        "labels 'unheard'",
        "holds 1 test text",
    ):
        assert expected in " ".join(corpus.notices)


def test_a_language_without_spaces_needs_the_tuned_recipe(tmp_path):
    write_csv(tmp_path / "data.csv", 评论=[f"这部电影很好看{n}" for n in range(40)], 类别=["好", "差"] * 20)
    assert build_corpus(tmp_path / "data.csv").columns.text == ("评论",)
    with pytest.raises(InputError, match="without spaces"):
        build_corpus(tmp_path / "data.csv", "plain")


def test_one_column_keeps_its_commas_and_needs_a_header(tmp_path):
    (tmp_path / "new.csv").write_text("text\nlate, again\nlost, it seems\n")
    assert build_unlabelled_corpus(DataSpec(str(tmp_path / "new.csv")), "tuned", None).fitting_split.records[
        "bytes"
    ].tolist() == [
        11,
        14,
    ]
    (tmp_path / "new.csv").write_text("my parcel is late\nmy parcel is lost\n")
    with pytest.raises(InputError, match="no header"):
        build_unlabelled_corpus(DataSpec(str(tmp_path / "new.csv")), "tuned", None)


def test_cp1252_with_few_distinct_accents(tmp_path):
    rows = [[f"Café said \u201cnaïve\u201d {n}", label] for n, label in enumerate(LABELS)]
    (tmp_path / "a.csv").write_bytes(create_csv([ROWS[0], *rows], "cp1252"))
    assert read_staged_rows(build_corpus(tmp_path / "a.csv"), tmp_path) == rows
