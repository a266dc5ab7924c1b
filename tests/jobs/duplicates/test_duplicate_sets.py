import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featurizers.hashing import hash_strings
from jobs.duplicates.duplicate_sets import MAX_VARIANTS, assign_duplicate_ids
from jobs.duplicates.fingerprints import compute_fingerprints
from jobs.duplicates.text_bytes import TextBytes
from tests.support.corpora import generate_tickets, write_csv
from tests.support.reading import build_corpus

COPIES = {
    "upper case": str.upper,
    "quoted": "\u201c{}\u201d".format,
    "quoted by line": lambda text: "> " + text.replace(" the ", "\n> the "),
    "reply": "Re: > {}".format,
    "retweet": "RT @someone_else: {}".format,
    "greeting": "hello team {}".format,
    "signature": "{}\n\n-- \nBest regards, Anna".format,
    "bare signature": "{} sent from my phone".format,
    "both": lambda text: f"Fwd: Re: {text.upper()} Sent from my iPhone",
}
SHORT = generate_tickets(100)[0]
LONG = [" ".join(generate_tickets(3 + n // 4, seed=n + 1)[0]) for n in range(100)]


def compute_set_ids(texts, block_size=70):
    blocks = [
        TextBytes.from_arrow(pa.array(texts[n : n + block_size], pa.large_string()))
        for n in range(0, len(texts), block_size)
    ]
    normalized = np.concatenate([hash_strings(block.normalize_texts()) for block in blocks])
    return assign_duplicate_ids(normalized, list(map(compute_fingerprints, blocks))).tolist()


def partition_texts(texts, block_size):
    set_ids = compute_set_ids(texts, block_size)
    return {
        frozenset(x for x, text_set_id in zip(texts, set_ids, strict=True) if text_set_id == set_id)
        for set_id in set_ids
    }


@pytest.mark.parametrize("texts", [SHORT, LONG], ids=["short", "long"])
@pytest.mark.parametrize("variant", COPIES)
def test_a_duplicate_is_grouped_only_with_its_original(texts, variant):
    set_ids = compute_set_ids([*texts, *map(COPIES[variant], texts)])
    assert set_ids[:100] == set_ids[100:]
    assert len(set(set_ids)) == 100


def test_duplicates_are_grouped_without_the_original():
    set_ids = compute_set_ids([f"Re: {text}\nAnna" for text in SHORT] + [f"[urgent] {text} - Bob" for text in SHORT])
    assert (set_ids[:100], len(set(set_ids))) == (set_ids[100:], 100)


@pytest.mark.parametrize(
    "pair",
    [
        ("Die Straße ist zu schmal", "DIE STRASSE IST ZU SCHMAL"),
        ("Посылка так и не пришла", "Ответ: «ПОСЫЛКА ТАК И НЕ ПРИШЛА»"),  # noqa: RUF001
        ("这个水壶非常好用", "回复：「这个水壶非常好用」谢谢"),  # noqa: RUF001
    ],
)
def test_other_scripts(pair):
    assert compute_set_ids(list(pair)) == [0, 0]


@pytest.mark.parametrize(
    "texts",
    [
        [f"The {thing} {verb} within a week" for thing in ("kettle", "lantern") for verb in ("broke", "arrived")],
        [f"Your order number is {n}" for n in range(500)],
        [f"Order {n} has not arrived. Sent from my phone, please excuse any typing errors" for n in range(15)],
        [f"{LONG[50]} Order {n} {SHORT[n]} {LONG[60]}" for n in range(15)],
        ["How do I top up", *(f"How do I top up with card{n}" for n in range(MAX_VARIANTS))],
        ["Flights from Boston to Denver", "Flights from Denver to Boston", "Flights from", "", "???", "!!!"],
    ],
)
def test_instances_of_a_template_are_not_duplicates(texts):
    assert len(set(compute_set_ids(texts))) == len(texts)


@given(st.lists(st.text("ab: \n", max_size=25), min_size=1, max_size=30), st.randoms())
def test_the_order_of_the_rows_does_not_matter(texts, random):
    assert partition_texts(texts, 30) == partition_texts(random.sample(texts, len(texts)), 4)


@given(st.lists(st.text("ae\0\1 \t\n\u00a0\u0301\u2019\ufb01é好😀", max_size=8), min_size=1, max_size=10))
def test_vectorized_normalization_matches_per_text_normalization(texts):
    expected = [re.sub("[ \t\n]", "", unicodedata.normalize("NFKC", x).replace("\u2019", "'")) for x in texts]
    assert (
        TextBytes.from_arrow(pa.array(["cut off", *texts], pa.large_string())[1:]).normalize_texts().to_pylist()
        == expected
    )


def test_duplicates_share_a_split_and_a_fold(tmp_path):
    texts = [*SHORT, *map(str.upper, SHORT), *map(COPIES["reply"], SHORT)]
    corpus = build_corpus(write_csv(tmp_path / "a.csv", text=texts, label=["a", "b"] * 150))
    train, test = corpus.splits.values()
    assert not set(train.rows % 100) & set(test.rows % 100)
    assert (
        len(set(zip(train.rows % 100, corpus.fold_numbers, train.group_ids, strict=True)))
        == train.group_ids.max() + 1
        == 80
    )
    assert sorted(train.rows[train.first_copies] % 100) == sorted(set(train.rows % 100))
    assert "Found 200 duplicates or near-duplicates" in corpus.notices[0]


def test_duplicates_in_a_given_test_set_are_counted(tmp_path):
    write_csv(tmp_path / "train.csv", text=SHORT[:80], label=["a", "b"] * 40)
    write_csv(tmp_path / "test.csv", text=list(map(COPIES["both"], SHORT[70:])), label=["a", "b"] * 15)
    assert "holds 10 test texts" in build_corpus(tmp_path).notices[0]
