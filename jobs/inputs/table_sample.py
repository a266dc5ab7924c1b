"""A sample of a file's first rows, and heuristics for the content of its columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats.cells import cast_to_strings, decode_nested_values, is_binary, is_nested
from jobs.formats.read_options import TABLE_ROWS, get_metadata
from jobs.formats.tables import concatenate_tables
from jobs.inputs.columns import MissingColumnError, get_column
from jobs.inputs.labels import parse_label_list

_MIN_SAMPLE_ROWS = 50
_MAX_SAMPLE_TABLES = 8
_MAX_CELL_CHARACTERS = 500
_TIMESTAMP = re.compile(r"(?=.*\d{4}).{6,22}\d:\d\d.{,20}")
_NUMBER = r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?"
_VECTOR = re.compile(
    rf"[\[(]\s*{_NUMBER}[,\s]+{_NUMBER}[-+.,\deE\s\])]*|(?:[-+]?\d+\.\d+(?:[eE][-+]?\d+)?[,\s]+){{2}}[-+.,\deE\s]*"
)


@dataclass(frozen=True)
class TableSample:
    table: pa.Table
    file: Location
    _values: dict[str, list[str]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def get_values(self, name: str) -> list[str]:
        """Return the first characters of each non-blank cell. A nested column counts only if it holds labels."""
        if is_binary(self.table[name].type):
            return []
        if name not in self._values:
            cells = get_column(self.table.select([name]), name, self.file)
            if self.is_nested(name):
                labels = [parse_label_list(value or []) for value in decode_nested_values(cells[:200])]
                are_labels = all(x is not None and not any(isinstance(item, float) for item in x) for x in labels)
                strings = [str(x[0]) for x in labels if x] if are_labels else []
            else:
                strings = (
                    pc.utf8_slice_codeunits(cast_to_strings(cells), 0, _MAX_CELL_CHARACTERS).drop_null().to_pylist()
                )
            self._values[name] = [stripped for value in strings if (stripped := value.strip())]
        return self._values[name]

    def is_nested(self, name: str) -> bool:
        return is_nested(self.table[name].type)

    def is_blank(self, name: str) -> bool:
        return not self.get_values(name) and (
            not self.is_nested(name) or self.table[name].null_count == len(self.table)
        )

    def is_nearly_empty(self, name: str) -> bool:
        return len(self.get_values(name)) <= 0.1 * len(self.table)

    def has_repeats(self, name: str) -> bool:
        return len(set(self.get_values(name))) < len(self.get_values(name))

    def is_constant(self, name: str) -> bool:
        return len(set(self.get_values(name))) < 2

    def has_words(self, name: str) -> bool:
        has_letters = any(
            re.search(r"[^\W\d_]", value) and not _TIMESTAMP.fullmatch(value) for value in self.get_values(name)
        )
        return has_letters and not self.is_nested(name) and not self.holds_vectors(name)

    def has_phrases(self, name: str) -> bool:
        return self.has_words(name) and max(map(count_words, self.get_values(name))) > 1

    def is_prose(self, name: str) -> bool:
        """Return whether the cells average 2.5 words or more, or 6 if at least half of them are repeats."""
        values = self.get_values(name)
        return sum(map(count_words, values)) / len(values) >= (2.5 if len(set(values)) > len(values) / 2 else 6)

    def holds_vectors(self, name: str) -> bool:
        """Return whether the cells are lists of numbers, or strings of such lists."""
        cells = cast_to_strings(get_column(self.table[:20], name, self.file)).drop_null()
        prefixes = list(filter(None, pc.utf8_slice_codeunits(cells, 0, _MAX_CELL_CHARACTERS).to_pylist()))
        return bool(prefixes) and all(map(_VECTOR.fullmatch, prefixes))


def count_words(text: str) -> float:
    return len(text.split()) + len(re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]", text)) / 2


def choose_from_samples[Choice](
    tables: Iterable[tuple[Location, pa.Table]], source: str, choose: Callable[[TableSample], Choice]
) -> tuple[Choice, TableSample]:
    """Return the result of `choose` and its sample. Try later samples while a missing column may still appear."""
    first_error = None
    for sample in _iterate_samples(tables):
        try:
            return choose(sample), sample
        except MissingColumnError as error:
            first_error = first_error or error
            if not get_metadata(sample.table, "open") and (error.name or not any(map(sample.is_blank, sample.names))):
                break
    raise first_error or InputError(f"{source} holds no rows.")


def _iterate_samples(tables: Iterable[tuple[Location, pa.Table]]) -> Iterator[TableSample]:
    for file, file_tables in groupby(tables, itemgetter(0)):
        for _, table in file_tables:
            for _, next_table in islice(file_tables, _MAX_SAMPLE_TABLES) if len(table) < _MIN_SAMPLE_ROWS else ():
                table = concatenate_tables([table, next_table]).replace_schema_metadata(table.schema.metadata)
                if len(table) >= _MIN_SAMPLE_ROWS:
                    break
            yield from (TableSample(table[start:][:TABLE_ROWS], file) for start in range(0, len(table), TABLE_ROWS))
