"""The labelled rows that `evaluate` scores: their labels and groups in memory, and their texts as chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from featurizers.errors import InputError
from featurizers.hashing import hash_strings
from featurizers.models.model import TEXT
from featurizers.prediction.decision_rule import Targets, stack_label_sets
from jobs import terminal
from jobs.corpus.labelling import Labelling
from jobs.corpus.new_texts import NewTexts
from jobs.corpus.notices import list_exclusion_notices
from jobs.corpus.row_scan import merge_scans, scan_files
from jobs.duplicates.duplicate_sets import assign_duplicate_ids
from jobs.inputs.column_selection import choose_labelled_columns, create_read_options
from jobs.inputs.columns import Columns, MissingColumnError
from jobs.inputs.file_groups import find_splits, read_group_tables
from jobs.inputs.table_sample import TableSample, choose_from_samples
from jobs.spec import DataSpec
from jobs.splitting.rows import RowMetadata
from jobs.tasks.classes import compute_class_key
from jobs.tasks.task import Label


@dataclass(frozen=True)
class LabelledTexts:
    texts: NewTexts
    text_hashes: np.ndarray
    """Of all rows, as are the next two arrays."""
    label_indices: np.ndarray
    """Into `label_sets`, or -1 for a row that lacks a label or a text."""
    group_ids: np.ndarray
    labels: list[Label]
    """The classifier's classes, then the unknown labels."""
    label_sets: Targets

    @classmethod
    def from_spec(cls, spec: DataSpec, classes: Sequence[Label]) -> "LabelledTexts":
        texts = _find_texts(spec)
        scan = merge_scans(scan_files(group, texts.columns, texts.options) for group in texts.groups)
        labelling, rows = Labelling.from_scans([scan], spec, texts.columns.labels, classes), scan.rows
        has_label, has_text = rows["label"] >= 0, rows["normalized"] != 0
        unlabelled_count = int(np.sum(~has_label)) - scan.rejected_count - labelling.merged_row_count
        empty_count = int(np.sum(has_label & ~has_text))
        for message in list_exclusion_notices(unlabelled_count, scan.rejected_count, empty_count):
            terminal.print_notice(message)
        if not (is_usable := has_label & has_text).any():
            raise InputError(f"No row of {spec.name} has both a text and a label in {texts.columns.label!r}.")
        used, inverse = np.unique(rows["label"][is_usable], return_inverse=True)
        spellings = list(dict.fromkeys(label for index in used for label in labelling.label_sets[index]))
        labels, indices = _match_labels(spellings, classes)
        by_spelling = dict(zip(spellings, indices, strict=True))
        label_sets = stack_label_sets([{by_spelling[x] for x in labelling.label_sets[n]} for n in used], len(labels))
        label_indices = np.full(len(rows), -1)
        label_indices[is_usable] = inverse
        duplicate_ids = assign_duplicate_ids(rows["normalized"], scan.fingerprints)
        metadata = RowMetadata(rows["normalized"], duplicate_ids, rows["group"], label_indices)
        return cls(texts, rows["text"], label_indices, metadata.compute_stable_group_ids(), labels, label_sets)

    def iterate_inputs(self) -> Iterator[pa.Table]:
        """Read the files again, and yield the model inputs of the rows whose label index is not -1."""
        start, error = 0, InputError("The data changed while it was being read. Run the command again.")
        for _, inputs in self.texts.iterate_chunks():
            span = slice(start, start := start + len(inputs))
            if not np.array_equal(hash_strings(inputs[TEXT].combine_chunks()), self.text_hashes[span]):
                raise error
            yield inputs.filter(self.label_indices[span] >= 0)
        if start != len(self.text_hashes):
            raise error


def _find_texts(spec: DataSpec) -> NewTexts:
    """Of data with a training and a test split, the test split is read. The column of groups may be absent."""

    def choose_columns(sample: TableSample) -> Columns:
        group_column = spec.group_column if spec.group_column in sample.names else None
        return choose_labelled_columns(replace(spec, group_column=group_column), sample)

    groups, tests = find_splits(spec)
    if tests and not spec.train_split:
        name, groups = next(iter(tests.items()))
        terminal.print_notice(f"Only the {name} split of {spec.name} is read.")
    options = create_read_options(spec)
    try:
        columns, _ = choose_from_samples(read_group_tables(groups, options), spec.name, choose_columns)
    except MissingColumnError as error:
        raise InputError(f"{error} --text-column and --label-column name other columns than the run's.") from None
    terminal.print_message(f"Data: {spec.name}, {columns.describe_roles()}.")
    return NewTexts(groups, columns, options)


def _match_labels(spellings: Sequence[Label], classes: Sequence[Label]) -> tuple[list[Label], list[int]]:
    """Return `classes` followed by the unknown labels, and the index of each of `spellings` in that list.

    A spelling such as "Spam" matches the class "spam", unless several classes are similar to it.
    """
    labels, indices = list(classes), []
    exact = {compute_class_key(label): index for index, label in enumerate(classes)}
    similar: dict[str, list[int]] = {}
    for index, label in enumerate(classes):
        similar.setdefault(compute_class_key(label, merge_similar=True), []).append(index)
    for spelling in spellings:
        if (key := compute_class_key(spelling)) not in exact:
            if len(matches := similar.get(compute_class_key(spelling, merge_similar=True), [])) == 1:
                exact[key] = matches[0]
                terminal.print_notice(f"The label {spelling!r} is read as the class {classes[matches[0]]!r}.")
            else:
                exact[key] = len(labels)
                labels.append(spelling)
        indices.append(exact[key])
    return labels, indices
