"""Decide between a split by time and a random one, and say why."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from featurizers.errors import InputError
from jobs.corpus.corpus import Corpus, Split
from jobs.corpus.notices import MIN_VALIDATION_ROWS, format_count, format_first_few
from jobs.spec import DataSpec
from jobs.splitting.random_splitter import RandomSplitter
from jobs.splitting.rows import ADDED
from jobs.splitting.splitter import GivenSplitter, Splitter, split_rows
from jobs.splitting.time_splitter import TimeSplitter

_MIN_DAY_COUNT = 4
"""One day each for the first fit, two validation folds and the test rows."""
_MAX_UNDATED_SHARE = 0.2
_TEST_SHARE_RANGE = 0.1, 0.4
_MIN_EXPECTED_ROWS = 3
_MAX_ABSENT_SHARE = 0.1
"""Of the classes, and of the rows: how many may be in classes that one side of a time split nearly lacks."""


class _TimeSplitError(InputError):
    """The message completes the sentence "The rows cannot be split by time, because ..."."""


def split_corpus(corpus: Corpus, labelled: list[Split], spec: DataSpec) -> Corpus:
    """`labelled` holds the rows of DATA, then those of any given test set."""
    if name := corpus.columns.date:
        try:
            if by_time := _split_by_time(corpus, labelled, spec):
                return by_time
        except _TimeSplitError as error:
            if spec.requires_time_split:
                raise InputError(f"The rows cannot be split by time on {name!r}, because {error}") from None
            corpus.notices.append(f"The split is random, not by time on {name!r}, because {error}")
    corpus = replace(corpus, columns=replace(corpus.columns, date=None))
    return _move_untrained_classes(_apply_splitter(RandomSplitter(spec.seed), corpus, labelled, spec))


def _split_by_time(corpus: Corpus, labelled: list[Split], spec: DataSpec) -> Corpus | None:
    """Return None if the column is not a date column after all, as with the date of an export."""
    is_ambiguous = _resolve_date_order(labelled)
    dates = labelled[0].dates
    days = np.unique(dates[~np.isnat(dates)].astype("datetime64[D]"))
    if len(days) < 2 and not spec.requires_time_split:
        return None
    if not len(days):
        raise _TimeSplitError("no value is a valid date. Give their format with --date-format, as in %d/%m/%Y.")
    if is_ambiguous:
        raise _TimeSplitError(
            "day and month cannot be told apart. Give their order with --date-format, as in %d/%m/%Y or %m/%d/%Y."
        )
    corpus = _apply_splitter(TimeSplitter(), corpus, labelled, spec)
    train, test, fold_set = corpus.splits["train"], corpus.splits["test"], corpus.fold_set
    if not len(test) or len(fold_set.calibration_folds) < 2 or len(fold_set.validation_indices) < MIN_VALIDATION_ROWS:
        raise _TimeSplitError("too few dates are distinct. Duplicates, and rows of one group, count as one date.")
    if not spec.requires_time_split and (problem := next(_list_default_problems(corpus, spec, len(days)), None)):
        options = "--split-by time --overwrite" if spec.was_split_randomly else "--split-by time"
        raise _TimeSplitError(f"{problem}. To split by time, pass {options}.")
    if len(np.unique(train.records["label"])) < 2:
        raise _TimeSplitError("the earlier rows have only one class. Pass --split-by random.")
    corpus.notices.extend(_list_date_notices(corpus))
    return _move_untrained_classes(corpus)


def _resolve_date_order(labelled: list[Split]) -> bool:
    """Keep the order of day and month that gives more valid dates. Return whether the other is as valid and differs."""
    both_orders = np.concatenate([split.records["dates"] for split in labelled])
    month_first_count, day_first_count = (~np.isnat(both_orders)).sum(axis=0)
    if day_first_count > month_first_count:
        for split in labelled:
            split.records["dates"][:, 0] = split.records["dates"][:, 1]
    return bool(month_first_count == day_first_count and np.diff(both_orders.view(np.int64)).any())


def _apply_splitter(splitter: Splitter, corpus: Corpus, labelled: list[Split], spec: DataSpec) -> Corpus:
    if test_start := sum(map(len, labelled[:-1])):
        splitter = GivenSplitter(int(np.sum(labelled[0].records["role"] != ADDED)), splitter)
    assignment = split_rows(splitter, corpus.get_row_metadata(*labelled), spec.limit, spec.seed)
    train = labelled[0].select_rows(assignment.train_indices)
    test = labelled[-1].select_rows(assignment.test_indices - test_start, "test")
    overlap = int(np.isin(test.records["copies"], train.records["copies"]).sum())
    return replace(corpus, splits={"train": train, "test": test}, fold_set=assignment.fold_set, overlap=overlap)


def _list_default_problems(corpus: Corpus, spec: DataSpec, day_count: int) -> Iterator[str]:
    """Yield the reasons not to use the time split of `corpus` unless the user asks for it."""
    train, test = corpus.splits["train"], corpus.splits["test"]
    if day_count < _MIN_DAY_COUNT:
        yield f"its dates are on only {day_count} days"
    if (undated_share := np.isnat(train.dates[train.records["role"] != ADDED]).mean()) > _MAX_UNDATED_SHARE:
        yield f"{undated_share:.0%} of the training rows have no valid date"
    sides = {"validation": train.select_rows(corpus.fold_set.validation_indices)}
    counts = corpus.get_targets(train)[train.records["role"] != ADDED].sum(axis=0)
    if corpus.split_strategy == "time":
        test_share = len(test) / (len(train) + len(test))
        if not spec.limit and np.digitize(test_share, _TEST_SHARE_RANGE) != 1:
            yield f"equal dates and groups would put {test_share:.0%} of the rows in the test set"
        sides, counts = {"training": train, "test": test, **sides}, counts + corpus.get_targets(test).sum(axis=0)
    for side, split in sides.items():
        expected, actual = counts * len(split) / counts.sum(), corpus.get_targets(split).sum(axis=0)
        is_absent = (expected >= _MIN_EXPECTED_ROWS) & (actual < expected / 10)
        if max(is_absent.mean(), counts[is_absent].sum() / counts.sum()) > _MAX_ABSENT_SHARE:
            absent = format_first_few([corpus.classes[index] for index in np.flatnonzero(is_absent)])
            yield f"the {side} rows would have few or no rows of {absent}"
    if spec.was_split_randomly:
        yield "the output directory holds a run that was split at random"


def _list_date_notices(corpus: Corpus) -> Iterator[str]:
    train_dates, test_dates = (split.dates for split in corpus.splits.values())
    if undated_count := int(np.isnat(train_dates[corpus.splits["train"].records["role"] != ADDED]).sum()):
        yield f"Used {format_count(undated_count, 'row')} without a valid date for training only."
    if later_count := int((train_dates > np.fmin.reduce(test_dates)).sum()):
        reason = ", as duplicates and groups stay with their earliest row" * (corpus.split_strategy == "time")
        yield f"Training has {format_count(later_count, 'row')} dated after the first test row{reason}."


def _move_untrained_classes(corpus: Corpus) -> Corpus:
    """A class that first appears in the test rows becomes a test-only label."""
    is_untrained = corpus.label_sets[corpus.splits["train"].records["label"]].sum(axis=0) == 0
    order, class_count = np.argsort(is_untrained, kind="stable"), int((~is_untrained).sum())
    labels, label_sets = [corpus.labels[index] for index in order], corpus.label_sets[:, order].sorted_indices()
    return replace(corpus, classes=labels[:class_count], unseen=labels[class_count:], label_sets=label_sets)
