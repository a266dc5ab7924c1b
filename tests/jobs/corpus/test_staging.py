import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from featurizers import InputError
from jobs.inputs import file_groups
from tests.support.corpora import generate_tickets, write_csv
from tests.support.reading import build_corpus, read_staged_rows

TEXTS, LABELS = generate_tickets(50)
VECTORS = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)


def build_vector_corpus(path, vectors):
    pq.write_table(pa.table({"text": TEXTS, "label": LABELS, "Embedding": vectors.tolist()}), path)
    return build_corpus(path, vector_columns=("embedding",))


@pytest.mark.parametrize(("texts", "labels"), [(TEXTS[::-1], LABELS[::-1]), (TEXTS[:20], LABELS[:20])])
def test_a_file_that_changes_after_the_scan_leaves_no_shard(tmp_path, texts, labels):
    corpus = build_corpus(write_csv(tmp_path / "a.csv", text=TEXTS, label=LABELS))
    write_csv(tmp_path / "a.csv", text=texts, label=labels)
    with pytest.raises(InputError, match="changed while it was being read"):
        read_staged_rows(corpus, tmp_path)
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_shard_with_other_texts_is_staged_again(tmp_path):
    corpus = build_corpus(write_csv(tmp_path / "a.csv", text=TEXTS, label=LABELS))
    expected = read_staged_rows(corpus, tmp_path)
    pq.write_table(
        pa.table({"row": corpus.fitting_split.rows, "text": TEXTS[:40]}), tmp_path / "staged/train/00000.parquet"
    )
    assert read_staged_rows(corpus, tmp_path) == expected


def test_file_groups_are_scanned_separately_and_merged(tmp_path, monkeypatch):
    monkeypatch.setattr(file_groups, "_GROUP_BYTES", 1)
    (directory := tmp_path / "data").mkdir()
    rows = [[text, label] for text, label in zip(TEXTS, ["a", "b"] * 25, strict=True)] + [[TEXTS[0].upper(), "a"]]
    for number, file_rows in enumerate([rows[:21], [], rows[21:]]):
        write_csv(
            directory / f"{number}.csv", text=[text for text, _ in file_rows], label=[label for _, label in file_rows]
        )
    corpus = build_corpus(directory)
    assert read_staged_rows(corpus, tmp_path) == rows
    assert "Found 1 duplicate or" in corpus.notices[0]


def test_vectors_can_be_added_and_changed(tmp_path):
    corpora = [build_vector_corpus(tmp_path / "a.parquet", VECTORS), build_corpus(tmp_path / "a.parquet")]
    read_staged_rows(corpora[1], tmp_path)
    for vectors in (VECTORS, -VECTORS):
        read_staged_rows(corpus := build_vector_corpus(tmp_path / "a.parquet", vectors), tmp_path)
        staged = pq.read_table(tmp_path / "staged/train")
        assert np.array_equal(staged["vectors:embedding"].to_pylist(), vectors[staged["row"].to_numpy()])
    assert corpus.texts_key == corpora[1].texts_key
    assert corpus.vector_keys != corpora[0].vector_keys
    assert corpus.vector_dimensions == {"embedding": 3}


@pytest.mark.parametrize(
    ("invalid_vector", "message"), [([1], "does not have 2"), (None, "is missing"), ([1, 1e99], "holds a")]
)
def test_a_bad_vector_is_named(tmp_path, invalid_vector, message):
    records = [{"text": f"a {n}", "label": n % 2, "v": invalid_vector if n == 2000 else [n, 0.5]} for n in range(2001)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(InputError, match=rf"column 'v': The vector in row 2000 \(counting from 0\) {message}"):
        build_corpus(tmp_path / "a.jsonl", vector_columns=("v",))


def test_texts_without_spaces_have_many_words(tmp_path):
    path = write_csv(tmp_path / "a.csv", text=[f"这部电影很好看{n}" for n in range(40)], label=["好", "差"] * 20)
    assert set(build_corpus(path).fitting_split.records["words"]) == {8}


def test_the_split_is_that_of_the_first_release(tmp_path):
    """Run directories of the first release resume only if the split is unchanged."""
    texts, labels = generate_tickets(300)
    texts[6:8] = ["Caf\u0065\u0301\u00a0\u201cnoir\u201d", "这部电影很好看"]
    path = write_csv(tmp_path / "a.csv", text=texts, label=labels, customer=[n % 140 for n in range(300)])
    assert [build_corpus(path, group_column=group).texts_key for group in (None, "customer")] == [
        "2514af2ff0687ba2b399bdcb31035314",
        "5bd8256e29aa49ac18e5cff8d783ebf9",
    ]
