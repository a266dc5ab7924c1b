"""Exports of well-known tools, with made-up texts. Every file and row is either used or named in the output."""

import csv
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from embedpool import compare
from featurizers import InputError
from jobs.formats.read_options import ReadOptions
from jobs.inputs.file_groups import find_file_groups, read_group_tables
from jobs.spec import DataSpec
from tests.support.commands import run_embedpool
from tests.support.reading import build_corpus, read_staged_rows

CASES = Path(__file__).parent / "cases"
TICKETS = pd.read_csv(CASES / "tickets.csv")
CLASSES = ["account", "billing", "delivery"]
TOPIC_WORDS = {
    "account": ("login", "password", "profile", "address"),
    "billing": ("charged", "invoice", "refund", "receipt"),
    "delivery": ("Tracking", "box", "courier", "parcel"),
}


def assert_tickets(corpus, tmp_path):
    rows = read_staged_rows(corpus, tmp_path, ["train"]) + read_staged_rows(corpus, tmp_path, ["test"])
    assert (len(rows), corpus.classes, corpus.unseen) == (60, CLASSES, [])
    for text, label in rows:
        assert text[0].isupper(), text
        assert text.endswith(" is open"), text
        assert any(word in text for word in TOPIC_WORDS[label]), text


@pytest.mark.parametrize(
    ("name", "notice"),
    [
        ("annotation-tool.json", ""),
        ("binary-strings.parquet", ""),
        ("constant-columns.csv", ""),
        ("csv-and-xls", ""),
        ("database-nulls.csv", "Left out 20 rows without a label."),
        ("declared-separator.csv", ""),
        ("directory-entry.csv.zip", ""),
        ("empty-texts.csv", "Left out 200 rows without a text."),
        ("fasttext-comma.txt", ""),
        ("file-per-class", ""),
        ("form-timestamps.csv", ""),
        ("legacy.xls", ""),
        ("lookup-errors.csv", "rows without a label."),
        ("orient-index.json", ""),
        ("partitioned", ""),
        ("report-footer.csv", "Left out 3 rows without a text."),
        ("survey-three-header-rows.csv", "The first 3 rows"),
        ("survey-two-header-rows.csv", "The first 2 rows"),
        ("two-members.csv.zip", ""),
    ],
)
def test_exports_are_read_with_no_option(tmp_path, name, notice):
    assert_tickets(corpus := build_corpus(CASES / name), tmp_path)
    assert notice in " ".join(corpus.notices)


@pytest.mark.parametrize("name", ["fasttext-splits", "saved-dataset", "splits.zip"])
def test_exports_with_splits(tmp_path, name):
    assert_tickets(corpus := build_corpus(CASES / name), tmp_path)
    assert [len(split) for split in corpus.splits.values()] == [45, 15]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("comma-decimals.csv", "'3,0'.*decimal"),
        ("concatenated-arrays.json", "several consecutive JSON values"),
        ("delta-table", "Delta.*Export"),
        ("delta-table/*.parquet", "Delta.*Export"),
        ("nested-fields.jsonl", "dotted name"),
        ("orient-split.json", 'orient="records"'),
        ("sideloaded-lists.json", "'tickets', 'groups'"),
    ],
)
def test_exports_that_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        build_corpus(CASES / name)


@pytest.mark.parametrize(("choice", "expected"), [("merge", [3, 4]), ("keep", ["3", "4", "3,0"])])
def test_the_user_decides_on_comma_decimals(choice, expected):
    assert build_corpus(CASES / "comma-decimals.csv", similar_labels=choice).classes == expected


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_fields_have_dotted_names(tmp_path, suffix):
    pd.read_json(CASES / "nested-fields.jsonl", lines=True).to_parquet(tmp_path / "nested-fields.parquet")
    path = (CASES if suffix == "jsonl" else tmp_path) / f"nested-fields.{suffix}"
    assert_tickets(build_corpus(path, text_columns=("fields.description",), label_column="queue.name"), tmp_path)


def test_a_text_that_many_groups_share_does_not_link_them():
    customers = pd.read_csv(CASES / "shared-reply-groups.csv")["customer"]
    train, test = build_corpus(CASES / "shared-reply-groups.csv", group_column="customer").splits.values()
    assert len(train) + len(test) == 88
    assert 10 < len(test) < 25
    assert not set(customers[train.rows]) & set(customers[test.rows])


def test_json_columns_are_aligned_by_key(tmp_path):
    columns = {"text": TICKETS["text"].to_dict(), "label": TICKETS["label"][::-1].to_dict()}
    (tmp_path / "a.json").write_text(json.dumps(columns))
    assert read_staged_rows(build_corpus(tmp_path / "a.json"), tmp_path) == TICKETS.to_numpy().tolist()


def test_a_column_that_is_constant_only_in_each_file_may_be_the_label(tmp_path):
    for label, rows in TICKETS.groupby("label"):
        rows.rename(columns={"label": "queue"}).assign(channel=["web", "mail"] * 10).to_csv(tmp_path / f"{label}.csv")
    with pytest.raises(InputError, match="could be 'channel', 'queue'"):
        build_corpus(tmp_path)


@pytest.mark.parametrize(
    "name", ["_temporary/0/part-1.csv", "february.ods", "README.txt", "backup.zip", "extra/cache-0a.arrow"]
)
def test_a_file_that_is_not_read_is_named(tmp_path, capsys, name):
    for path in (tmp_path / "data/part-0.csv", tmp_path / "data" / name):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CASES / "tickets.csv", path)
    assert_tickets(build_corpus(tmp_path / "data"), tmp_path)
    assert name in "".join(capsys.readouterr())


def test_a_split_that_the_test_option_replaces_is_named(capsys):
    build_corpus(CASES / "split-names-1", test=str(CASES / "clean.tsv"))
    assert "test.tsv" in "".join(capsys.readouterr())


def test_the_members_of_an_archive_can_be_sent_to_a_worker():
    groups = pickle.loads(pickle.dumps(find_file_groups(DataSpec(str(CASES / "two-members.csv.zip")))))
    assert [(file.name, len(table)) for file, table in read_group_tables(groups, ReadOptions())] == [
        ("february.csv", 30),
        ("january.csv", 30),
    ]


def test_an_archive_of_class_directories(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for index, text, label in TICKETS.itertuples():
            archive.writestr(f"export/{label}/{index}.txt", text)
    assert_tickets(build_corpus(tmp_path / "a.zip"), tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports") / "run"
    run_embedpool("compare", CASES / "splits.zip", "--methods", "tfidf", "--engine", "local", "--out", directory)
    return directory


@pytest.mark.parametrize(
    ("name", "row_count"),
    [("empty-texts.csv", 260), ("survey-two-header-rows.csv", 60), ("two-members.csv.zip", 60), ("csv-and-xls", 60)],
)
def test_predict_writes_every_row(run, tmp_path, name, row_count):
    options = ["--text-column", "What went wrong, in your own words?"] * name.startswith("survey")
    run_embedpool("predict", run, CASES / name, "--out", tmp_path / "out.csv", *options)
    assert len(list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))) == row_count


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [("partitioned", "month", {"2026-11", "2026-12"}), ("binary-strings.parquet", "label", set(CLASSES))],
)
def test_predict_keeps_the_input_columns(run, tmp_path, name, column, expected):
    run_embedpool("predict", run, CASES / name, "--out", tmp_path / "out.jsonl")
    assert {json.loads(line)[column] for line in (tmp_path / "out.jsonl").read_text().splitlines()} == expected


def test_predictions_are_as_private_as_the_archive(run, tmp_path):
    Path(shutil.copy(CASES / "splits.zip", tmp_path)).chmod(0o600)
    run_embedpool("predict", run, tmp_path / "splits.zip", "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600


def test_a_lone_sign_is_not_escaped_as_a_formula(run, tmp_path):
    run_embedpool("predict", run, CASES / "plus-minus.csv", "--out", tmp_path / "out.csv")
    assert set(pd.read_csv(tmp_path / "out.csv")["label"]) == {"+", "-"}


def test_python_containers_of_splits_and_streams():
    from datasets import Dataset

    stream = Dataset.from_pandas(TICKETS).to_iterable_dataset()
    for data, expected in [({"train": TICKETS[:45], "test": TICKETS[45:]}, [45, 15]), (stream, [48, 12])]:
        counts = compare(data, methods=["tfidf"], engine="local").results["data"]["rows"]
        assert [counts["train"], counts["test"]] == expected
