from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from featurizers import InputError
from jobs.splitting import time_splitter
from tests.support.corpora import generate_tickets, write_csv
from tests.support.reading import build_corpus

TEXTS, LABELS = generate_tickets(200)
DAYS = np.random.default_rng(0).permutation(200)


def format_days(days, date_format="%Y-%m-%d"):
    return [(date(2024, 1, 1) + timedelta(int(day))).strftime(date_format) for day in days]


@pytest.fixture
def build_dated_corpus(tmp_path):
    def build_from_columns(columns=None, **options):
        columns = {"text": TEXTS, "label": LABELS, "created": format_days(DAYS)} | (columns or {})
        return build_corpus(write_csv(tmp_path / "data.csv", **columns), **options)

    return build_from_columns


def assert_forward_validation(corpus, days):
    train_days = days[corpus.splits["train"].rows]
    assert corpus.fold_set.folds
    for fold in corpus.fold_set.folds:
        first_day = train_days[fold.validation_indices].min()
        assert fold.train_indices.tolist() == np.flatnonzero(train_days < first_day).tolist()


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d-%b-%y"])
@pytest.mark.parametrize("cross_validates", [True, False])
def test_the_latest_fifth_is_the_test_set(build_dated_corpus, monkeypatch, date_format, cross_validates):
    monkeypatch.setattr(time_splitter, "is_cross_validated", lambda _: cross_validates)
    corpus = build_dated_corpus({"created": format_days(DAYS, date_format), "exported": ["2025-01-01"] * 200})
    assert sorted(DAYS[corpus.splits["test"].rows]) == list(range(160, 200))
    assert (corpus.split_strategy, len(corpus.fold_set.folds)) == ("time", 5 if cross_validates else 1)
    assert_forward_validation(corpus, DAYS)


def test_equal_dates_stay_together_and_limit_samples_each_side(build_dated_corpus):
    corpus = build_dated_corpus({"created": format_days(DAYS // 15)}, limit=30)
    train, test = (DAYS[split.rows] // 15 for split in corpus.splits.values())
    assert (len(train), len(test)) == (30, 30)
    assert train.max() < test.min()
    assert_forward_validation(corpus, DAYS // 15)


def test_duplicates_groups_and_undated_rows_stay_in_training(build_dated_corpus):
    dates, texts = format_days(range(200)), [*TEXTS[:199], TEXTS[0]]
    dates[197] = ""
    groups = ["a" if row in (1, 198) else "" for row in range(200)]
    corpus = build_dated_corpus({"text": texts, "created": dates, "customer": groups}, group_column="customer")
    assert corpus.splits["test"].rows.tolist() == list(range(157, 197))
    assert corpus.splits["train"].rows[corpus.fold_set.validation_indices].max() == 156
    assert "1 row without a valid date" in str(corpus.notices)
    assert "2 rows dated after" in str(corpus.notices)


def test_a_class_that_first_appears_in_the_test_rows_is_a_test_only_label(build_dated_corpus):
    labels = np.where(DAYS >= 190, "account", LABELS)
    corpus = build_dated_corpus({"label": labels}, split_by="time")
    assert (corpus.classes, corpus.unseen) == (["billing", "delivery"], ["account"])
    for split in corpus.splits.values():
        assert [corpus.labels[x] for x in corpus.get_targets(split).indices] == labels[split.rows].tolist()


def test_a_given_test_set_needs_no_dates_and_validation_runs_forward(build_dated_corpus, tmp_path):
    texts, labels = generate_tickets(30, seed=1)
    corpus = build_dated_corpus(test=str(write_csv(tmp_path / "test.csv", text=texts, label=labels)))
    assert (corpus.split_strategy, len(corpus.splits["train"])) == ("given", 200)
    assert_forward_validation(corpus, DAYS)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"created": ["2024-01-01"] * 200}, None),
        ({"created": [f"2024-01-01 10:{day // 60}:{day % 60}" for day in DAYS]}, None),
        ({"created": DAYS, "version": [f"1.{day % 9 + 1}.{day % 20 + 10}" for day in DAYS]}, None),
        ({"created": DAYS, "date_of_birth": format_days(DAYS)}, None),
        ({"created": DAYS, "candidate": DAYS + 45_000, "createdBy": DAYS * 10**5 + 10**9}, None),
        ({"closed": format_days(DAYS + 1)}, "--date-column"),
        ({"created": [f"{day % 12 + 1}/{day // 20 + 1}/2024" for day in DAYS]}, "--date-format"),
        ({"created": format_days(DAYS // 100)}, "too few dates"),
        ({"created": np.where(DAYS % 2, format_days(DAYS), "")}, "no valid date"),
        ({"label": np.where(DAYS < 100, "billing", "delivery")}, "few or no rows of 'billing'"),
        ({"label": np.where(DAYS < 170, LABELS, "account")}, "training rows would have few or no rows of 'account'"),
    ],
)
def test_the_default_falls_back_to_the_random_split(build_dated_corpus, columns, expected):
    corpus, control = build_dated_corpus(columns), build_dated_corpus(columns, split_by="random")
    assert (corpus.split_strategy, corpus.texts_key) == ("random", control.texts_key)
    assert [expected in notice for notice in corpus.notices] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"created": DAYS}, {"split_by": "time"}, "No column holds dates"),
        ({"closed": format_days(DAYS)}, {"split_by": "time"}, "'created', 'closed'"),
        ({"created": ["2024-01-01"] * 200}, {"split_by": "time"}, "too few dates"),
        ({"created": ["01/02/2024", "03/02/2024"] * 100}, {"date_column": "created"}, "cannot be told apart"),
        ({}, {"date_column": "created", "date_format": "%d.%m.%Y"}, "no value is a valid date"),
        ({}, {"date_column": "opened"}, "no column 'opened'"),
        ({"label": np.where(DAYS < 170, "billing", "delivery")}, {"split_by": "time"}, "only one class"),
    ],
)
def test_a_requested_time_split_that_is_impossible_is_an_error(build_dated_corpus, columns, options, expected):
    with pytest.raises(InputError, match=expected):
        build_dated_corpus(columns, **options)


def test_a_date_column_is_no_text_or_label_candidate(tmp_path):
    dates = format_days(DAYS // 2, "%B %d, %Y")
    corpus = build_corpus(write_csv(tmp_path / "data.csv", body=TEXTS, opened=dates, queue=LABELS))
    assert (corpus.columns.label, corpus.columns.date) == ("queue", "opened")


@pytest.mark.parametrize("data_type", [pa.timestamp("ms", "Europe/Berlin"), pa.date64(), pa.int64()])
def test_typed_dates_are_found_among_columns_of_other_types(tmp_path, data_type):
    columns = {"text": TEXTS, "label": LABELS, "createdAt": pa.array((DAYS + 19_000) * 86_400_000).cast(data_type)}
    columns |= {"time": pa.array(DAYS, pa.duration("s")), "key": pa.array([b"\xff" * 16] * 200, pa.uuid())}
    pq.write_table(pa.table(columns), tmp_path / "data.parquet")
    assert DAYS[build_corpus(tmp_path / "data.parquet").splits["test"].rows].min() == 160
