"""Choose the date column: the one that the user named, and otherwise the only one that dates the texts."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError
from jobs.formats.cells import cast_to_strings
from jobs.inputs.columns import Columns, format_names, get_column, match_column
from jobs.inputs.dates import has_date_type, parse_dates
from jobs.inputs.table_sample import TableSample
from jobs.spec import DataSpec

_DATE_WORDS = {"date", "datetime", "datum", "fecha", "time", "timestamp", "ts", "created", "at", "day", "month"}
_UNRELATED_WORDS = {"birth", "birthday", "birthdate", "dob", "due", "deadline", "expiry", "expires", "expiration", "by"}
"""Such a column does not tell when a text was written."""
_FULL_DATE = re.compile(r"(19|20)\d\d\W\w+\W\d|\w\W+\w+\W+(19|20)\d\d\b|\d\W[A-Za-z]{3}\W\d\d")
"""Three parts, with a year of four digits or a month name."""
_DIGITS = re.compile(r"\d.*\d.*\d")
_MAX_DATE_CHARACTERS = 70
_MIN_DATE_SHARE = 0.8
_CHECKED_VALUE_COUNT = 50


def choose_date_column(spec: DataSpec, sample: TableSample, columns: Columns) -> tuple[str | None, list[str]]:
    """Return the column to split by, if there is one, and any notice about the choice."""
    named = spec.date_column and match_column(sample.names, spec.date_column, sample.file)
    if named or spec.split_by == "random":
        return None if spec.split_by == "random" else named, []
    unused = [
        name
        for name in sample.names
        if name not in (*columns.text, columns.label, *columns.vectors) and not _split_name(name) & _UNRELATED_WORDS
    ]
    candidates = [name for name in unused if holds_dates(sample, name, spec.date_format)]
    # In a large sorted file, the date may be constant in the sample.
    candidates = [name for name in candidates if not sample.is_constant(name)] or candidates
    if len(candidates) == 1:
        return candidates[0], []
    problem = f"The date column could be {format_names(candidates)}" if candidates else "No column holds dates"
    if spec.requires_time_split:
        with_format = f" in the format {spec.date_format!r}" if spec.date_format else ""
        raise InputError(f"{problem}{with_format} in {sample.file}. Name it with --date-column.")
    notice = f"{problem}, so the split is random. To test on the latest rows, name one with --date-column."
    return None, [notice] if candidates else []


def holds_dates(sample: TableSample, name: str, date_format: str | None = None) -> bool:
    """A number, or a short form such as 1.2.10, counts as a date only if the column's name suggests one."""
    data_type, words = sample.table[name].type, _split_name(name)
    if has_date_type(data_type):
        return sample.table[name].null_count < len(sample.table)
    is_expected = bool(date_format or words & _DATE_WORDS)
    is_number = pa.types.is_integer(data_type) or pa.types.is_floating(data_type)
    if sample.is_nested(name) or not ("string" in str(data_type) or (is_number and is_expected)):
        return False
    cells = cast_to_strings(get_column(sample.table.select([name]), name, sample.file))
    values = cells.filter(pc.not_equal(cells, ""))[:_CHECKED_VALUE_COUNT].to_pylist()
    min_length = 0 if date_format or "date" in words else 6  # a shorter number in `time` is a duration
    pattern = _DIGITS if is_expected else _FULL_DATE
    matches = [value for value in values if min_length <= len(value) <= _MAX_DATE_CHARACTERS and pattern.search(value)]
    if len(matches) <= (min_count := _MIN_DATE_SHARE * len(values)):
        return False
    return bool((~np.isnat(parse_dates(pa.array(matches), date_format))).any(axis=1).sum() > min_count)


def _split_name(name: str) -> set[str]:
    """Return the words of `name`, which may be in snake case or camel case."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
