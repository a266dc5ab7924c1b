"""The rows that `predict` labels, as chunks of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError
from featurizers.models.model import TEXT
from featurizers.storage.location import Location
from featurizers.text.batches import BATCH_BYTES, BATCH_TEXTS
from jobs import terminal
from jobs.corpus import notices
from jobs.duplicates.text_bytes import TextBytes
from jobs.formats import readers
from jobs.formats.read_options import RECORD_COLUMN, ReadOptions, get_metadata, normalize_name
from jobs.formats.writers import WRITERS, get_suffix
from jobs.inputs.column_selection import (
    choose_unlabelled_columns,
    choose_vector_columns,
    create_read_options,
    list_column_notices,
)
from jobs.inputs.columns import Columns
from jobs.inputs.file_groups import FileGroup, find_file_groups, read_group_tables
from jobs.inputs.file_listing import report_unread
from jobs.inputs.table_sample import choose_from_samples
from jobs.spec import DataSpec


@dataclass(frozen=True)
class NewTexts:
    groups: list[FileGroup]
    columns: Columns
    options: ReadOptions

    @classmethod
    def from_spec(cls, spec: DataSpec, trained_on: Sequence[str], output_file: Location) -> "NewTexts":
        """Find the files and columns to read. `trained_on` lists the run's text columns; it is empty for vectors."""
        options = create_read_options(spec, trained_on)
        groups = find_file_groups(spec, partial(_exclude_predictions, output_file, options))
        choose_columns = (
            partial(choose_unlabelled_columns, trained_on, spec) if trained_on else partial(choose_vector_columns, spec)
        )
        columns, sample = choose_from_samples(read_group_tables(groups, options), spec.name, choose_columns)
        terminal.print_message(f"Data: {spec.name}, {columns.describe_roles()}.")
        for message in list_column_notices(columns, sample):
            terminal.print_notice(message)
        if get_suffix(output_file) == "jsonl":  # JSON records then pass through whole, whatever their fields
            parents = (name.partition(".")[0] for name in columns.names)
            options = replace(options, selected_fields=frozenset(map(normalize_name, (*columns.names, *parents))))
        return cls(groups, columns, options)

    @property
    def files(self) -> list[Location]:
        return [file for group in self.groups for file in group.files]

    def iterate_chunks(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Yield pairs of the original rows and their model inputs, and print the notices after the last pair."""
        rows, inputs, size, empty_count, messages = list[pa.Table](), list[pa.Table](), 0, 0, set[str]()
        for file, table, first_row in self.columns.add_missing_columns(read_group_tables(self.groups, self.options)):
            model_columns = self.columns.extract_vectors(table, file, first_row)
            if self.columns.text:
                model_columns[TEXT] = texts = self.columns.extract_texts(table, file, first_row)
                empty_count += pc.sum(pc.equal(TextBytes.from_arrow(texts).normalize_texts(), "")).as_py()
            messages.update(get_metadata(table, "notices").splitlines())
            if (selected_fields := self.options.selected_fields) and RECORD_COLUMN in table.column_names:
                table = table.drop_columns(
                    [name for name in table.column_names if normalize_name(name) in selected_fields]
                )
            table = table.replace_schema_metadata()
            if rows and (size >= BATCH_BYTES or sum(map(len, rows)) >= BATCH_TEXTS or table.schema != rows[0].schema):
                yield pa.concat_tables(rows), pa.concat_tables(inputs)
                rows, inputs, size = [], [], 0
            rows.append(table)
            inputs.append(pa.table(model_columns))
            size += max(table.nbytes, inputs[-1].nbytes)
        yield pa.concat_tables(rows), pa.concat_tables(inputs)
        for message in (*sorted(messages), *notices.list_empty_text_notices(empty_count)):
            terminal.print_notice(message)


def _exclude_predictions(output_file: Location, options: ReadOptions, files: list[Location]) -> list[Location]:
    """Return `files` without `output_file` and earlier outputs of `predict`, unless no other file would remain."""

    def holds_predictions(file: Location) -> bool:
        tables = readers.read_tables(file, ReadOptions(options.encoding, expected=frozenset({"predicted"})))
        try:
            names = next(tables, pa.table({})).column_names if get_suffix(file) in WRITERS else []
        except InputError:  # such as a workbook that needs --sheet; `predict` writes none
            return False
        return "predicted" in names and any(name.startswith("probability_") for name in names)

    others = [file for file in files if str(file) != str(output_file)] or files
    prediction_files = list(filter(holds_predictions, others)) if len(others) > 1 else []
    if not prediction_files or len(prediction_files) == len(others):
        return others
    report_unread(prediction_files, "earlier predictions")
    return [file for file in others if file not in prediction_files]
