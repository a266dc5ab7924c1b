"""Parse a column of dates, as exports write them, to UTC.

pandas is imported on first use, so that data without dates does not wait for it.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError
from jobs.formats.cells import cast_to_strings

DATE_DTYPE = np.dtype("datetime64[us]")

_CLOCK = (
    r"t?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?\s*(?:(?P<half>[ap])\.?m\b\.?)?"
    r"\s*(?:z|utc?|gmt|[a-z]{1,3}[sde]t)?\s*(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
)
_DAY_SUBSTITUTIONS = {
    _CLOCK: " ",
    r"\(.*\)|\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|of)\b": " ",
    r"(\d)(?:st|nd|rd|th)\b": r"\1",
    r"([a-z]{3})[a-z]*": r" \1 ",
    r"[^a-z\d]+": " ",
}
"""They reduce a date to its day, month and year, separated by spaces, with a month name of three letters."""
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%Y %b %d", "%b %Y", "%Y %m")
_MONTH_FIRST_FORMATS, _DAY_FIRST_FORMATS = ("%m %d %Y", "%m %d %y"), ("%d %m %Y", "%d %m %y")
_UNIX_SECONDS_RANGE = 1e8, 4.2e9
"""From 1973 to 2103."""
_EXCEL_DAYS_RANGE = 20_000, 75_000
"""From 1954 to 2105."""


def parse_dates(values: pa.Array, date_format: str | None = None) -> np.ndarray:
    """Return [rows, 2]: each date with 01/02 read as month first, and as day first. NaT marks an invalid date."""
    if has_date_type(values.type):
        dates = values.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)
        return np.column_stack([dates, dates])
    encoded = pc.utf8_trim_whitespace(cast_to_strings(values)).fill_null("").dictionary_encode()
    strings = encoded.dictionary
    dates = np.column_stack([_parse_formats(strings, [date_format or "ISO8601"])] * 2)
    for parse in () if date_format else (_parse_numbers, _parse_days_and_clocks):
        if (is_missing := np.isnat(dates[:, 0])).any():
            dates[is_missing] = parse(strings.filter(is_missing))
    return dates[encoded.indices.to_numpy()]


def has_date_type(data_type: pa.DataType) -> bool:
    return pa.types.is_timestamp(data_type) or pa.types.is_date(data_type)


def _parse_formats(strings: pa.Array, formats: Sequence[str]) -> np.ndarray:
    """Parse each string with the first of `formats` that matches it."""
    import pandas as pd

    dates, cells = np.full(len(strings), "NaT", DATE_DTYPE), strings.to_numpy(zero_copy_only=False)
    has_digits = pc.match_substring_regex(strings, r"\d").to_numpy(zero_copy_only=False)  # pandas accepts "now"
    for date_format in formats:
        if (is_missing := np.isnat(dates) & has_digits).any():
            try:
                parsed = pd.to_datetime(cells[is_missing], format=date_format, errors="coerce", utc=True)
            except (ValueError, re.error) as error:
                raise InputError(f"--date-format {date_format!r} is invalid: {error}") from None
            dates[is_missing] = parsed.where((parsed.year > 1000) & (parsed.year < 2200)).tz_localize(None).to_numpy()
    return dates


def _parse_numbers(strings: pa.Array) -> np.ndarray:
    """Return [rows, 1], from Unix times in s, ms, us or ns, and from Excel's serial day numbers."""
    numbers = _cast_to_floats(pc.if_else(pc.match_substring_regex(strings, r"^\d+(\.\d+)?(e\+?\d+)?$"), strings, ""))
    seconds = numbers / 1000.0 ** np.digitize(numbers, [1e11, 1e14, 1e17])
    seconds = np.select(
        [np.digitize(seconds, _UNIX_SECONDS_RANGE) == 1, np.digitize(numbers, _EXCEL_DAYS_RANGE) == 1],
        [seconds, (numbers - 25_569) * 86_400],
        np.nan,
    )
    return np.round(seconds * 1e6).astype(DATE_DTYPE)[:, None]


def _parse_days_and_clocks(strings: pa.Array) -> np.ndarray:
    """Return [rows, 2], as `parse_dates` does. The day is parsed apart from the clock, as few days are distinct."""
    days = strings = pc.utf8_lower(strings)
    for pattern, replacement in _DAY_SUBSTITUTIONS.items():
        days = pc.replace_substring_regex(days, pattern, replacement)
    encoded = pc.utf8_trim_whitespace(days).dictionary_encode()
    dates = [_parse_formats(encoded.dictionary, x + _DAY_FORMATS) for x in (_MONTH_FIRST_FORMATS, _DAY_FIRST_FORMATS)]
    return np.column_stack(dates)[encoded.indices.to_numpy()] + _parse_clocks(strings)[:, None]


def _parse_clocks(strings: pa.Array) -> np.ndarray:
    """Return each time of day minus its numeric UTC offset, or 0 for a string without a time."""
    hour, minute, second, half, sign, zone_hour, zone_minute = pc.extract_regex(strings, _CLOCK).flatten()
    half, sign = (x.to_numpy(zero_copy_only=False) for x in (half, sign))
    hours = _cast_to_floats(hour)
    hours = np.select([half == "a", half == "p"], [hours % 12, hours % 12 + 12], hours)
    zone_minutes = np.where(sign == "-", -1, 1) * (60 * _cast_to_floats(zone_hour) + _cast_to_floats(zone_minute))
    seconds = 60 * (60 * hours + _cast_to_floats(minute) - zone_minutes) + _cast_to_floats(second)
    return np.round(seconds * 1e6).astype("timedelta64[us]")


def _cast_to_floats(strings: pa.Array) -> np.ndarray:
    """An empty or null string becomes 0."""
    return pc.utf8_lpad(strings.fill_null(""), 1, "0").cast(pa.float64()).to_numpy()
