"""The notices about a corpus, and the check that it has enough rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from featurizers.errors import InputError
from jobs.corpus.corpus import Corpus
from jobs.splitting.rows import ADDED
from jobs.tasks.task import Label

MIN_VALIDATION_ROWS = 5
_MIN_LABEL_ROWS = 5
_MIN_HEADLINE_ROW_COUNT = 20
_MIN_HEADLINE_SHARE = 0.1
"""A test set is refused if its rows without a copy in training are below both of these minimums."""


def check_row_counts(corpus: Corpus) -> None:
    train, test, fold_set = corpus.splits["train"], corpus.splits["test"], corpus.fold_set
    if len(test) - corpus.overlap < min(_MIN_HEADLINE_ROW_COUNT, _MIN_HEADLINE_SHARE * len(test)):
        raise InputError(
            f"{corpus.overlap:,} of the {len(test):,} test rows are duplicates or near-duplicates of training rows, so "
            "they cannot measure the quality on new texts. Give --test other texts, or give only the training file, "
            "of which a fifth is then held out."
        )
    if corpus.unseen and not corpus.get_targets(test)[corpus.headline_mask][:, : len(corpus.classes)].nnz:
        raise InputError(
            f"The test labels, such as {corpus.unseen[-1]!r}, match none of the training labels, "
            f"such as {corpus.classes[0]!r}."
            + " Test rows that copy training rows do not count."
            * (corpus.overlap > 0)
        )
    if not len(test) or len(fold_set.validation_indices) < MIN_VALIDATION_ROWS or len(fold_set.calibration_folds) < 2:
        raise InputError(
            f"{format_count(len(train), 'training row')} in {len(corpus.classes)} classes are too few to hold any "
            "out for validation and testing. Copies of a text, and rows of one group, count as one. "
            f"Bring at least five of each class. {' '.join(corpus.notices)}".rstrip()
        )


def list_empty_text_notices(empty_count: int) -> Iterator[str]:
    if empty_count:
        yield f"Kept {format_count(empty_count, 'empty text')}, as vectors of zeros."


def list_exclusion_notices(unlabelled_count: int, rejected_count: int, empty_count: int) -> Iterator[str]:
    reasons = ("without a label", "whose 'answer' is reject or ignore", "without a text")
    for row_count, reason in zip((unlabelled_count, rejected_count, empty_count), reasons, strict=True):
        if row_count:
            yield f"Left out {format_count(row_count, 'row')} {reason}."


def list_label_notices(corpus: Corpus) -> Iterator[str]:
    train, test = corpus.splits["train"], corpus.splits["test"]
    counts = corpus.get_targets(train).sum(axis=0)
    min_row_count = _MIN_LABEL_ROWS if corpus.label_separator else 2
    if rare := [label for label, count in zip(corpus.classes, counts, strict=True) if count < min_row_count]:
        rows = f"Fewer than {min_row_count} training rows are" if corpus.label_separator else "One training row is"
        yield f"{rows} too little to learn or validate a class: {format_first_few(rare)}."
    own_counts = corpus.get_targets(train)[train.records["role"] != ADDED].sum(axis=0)
    if added := [label for label, count in zip(corpus.classes, own_counts, strict=True) if not count]:
        yield f"Only added rows have the labels {format_first_few(added)}, so they are learned but not validated."
    if corpus.unseen:
        rows = format_count(corpus.get_targets(test)[:, len(corpus.classes) :].nnz, "row")
        yield f"Only test rows have the labels {format_first_few(corpus.unseen)}, so every method gets {rows} wrong."
    if corrected_count := int(test.records["corrected"].sum()):
        yield (
            f"--add corrected the labels of {format_count(corrected_count, 'test row')}. That flatters the test "
            "scores, if only the rows that a classifier got wrong were checked."
        )


def list_duplicate_notices(corpus: Corpus) -> Iterator[str]:
    own_split = corpus.split_strategy != "given"
    train, test = corpus.splits["train"].records, corpus.splits["test"].records
    duplicate_ids = np.concatenate([train["copies"], test["copies"]] if own_split else [train["copies"]])
    if duplicate_count := len(duplicate_ids) - int(np.count_nonzero(np.bincount(duplicate_ids))):
        yield (
            f"Found {format_count(duplicate_count, 'duplicate or near-duplicate')} of other texts. "
            "Each stays on the same side of every split as its original"
            + (", unless many groups share it." if corpus.columns.group else ".")
        )
    if corpus.overlap:
        yield (
            f"Training also holds {format_count(corpus.overlap, 'test text')}, as duplicates or near-duplicates. "
            f"They would inflate the test scores, which use only the other {len(test) - corpus.overlap:,}."
        )
    if corpus.columns.group and (shared := int(np.isin(test["group"], train["group"][train["group"] != 0]).sum())):
        yield f"Training also holds the {corpus.columns.group!r} of {format_count(shared, 'test row')}."


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else noun.replace(' or ', 's or ') + 's'}"


def format_first_few(labels: Sequence[Label]) -> str:
    return ", ".join(map(repr, labels[:5])) + (f" and {len(labels) - 5} more" if len(labels) > 5 else "")
