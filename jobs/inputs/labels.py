"""Parse the cells of a label column, and validate the number of distinct labels."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from featurizers.errors import InputError
from jobs.tasks.task import Label

MAX_CLASSES = 2_000

_MISSING = re.compile(r"\\N|#N/A|#(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!|#NAME\?|__HIVE_DEFAULT_PARTITION__|")
"""A database's null, a spreadsheet's error value, or nothing."""

type Cell = Label | tuple[Label | None, ...]
"""A label, the items of a list, or a row's values in several label columns."""


def parse_label(value: object, untyped: bool = False) -> Label | None:
    """Return a cell as a label, or None if it is blank. In a CSV file, a plain whole number is a number."""
    if isinstance(value, float):
        return None if value != value else int(value) if value.is_integer() else value
    if value is None or isinstance(value, int):
        return value
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if _MISSING.fullmatch(text):
        return None
    return int(text) if untyped and re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else text


def parse_label_list(value: Any) -> list[Any] | None:
    """Return the labels in a list or an object that an annotation tool exports. Return None for other values."""
    if isinstance(value, dict) and list(value) == ["choices"]:
        value = value["choices"]
    if isinstance(value, dict):
        scores = {name: score for name, score in value.items() if score is not None}
        are_scores = all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores.values())
        return [name for name, score in scores.items() if score >= 0.5] if are_scores else None
    if not isinstance(value, list | tuple | set):
        return None
    items = [x.get("name", x.get("label", x)) if isinstance(x, dict) else x for x in value]
    return None if any(isinstance(item, list | dict | tuple) for item in items) else items


def check_classes(classes: Mapping[str, Label], row_count: int, column: str) -> None:
    check_class_count(len(classes), column)
    if len(classes) < 2:
        description = f"only the label {next(iter(classes.values()))!r}" if classes else "no labels"
        raise InputError(f"The column {column!r} holds {description}. Training needs at least two classes.")
    if len(classes) > 0.8 * row_count and row_count >= 10:
        raise InputError(
            f"The column {column!r} holds {len(classes):,} different labels in {row_count:,} rows, so it "
            "looks like an id or a measurement. Name the column of classes with --label-column."
        )


def check_class_count(count: int, column: str) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"The column {column!r} holds more than {MAX_CLASSES:,} different labels, which is the limit. "
            "If it is not the label column, name the right one with --label-column."
        )
