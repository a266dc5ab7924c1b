"""The columns that a run uses, and the extraction of their values from a table."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError
from featurizers.storage.location import Location
from featurizers.text.batches import check_lengths, convert_to_vectors, join_columns
from jobs.formats.cells import cast_to_strings, is_binary, is_nested
from jobs.formats.read_options import get_metadata, normalize_name
from jobs.inputs.dates import parse_dates
from jobs.inputs.labels import Cell, Label, parse_label, parse_label_list


class MissingColumnError(InputError):
    def __init__(self, message: str, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Columns:
    text: tuple[str, ...]
    label: str | None = None
    id: str | None = None
    group: str | None = None
    truncate: int | None = None
    vectors: tuple[str, ...] = ()
    """The names of the vector columns, as the user spelled them."""
    dimensions: tuple[int, ...] = ()
    """The dimension of each column in `vectors`."""
    ruled_out: tuple[str, ...] | None = None
    """If the label column was guessed, the columns that had several values in the sample. Others are checked later."""
    date: str | None = None
    """The column that orders a split by time. It is not in `names`, because some files may lack it."""
    date_format: str | None = None
    other_labels: tuple[str, ...] = ()
    """The label columns after the first."""

    @property
    def names(self) -> list[str]:
        return [name for name in (*self.text, *self.labels, self.id, self.group, *self.vectors) if name]

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, *self.other_labels) if self.label else ()

    def add_missing_columns(
        self, tables: Iterable[tuple[Location, pa.Table]]
    ) -> Iterator[tuple[Location, pa.Table, int]]:
        """Yield (file, table, index of its first row in the file), with null columns for omitted JSON fields."""
        for file, file_tables in groupby(tables, itemgetter(0)):
            first_row, seen = 0, dict[str, str]()
            for _, table in file_tables:
                if get_metadata(table, "open"):
                    seen |= (present := {normalize_name(name): name for name in table.column_names})
                    for name in {normalize_name(x): x for x in self.names if normalize_name(x) not in present}.values():
                        table = table.append_column(name, pa.nulls(len(table)))
                yield file, table, first_row
                first_row += len(table)
            for name in self.names if seen else ():
                if normalize_name(name) not in seen:
                    match_column(list(seen.values()), name, file)

    def extract_texts(self, table: pa.Table, file: Location, first_row: int = 0) -> pa.Array:
        """Return the text of each row, with several text columns joined by a space."""
        texts = join_columns([cast_to_strings(get_column(table, name, file)).fill_null("") for name in self.text])
        texts = pc.utf8_slice_codeunits(texts, 0, self.truncate) if self.truncate else texts
        try:
            check_lengths(texts, first_row)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        return texts

    def extract_labels(self, table: pa.Table, file: Location) -> tuple[list[Cell | None], np.ndarray]:
        """Return the distinct cells, with None for a blank one, and each row's index into them."""
        parsed = [_parse_label_column(table, name, file) for name in self.labels]
        if len(parsed) == 1:
            return parsed[0]
        combinations, indices = np.unique([indices for _, indices in parsed], axis=1, return_inverse=True)
        rows = zip(
            *([cells[x] for x in used] for (cells, _), used in zip(parsed, combinations, strict=True)), strict=True
        )
        return [row if any(x is not None for x in row) else None for row in rows], indices.ravel()

    def extract_dates(self, table: pa.Table, file: Location) -> np.ndarray:
        """Return the result of `parse_dates`, which is NaT throughout if `table` has no date column."""
        assert self.date
        try:
            return parse_dates(get_column(table, self.date, file), self.date_format)
        except MissingColumnError:
            return parse_dates(pa.nulls(len(table), pa.date32()))

    def extract_vectors(self, table: pa.Table, file: Location, first_row: int = 0) -> dict[str, pa.FixedSizeListArray]:
        """Return the vector columns, keyed by their names in a staged shard."""
        return {
            get_vector_column_name(name): parse_vectors(table, name, file, first_row, dimensions)
            for name, dimensions in zip(self.vectors, self.dimensions, strict=True)
        }

    def describe_roles(self) -> str:
        roles = {"text": self.text, "vectors": self.vectors, "labels": self.labels}
        return ", ".join(f"{role} from {' + '.join(map(repr, names))}" for role, names in roles.items() if names)


def get_vector_column_name(name: str) -> str:
    return f"vectors:{name}"


def parse_vectors(
    table: pa.Table, name: str, file: Location, first_row: int = 0, dimensions: int | None = None
) -> pa.FixedSizeListArray:
    values = get_column(table, name, file)
    if values.type in (pa.string(), pa.large_string()):  # as a CSV file holds them
        with suppress(ValueError, RecursionError):
            values = [json.loads(cell or "null") for cell in values.to_pylist()]
    try:
        return convert_to_vectors(values, first_row, dimensions)
    except InputError as error:
        raise InputError(f"{file}, column {name!r}: {error}") from None


def get_column(table: pa.Table, name: str, file: Location) -> pa.Array:
    names = table.column_names
    values = table[actual_name := match_column(names, name, file)].combine_chunks()
    if is_binary(values.type):
        raise InputError(f"The column {actual_name!r} of {file} holds bytes that are not UTF-8. Save it as strings.")
    for other in names if values.null_count else ():
        if (
            other != actual_name
            and normalize_name(other) == normalize_name(name)
            and pc.any(pc.and_not(table[other].is_valid(), values.is_valid())).as_py()
        ):
            raise InputError(
                f"Records of {file} spell the field {other!r} also as {actual_name!r}. Spell it alike in all."
            )
    if pa.types.is_dictionary(values.type):
        return _cast_string_views(values.dictionary).take(values.indices)
    return _cast_string_views(values)


def match_column(names: Sequence[str], requested_name: str, file: Location) -> str:
    matches = (
        [requested_name]
        if requested_name in names
        else [name for name in names if normalize_name(name) == normalize_name(requested_name)]
    )
    if len(matches) > 1:
        raise InputError(f"{file} has several columns {requested_name!r}. Its columns are {format_names(names)}.")
    if not matches:
        raise MissingColumnError(
            f"{file} has no column {requested_name!r}. Its columns are {format_names(names)}.", requested_name
        )
    return matches[0]


def _parse_label_column(table: pa.Table, name: str, file: Location) -> tuple[list[Any], np.ndarray]:
    """If the table declares class names, as hub datasets do, integers map to those names, and -1 to None."""
    values, untyped = get_column(table, name, file), bool(get_metadata(table, "untyped"))
    class_names = _get_class_names(table.schema, match_column(table.column_names, name, file))

    def parse_item(value: Any) -> Label | None:
        if class_names and type(value) is int:
            value = class_names[value] if value >= 0 else None
        return parse_label(value, untyped)

    def parse_list(serialized: str | None) -> Cell | None:
        if serialized and (items := parse_label_list(json.loads(serialized))) is None:
            raise InputError(f"The column {name!r} of {file} holds other things than labels: {serialized[:80]}")
        return tuple(map(parse_item, items or ())) if serialized else None

    parse_cell = parse_list if is_nested(values.type) else parse_item
    encoded = (cast_to_strings(values) if is_nested(values.type) else values).dictionary_encode("encode")
    return list(map(parse_cell, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()


def format_names(names: Sequence[str]) -> str:
    shown = [repr(name[:60]) for name in names[:30] if not name.startswith("\0")]
    return ", ".join(shown) + (", ..." if len(names) > 30 else "")


def _cast_string_views(values: pa.Array) -> pa.Array:
    """Cast string views, which polars writes and few Arrow functions accept, to strings."""
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values


def _get_class_names(schema: pa.Schema, name: str) -> list[str] | None:
    declared: Any = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = declared.get("info", {}).get("features", {}).get(name, {})
    return feature.get("feature", feature).get("names") if isinstance(feature, dict) else None
