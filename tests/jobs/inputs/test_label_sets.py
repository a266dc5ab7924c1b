"""The forms in which people write several labels for a text."""

from pathlib import Path

import pandas as pd
import pytest

from featurizers.errors import InputError
from tests.support.corpora import generate_tickets, write_csv
from tests.support.reading import build_corpus, read_staged_rows

CASES = Path(__file__).parents[1] / "formats/cases"
EXPECTED = pd.read_json(CASES / "tags/lists.jsonl", lines=True)
EXPECTED_ROWS = [[text, sorted(set(labels))] for text, labels in zip(EXPECTED.text, EXPECTED.labels, strict=True)]


def write_cells(tmp_path, cells):
    return write_csv(tmp_path / "data.csv", text=generate_tickets(20 * len(cells))[0], label=cells * 20)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("lists.jsonl", "objects.jsonl", "python-lists.csv", "choices.csv", "fasttext.txt")),
        *((name, {}) for name in ("pipes.csv", "commas.csv", "angles.csv")),
        ("hashes.csv", {"label_separator": "#"}),
        ("spaces.csv", {"label_separator": " "}),
        ("one-column-each.csv", {"label_column": "billing", "other_label_columns": ("delivery", "account")}),
    ],
)
def test_every_form_gives_the_same_rows(tmp_path, name, options):
    assert read_staged_rows(build_corpus(CASES / "tags" / name, **options), tmp_path) == EXPECTED_ROWS


@pytest.mark.parametrize("separator", [" / ", "/", "+", "; "])
def test_other_separators_are_detected_and_printed(tmp_path, separator):
    corpus = build_corpus(write_csv(tmp_path / "a.csv", text=EXPECTED.text, label=EXPECTED.labels.str.join(separator)))
    assert read_staged_rows(corpus, tmp_path) == EXPECTED_ROWS
    assert f"separated by {corpus.label_separator!r}" in corpus.notices[0]
    assert corpus.label_separator.strip() == separator.strip()


def test_the_long_format_has_a_row_for_each_text_and_label(tmp_path):
    pd.DataFrame(EXPECTED_ROWS, columns=["text", "label"]).explode("label").to_csv(
        path := tmp_path / "a.csv", index=False
    )
    assert read_staged_rows(corpus := build_corpus(path), tmp_path) == EXPECTED_ROWS
    assert corpus.notices[0].startswith("Found 36 texts in several rows")
    assert build_corpus(path, multi_label=False).label_separator is None


def test_several_annotators_are_not_the_long_format(tmp_path):
    texts, labels = generate_tickets(60, ("billing", "delivery", "account"))
    path = write_csv(tmp_path / "a.csv", text=texts * 3, label=labels * 2 + labels[::-1])
    assert build_corpus(path).label_separator is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hashes.csv", "--label-separator '#'.*--similar-labels keep"),
        ("spaces.csv", "--label-separator ' '.*--similar-labels keep"),
        ("one-column-each.csv", "--label-column billing --label-column delivery --label-column account"),
    ],
)
def test_an_ambiguous_form_names_the_option_that_decides_it(name, message):
    with pytest.raises(InputError, match=message):
        build_corpus(CASES / "tags" / name)


@pytest.mark.parametrize(
    "classes",
    [
        ["Billing", "Billing / Refund", "Shipping / Late"],
        ["C", "C#", "C++", "Sci/Tech"],
        ["Smith, John", "Smith", "Doe, Jane"],
        ["negative", "positive", "very negative", "very positive"],
        ["<none>", "[urgent]", "other (old)"],
    ],
)
def test_a_name_with_a_separator_stays_one_class(tmp_path, classes):
    corpus = build_corpus(write_cells(tmp_path, classes))
    assert (set(corpus.classes), corpus.label_separator) == (set(classes), None)


def test_indicator_lists_give_labels_named_by_index(tmp_path):
    assert build_corpus(CASES / "one-hot.jsonl").classes == [0, 1, 2]
    rows = read_staged_rows(build_corpus(write_cells(tmp_path, ["[0 1 1]", "[1 0 0]", "[0 0 0]"])), tmp_path)
    assert [labels for _, labels in rows[:3]] == [[1, 2], [0], []]


def test_an_empty_list_is_trained_on_and_a_blank_cell_is_not(tmp_path):
    corpus = build_corpus(write_cells(tmp_path, ["{a,b}", "[]", "", "['a' 'c']"]))
    assert [labels for _, labels in read_staged_rows(corpus, tmp_path)] == [["a", "b"], [], ["a", "c"]] * 20
    assert "Left out 20 rows without a label." in corpus.notices


def test_columns_may_hold_marks_or_names(tmp_path):
    texts, options = generate_tickets(60)[0], {"label_column": "a", "other_label_columns": ("b",)}
    for first, second, expected in ((["x", "", "X"], ["", "x", "x"], "ab"), (["c", "d", "d"], ["", "", "c"], "cd")):
        corpus = build_corpus(write_csv(tmp_path / "a.csv", text=texts, a=first * 20, b=second * 20), **options)
        assert ["".join(x) for _, x in read_staged_rows(corpus, tmp_path)[:3]] == [*expected, expected]


def test_splits_spread_a_rare_label_and_a_notice_names_a_rarer_one(tmp_path):
    cells = ["a|b", "a", "b"] * 90 + ["a|b|rare", "a|rare"] * 13 + ["a|unique"]
    corpus = build_corpus(write_csv(tmp_path / "a.csv", text=generate_tickets(len(cells))[0], label=cells))
    train, test = (
        corpus.get_targets(split).toarray()[:, corpus.classes.index("rare")] for split in corpus.splits.values()
    )
    assert test.sum() == 5
    assert {train[fold.validation_indices].sum() for fold in corpus.fold_set.folds} == {4, 5}
    assert any(notice.startswith("Fewer than 5") and "'unique'" in notice for notice in corpus.notices)
