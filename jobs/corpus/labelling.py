"""Convert the scanned label cells to classes, and to each row's set of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from featurizers.prediction.decision_rule import stack_label_sets
from jobs.corpus.corpus import Corpus
from jobs.corpus.notices import format_count
from jobs.corpus.row_scan import ScanResult
from jobs.inputs.label_sets import LabelSet, choose_separator, split_cells
from jobs.inputs.labels import check_classes
from jobs.spec import DataSpec
from jobs.tasks.classes import check_distinct_classes, compute_class_key, name_classes
from jobs.tasks.task import Label

_NOTABLE_SHARE, _LONG_FORMAT_SHARE = 0.02, 0.1
"""Of the distinct texts: how many have rows with different labels, for a notice, and to be read as the long format."""


@dataclass
class Labelling:
    """The `label` of a row record is an index into `label_sets`, or -1."""

    label_sets: list[LabelSet]
    separator: str | None
    is_multi_label: bool
    merges_similar: bool
    notices: list[str]
    merged_row_count: int = 0

    @classmethod
    def from_scans(
        cls, scans: Sequence[ScanResult], spec: DataSpec, column_names: Sequence[str], classes: Sequence[Label] = ()
    ) -> "Labelling":
        """Rewrite the `label` of the scans' rows."""
        cells = [cell for scan in scans for cell in scan.cells]
        label_sets, separator = split_cells(cells, spec, column_names, set(classes))
        has_several = len(column_names) > 1 or any(len(labels) > 1 for labels in label_sets)
        self = cls(label_sets, separator, spec.multi_label or has_several, spec.similar_labels == "merge", [])
        for scan, start in zip(scans, np.cumsum([0, *(len(scan.cells) for scan in scans)]), strict=False):
            scan.rows["label"][scan.rows["label"] >= 0] += start
        if separator and has_several:
            self.notices.append(f"Labels are separated by {separator!r}. For one label in a cell, pass --single-label.")
        if not has_several and spec.multi_label is not False and (spec.multi_label or self._is_long(scans[0].rows)):
            self._merge_rows(scans)
        is_blank = np.array([not (labels or self.is_multi_label) for labels in self.label_sets] + [True])
        for scan in scans:
            scan.rows["label"][is_blank[scan.rows["label"]]] = -1
        return self

    def compute_keys(self, index: int) -> frozenset[str]:
        """Return the class keys of one of `label_sets`."""
        return frozenset(compute_class_key(label, self.merges_similar) for label in self.label_sets[index])

    def count_spellings(self, rows: np.ndarray) -> list[tuple[Label, int]]:
        counts = Counter[tuple[type, Label]]()  # keyed by type, as True == 1
        for index, count in zip(*np.unique(rows["label"][rows["label"] >= 0], return_counts=True), strict=True):
            counts.update({(type(label), label): int(count) for label in self.label_sets[index]})
        return [(label, count) for (_, label), count in counts.items()]

    def assign_classes(self, corpus: Corpus, records: Sequence[np.ndarray], spec: DataSpec) -> Corpus:
        """Make the `label` of the training `records`, and of any test `records`, an index into `Corpus.label_sets`."""
        classes, *others = (name_classes(self.count_spellings(rows), self.merges_similar) for rows in records)
        labels = classes | {key: label for named in others for key, label in named.items() if key not in classes}
        check_classes(classes, len(records[0]) * (2 if self.is_multi_label else 1), str(corpus.columns.label))
        if not spec.similar_labels:
            check_distinct_classes(labels)
        class_indices = {key: index for index, key in enumerate(labels)}
        used = np.unique(np.concatenate([rows["label"] for rows in records]))
        index_sets = [tuple(sorted(class_indices[key] for key in self.compute_keys(x))) for x in used]
        ranks = {indices: rank for rank, indices in enumerate(sorted(set(index_sets)))}
        for rows in records:
            rows["label"] = np.array([ranks[indices] for indices in index_sets])[used.searchsorted(rows["label"])]
        names = list(labels.values())
        separator = self.separator if self.separator and not any(self.separator in key for key in labels) else None
        return replace(
            corpus,
            classes=names[: len(classes)],
            unseen=names[len(classes) :],
            label_sets=stack_label_sets(list(ranks), len(names)),
            label_separator=(separator or choose_separator(names)) if self.is_multi_label else None,
        )

    def _is_long(self, rows: np.ndarray) -> bool:
        """The long format has a row for each text and label. Unlike several annotators, it never repeats a pair."""
        rows = rows[["normalized", "label"]][(rows["label"] >= 0) & (rows["normalized"] != 0)]
        hashes = np.sort(rows["normalized"])
        text_count = len(hashes) - np.count_nonzero(hashes[1:] == hashes[:-1])
        if len(rows) - text_count <= _NOTABLE_SHARE * text_count:
            return False
        key_ids = np.unique(
            [str(sorted(self.compute_keys(x))) for x in range(len(self.label_sets))], return_inverse=True
        )[1]
        first_rows = np.unique(rows["normalized"] + key_ids[rows["label"]].astype(np.uint64), return_index=True)[1]
        several_count = int(np.sum(np.unique(rows["normalized"][first_rows], return_counts=True)[1] > 1))
        if several_count <= _NOTABLE_SHARE * text_count or len(rows) - len(first_rows) > several_count / 2:
            return False
        is_long = bool(several_count >= max(_LONG_FORMAT_SHARE * text_count, 5) and key_ids.max() > 1)
        advice = "If each row is an example of its own, pass --single-label."
        self.notices.append(
            f"Found {format_count(several_count, 'text')} in several rows with different labels"
            + (f", which all apply. {advice}" if is_long else ". If they all apply, pass --multi-label.")
        )
        return is_long

    def _merge_rows(self, scans: Sequence[ScanResult]) -> None:
        """Give the first row of each text the labels of all its rows. The others become unlabelled."""
        self.is_multi_label = True
        for rows in (scan.rows for scan in scans):
            for first, *others in _group_repeated_texts(rows):
                labels = (label for index in rows["label"][[first, *others]] for label in self.label_sets[index])
                self.label_sets.append(tuple(dict.fromkeys(labels)))
                rows["label"][first], rows["label"][others] = len(self.label_sets) - 1, -1
                self.merged_row_count += len(others)


def _group_repeated_texts(rows: np.ndarray) -> Iterator[list[int]]:
    """Yield the ascending indices of the labelled rows of each text that has several."""
    order = np.flatnonzero(rows["label"] >= 0)
    order = order[np.argsort(rows["normalized"][order], kind="stable")]
    _, starts, counts = np.unique(rows["normalized"][order], return_index=True, return_counts=True)
    return (order[start : start + count].tolist() for start, count in zip(starts, counts, strict=True) if count > 1)
