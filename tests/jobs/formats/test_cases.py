"""Formats of public datasets and common tools, with synthetic texts. clean.tsv is the control."""

import csv
import gzip
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from featurizers import InputError
from jobs.corpus.builder import build_unlabelled_corpus
from jobs.spec import DataSpec
from tests.support.reading import build_corpus, read_staged_rows

CASES = Path(__file__).parent / "cases"


def split_at_tabs(text):
    return [line.split("\t") for line in text.splitlines()[1:]]


CLEAN = split_at_tabs((CASES / "clean.tsv").read_text())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clean.tsv", {}),
        ("tab-table.txt", {}),
        ("label-prefix.txt", {}),
        ("one-item-lists.jsonl", {}),
        ("cats.jsonl", {}),
        ("spill-over.csv", {}),
        ("headerless.tsv", {"no_header": True}),
        ("headerless.tsv", {"no_header": True, "text_columns": ("2",), "label_column": "1"}),
    ],
)
def test_same_rows_as_the_control(tmp_path, name, options):
    corpus = build_corpus(CASES / name, **options)
    assert (read_staged_rows(corpus, tmp_path), corpus.notices) == (CLEAN, [])


@pytest.mark.parametrize("name", ["stray-quote-merges-rows.tsv", "stray-quote-unclosed.tsv", "late-quote.tsv.gz"])
def test_stray_quotation_marks_are_text(tmp_path, name):
    written = (gzip.decompress if name.endswith("gz") else bytes)((CASES / name).read_bytes()).decode()
    assert read_staged_rows(build_corpus(CASES / name), tmp_path) == split_at_tabs(written)


def test_backslash_escapes_and_single_quotes(tmp_path):
    rows = read_staged_rows(build_corpus(CASES / "backslash-quotes.tsv", id_column="id"), tmp_path)
    assert (len(rows), rows[4]) == (60, ['Sold as "waterproof" but it is not', 0])
    assert "r0" in pq.read_table(tmp_path / "staged", partitioning=None)["id"].to_pylist()
    rows = read_staged_rows(build_corpus(CASES / "single-quoted.csv"), tmp_path)
    assert (len(rows), rows[0]) == (60, ["The kettle works like a charm; so be it", "good"])


@pytest.mark.parametrize(
    ("page", "language"), [("cp1253", "el"), ("cp1254", "tr"), ("cp1255", "he"), ("cp1256", "ar"), ("cp950", "zh")]
)
def test_code_pages(tmp_path, page, language):
    corpus = build_corpus(path := CASES / f"code-pages/{page}.csv")
    assert read_staged_rows(corpus, tmp_path) == list(csv.reader(path.read_text(page).splitlines()))[1:]
    assert ("Big5" if page == "cp950" else page[2:]) + ", which is a guess" in corpus.notices[0]
    assert corpus.language == language
    assert not build_corpus(path, encoding=page).notices


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("split-names-1", 30, 30),
        ("split-names-2", 30, 30),
        ("label-prefix-folder", 48, 12),
        ("unlabelled-test", 40, 10),
    ],
)
def test_splits_by_name(tmp_path, name, train, test):
    corpus = build_corpus(CASES / name)
    assert read_staged_rows(corpus, tmp_path, ["train"]) == CLEAN[:train]
    assert read_staged_rows(corpus, tmp_path, ["test"]) == CLEAN[train : train + test]
    assert any("dev split is the test set" in x for x in corpus.notices) == (name == "unlabelled-test")


def test_rows_that_an_annotator_rejected_are_left_out(tmp_path):
    records = map(json.loads, (CASES / "prodigy-rejected.jsonl").read_text().splitlines())
    corpus = build_corpus(CASES / "prodigy-rejected.jsonl")
    assert read_staged_rows(corpus, tmp_path) == [[x["text"], x["label"]] for x in records if x["answer"] == "accept"]
    assert corpus.notices == ["Left out 20 rows whose 'answer' is reject or ignore."]


def test_duplicate_column_names():
    corpus = build_corpus(CASES / "twice-named.csv", text_columns=("Comment (5)",), label_column="Labels")
    assert "the first is used. For another, name 'Labels (3)'" in corpus.notices[0]


def test_combinations_of_labels_can_be_kept():
    assert "3,12" in build_corpus(CASES / "several-labels.tsv", similar_labels="keep").classes


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("headerless.tsv", {}, "--no-header"),
        ("headerless.tsv", {"label_column": "good"}, "--no-header"),
        ("several-labels.tsv", {}, "several labels, such as '3,12'"),
        ("several-labels.tsv", {"similar_labels": "merge"}, "--similar-labels keep"),
        ("twice-named.csv", {"text_columns": ("Comment",), "label_column": "Labels"}, r"name 'Comment \(5\)'"),
        ("pairs.json", {}, "Rewrite rows that are lists"),
    ],
)
def test_invalid_files_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        build_corpus(CASES / name, **options)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("one-column.tsv", {}, 20),
        ("label-prefix-folder", {}, 60),
        ("headerless-short-first.csv", {"no_header": True}, 10),
        ("headerless-short-first.csv", {}, "--no-header"),
        ("other-columns.csv", {}, "'id', 'message', 'agent_note'"),
    ],
)
def test_column_selection_for_new_texts(name, options, expected):
    def count_rows():
        return len(
            build_unlabelled_corpus(DataSpec(str(CASES / name), **options), "tuned", None, ["text"]).fitting_split
        )

    if isinstance(expected, int):
        assert count_rows() == expected
    else:
        with pytest.raises(InputError, match=expected):
            count_rows()
