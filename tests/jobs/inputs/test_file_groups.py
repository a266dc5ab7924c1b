"""Which files are read as training, test and prediction data."""

import csv

import pytest

from featurizers import InputError
from tests.support.commands import run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.reading import build_corpus

TEXTS, LABELS = generate_tickets(60)


def count_rows(corpus):
    return {name: len(split) for name, split in corpus.splits.items()}


@pytest.mark.parametrize("source", ["d", "d/*.csv", "alias"])
@pytest.mark.parametrize("test", ["d/test.csv", "./d/../d/test.csv", "d/te*", "alias/test.csv", "soft.csv", "hard.csv"])
def test_test_files_are_not_trained_on(tmp_path, monkeypatch, source, test):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d").mkdir()
    write_csv(tmp_path / "d/january.csv", text=TEXTS[:45], label=LABELS[:45])
    test_file = write_csv(tmp_path / "d/test.csv", text=TEXTS[45:], label=LABELS[45:])
    (tmp_path / "alias").symlink_to("d")
    (tmp_path / "soft.csv").symlink_to(test_file)
    (tmp_path / "hard.csv").hardlink_to(test_file)
    assert count_rows(build_corpus(source, test=test)) == {"train": 45, "test": 15}


def test_the_only_training_file_cannot_be_the_test_file(data):
    with pytest.raises(InputError, match="is also a file of --test"):
        build_corpus(data, test=str(data))


def test_a_run_in_the_data_directory_is_not_data(data):
    command = ["compare", ".", "--out", ".", "--methods", "tfidf", "--engine", "local"]
    for options in ([], [], ["--overwrite"]):
        output = run_embedpool(*command, *options, cwd=data.parent)
        assert "96 training and 24 test rows" in output
        assert "Not read" not in output


def test_predict_keeps_the_blank_lines_of_a_single_column(data, tmp_path):
    run_embedpool("compare", data, "--out", tmp_path / "run", "--methods", "tfidf", "--engine", "local")
    (tmp_path / "new.csv").write_text("text\nmy parcel is late\n\nmy invoice is wrong\n")
    run_embedpool("predict", tmp_path / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row["text"] for row in rows] == ["my parcel is late", "", "my invoice is wrong"]
