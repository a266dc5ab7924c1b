"""The rows of a run: which they are, their classes and splits, and how they divide into shards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
import xxhash

from featurizers.prediction.decision_rule import Targets, stack_label_sets
from featurizers.storage.location import Location
from featurizers.text.batches import find_batch_bounds
from jobs.formats.read_options import ReadOptions
from jobs.inputs.columns import Columns, get_vector_column_name
from jobs.inputs.file_groups import FileGroup
from jobs.inputs.language import detect_language
from jobs.splitting.rows import RowMetadata
from jobs.splitting.splitter import FoldSet
from jobs.tasks.multi_label.task import MultiLabelTask
from jobs.tasks.single_label.task import SingleLabelTask
from jobs.tasks.task import Label, Task

BYTES_PER_WORD = 6


@dataclass(frozen=True)
class Shard:
    split: str
    number: int
    rows: np.ndarray
    words: int

    @property
    def name(self) -> str:
        return f"{self.split}/{self.number:05}.parquet"

    def __str__(self) -> str:
        return f"the shard {self.name} (rows {self.rows[0]:,} to {self.rows[-1]:,})"


@dataclass(frozen=True)
class SourceFiles:
    """The files that a split's `row` numbers refer to."""

    groups: list[FileGroup]
    starts: list[int]
    """Each group's first row, and then the total."""


@dataclass(frozen=True)
class Split:
    name: str
    origin: SourceFiles
    rows: np.ndarray
    """Ascending."""
    records: np.ndarray
    """`row_scan.ROW_DTYPE` for each, with `label` as an index into the corpus's `label_sets`."""

    def __len__(self) -> int:
        return len(self.rows)

    def select_rows(self, selection: np.ndarray, name: str | None = None) -> Split:
        """`selection` is a mask, or ascending indices."""
        if len(indices := np.arange(len(self))[selection]) == len(self):
            return replace(self, name=name or self.name)
        return Split(name or self.name, self.origin, self.rows[indices], self.records.take(indices))

    @property
    def dates(self) -> np.ndarray:
        """In UTC, with NaT for a row without a valid date. Only a corpus with a date column has them."""
        return self.records["dates"][:, 0]

    @cached_property
    def group_ids(self) -> np.ndarray:
        """From 0, and equal for rows that splits keep together: duplicates, near-duplicates and groups."""
        return _create_row_metadata([self], np.zeros(len(self), np.int8)).compute_stable_group_ids()

    @cached_property
    def first_copies(self) -> np.ndarray:
        """A mask with one row of each set of copies and near-copies: the same text whatever the rows' order."""
        order = np.lexsort((self.records["label"], self.records["text"]))
        mask = np.zeros(len(self), bool)
        mask[order[np.unique(self.records["copies"][order], return_index=True)[1]]] = True
        return mask

    @cached_property
    def shards(self) -> list[Shard]:
        """They depend on the data alone, so a run can be resumed with any number of workers."""
        return [
            Shard(self.name, number, self.rows[span], int(self.records["words"][span].sum()))
            for number, span in enumerate(self._iterate_shard_slices())
        ]

    def _iterate_shard_slices(self) -> Iterator[slice]:
        for first, last in pairwise(np.searchsorted(self.rows, self.origin.starts).tolist()):
            if last > first:  # no shard crosses from one group of files into the next
                cuts = find_batch_bounds(self.records["work"][first:last])
                yield from (slice(first + a, first + b) for a, b in pairwise(cuts))


@dataclass(frozen=True)
class Addition:
    """The rows of an --add file that add a text or correct a label."""

    file: Location
    checksum: str
    table: pa.Table
    """The columns `text`, `label` (a JSON list) and `is_new`, and any id, group and vectors."""
    is_stored: bool
    """Whether the run directory remembers it already."""


@dataclass(frozen=True)
class Corpus:
    source: str
    columns: Columns
    read_options: ReadOptions
    splits: dict[str, Split]
    """`train` and `test`, or `all`."""
    notices: list[str]
    classes: list[Label] = field(default_factory=list)
    """Of the training rows."""
    unseen: list[Label] = field(default_factory=list)
    """Labels that only test rows have. They are numbered after the classes."""
    label_sets: Targets = field(default_factory=partial(stack_label_sets, [], 0))
    """[distinct sets, classes + unseen]"""
    label_separator: str | None = None
    """Joins a text's labels in a cell. None unless a text can have several labels."""
    additions: Sequence[Addition] = ()
    fold_set: FoldSet = field(default_factory=FoldSet)
    overlap: int = 0
    """Test texts of which training holds a copy or a near-copy."""
    given_language: str | None = None
    language_sample: str = field(default="", repr=False)

    @cached_property
    def language(self) -> str:
        """An ISO 639-1 code. It is detected on first use, because the detector takes half a second to load."""
        return self.given_language or detect_language(self.language_sample)

    @property
    def task(self) -> Task:
        return self.create_task(len(self.classes))

    @property
    def labels(self) -> list[Label]:
        return self.classes + self.unseen

    def create_task(self, class_count: int) -> Task:
        return MultiLabelTask(class_count) if self.label_separator else SingleLabelTask(class_count)

    def format_labels(self, targets: Targets) -> list[str]:
        """Return each row's labels as a cell that `split_cells` reads."""
        names, separator = np.array(list(map(str, self.labels)), object), self.label_separator or ""
        return [separator.join(names[targets.indices[a:b]]) or "[]" for a, b in pairwise(targets.indptr)]

    @property
    def split_strategy(self) -> Literal["given", "random", "time"]:
        """How the test rows were selected. With a date column, validation runs forward in time in any case."""
        if self.splits["test"].origin is not self.splits["train"].origin:
            return "given"
        return "time" if self.columns.date else "random"

    @property
    def fold_numbers(self) -> np.ndarray:
        """The fold numbers, from which the key of the folds is computed."""
        return self.fold_set.compute_fold_numbers()

    def get_targets(self, split: Split) -> Targets:
        """Only test rows have columns for the `unseen` labels."""
        label_count = len(self.labels if split.name == "test" else self.classes)
        return self.label_sets[:, :label_count][split.records["label"]]

    def get_row_metadata(self, *splits: Split) -> RowMetadata:
        """Return the concatenated rows of `splits`. Unlabelled rows are one stratum."""
        strata = np.zeros(sum(map(len, splits)))
        if self.classes:
            strata = self.task.compute_strata(self.label_sets[np.concatenate([x.records["label"] for x in splits])])
        dates = np.concatenate([split.dates for split in splits]) if self.columns.date else None
        return replace(_create_row_metadata(splits, strata), dates=dates)

    @property
    def vector_dimensions(self) -> dict[str, int]:
        return dict(zip(self.columns.vectors, self.columns.dimensions, strict=True))

    @cached_property
    def headline_mask(self) -> np.ndarray:
        """The test rows that the reported scores are computed on: those without a copy or near-copy in training."""
        return ~np.isin(self.splits["test"].records["copies"], self.splits["train"].records["copies"])

    @property
    def fitting_split(self) -> Split:
        """The only texts that a classifier may have been fitted on when it is scored."""
        return next(iter(self.splits.values()))

    def list_counted_rows(self, includes_test: bool) -> tuple[list[Shard], np.ndarray]:
        """Return the shards that a vocabulary counts, and a mask of one of their rows for each set of duplicates."""
        if not includes_test:
            return self.fitting_split.shards, self.fitting_split.first_copies
        return self.shards, np.append(
            self.fitting_split.first_copies, self.splits["test"].first_copies & self.headline_mask
        )

    @property
    def files(self) -> list[Location]:
        return [file for split in self.splits.values() for group in split.origin.groups for file in group.files]

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @cached_property
    def texts_key(self) -> str:
        layout = [(shard.name, len(shard.rows)) for shard in self.shards]
        per_row = [
            x for split in self.splits.values() for x in (split.rows, split.records["text"], split.records["id"])
        ]
        return compute_key(layout, *per_row)

    @cached_property
    def vector_keys(self) -> dict[str, str]:
        """By name in `columns.vectors`. They are no part of `texts_key`, so a column can be added to a run."""
        return {
            name: compute_key(*(split.records[get_vector_column_name(name)] for split in self.splits.values()))
            for name in self.columns.vectors
        }

    @cached_property
    def labels_key(self) -> str:
        targets = list(map(self.get_targets, self.splits.values()))
        row_starts = (
            [self.label_separator, *(x.indptr.astype(np.int64) for x in targets)] if self.label_separator else []
        )
        return compute_key(self.classes, self.unseen, *(x.indices.astype(np.int32) for x in targets), *row_starts)


def _create_row_metadata(splits: Sequence[Split], strata: np.ndarray) -> RowMetadata:
    def concatenate_field(name: str) -> np.ndarray:
        return np.concatenate([split.records[name] for split in splits])

    hashes, duplicate_ids, groups, roles = map(concatenate_field, ("normalized", "copies", "group", "role"))
    return RowMetadata(hashes, duplicate_ids, groups, strata, previous_roles=roles)


def format_date_range(dates: np.ndarray) -> str:
    first, last = (np.datetime_as_string(x.reduce(dates), "D") for x in (np.fmin, np.fmax))
    return f"{first} to {last}"


def compute_key(*values: object) -> str:
    digest = xxhash.xxh3_128()
    for value in values:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()
