"""Decide how the cells of a label column write a text's labels, and split each cell into them."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import compress

from featurizers.errors import InputError
from jobs.inputs.labels import Cell, parse_label, parse_label_list
from jobs.spec import DataSpec
from jobs.tasks.classes import compute_class_key
from jobs.tasks.task import Label

type LabelSet = tuple[Label, ...]

SEPARATORS = ("|", ";", ",", " / ", "/", "+", "#", " ")
_USUAL_SEPARATORS, _COMMON_IN_NAMES = ("|", ";", ","), ("#", " ")
_MIN_FREE_SHARES = {True: 0.5, False: 0.8}
"""By whether the separator is a usual one."""
_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")


def split_cells(
    cells: Sequence[Cell], spec: DataSpec, column_names: Sequence[str], classes: Collection[Label] = ()
) -> tuple[list[LabelSet], str | None]:
    """Return the labels of each of the distinct `cells`, and their separator, if any.

    `classes` are labels that are known already, and are never split.
    """
    if len(column_names) > 1:
        return _merge_columns([cell for cell in cells if isinstance(cell, tuple)], column_names), None
    splits_strings = spec.multi_label or (spec.multi_label is None and spec.similar_labels != "keep")
    parsed = [_parse_list(x) if splits_strings and isinstance(x, str) and x not in classes else x for x in cells]
    has_lists = spec.multi_label or any(isinstance(cell, tuple) and len(cell) > 1 for cell in parsed)
    cells = _decode_indicators(parsed if has_lists else [() if cell == "[]" else cell for cell in cells])
    strings, separator = {x for x in cells if isinstance(x, str) and x not in classes}, spec.label_separator
    if spec.similar_labels == "merge":  # "3,0" is then 3
        strings = {text for text in strings if not re.fullmatch(r"-?\d+", compute_class_key(text, merge_similar=True))}
    if splits_strings and not separator:
        listed = (item for cell in cells for item in (cell if isinstance(cell, tuple) else [cell]))
        separator = _detect_separator(strings, set(map(str, [*listed, *classes])), bool(spec.multi_label))

    def split_cell(cell: Cell) -> LabelSet:
        items = cell if isinstance(cell, tuple) else (cell,)
        if separator and isinstance(cell, str) and cell in strings:
            items = tuple(parse_label(part, untyped=True) for part in _split_string(cell, separator))
        return tuple(dict.fromkeys(item for item in items if item is not None))

    label_sets = list(map(split_cell, cells))
    if spec.multi_label is False and (several := next((x for x in label_sets if len(x) > 1), None)):
        raise InputError(f"A row has the labels {list(several)}, but each text needs one. Keep the main one.")
    return label_sets, separator


def choose_separator(labels: Collection[Label]) -> str:
    """Return a separator that none of `labels` contains."""
    return next((x for x in (*_USUAL_SEPARATORS, "||") if not any(x in str(label) for label in labels)), "\n")


def _merge_columns(rows: Sequence[tuple[Label | None, ...]], column_names: Sequence[str]) -> list[LabelSet]:
    """Either each column says whether the label of its name applies, or the columns hold labels."""
    keys = {x: compute_class_key(x, merge_similar=True) for row in rows for x in row if x is not None}
    if set(keys.values()) <= {*_YES, *_NO}:
        marks = ([x is not None and keys[x] in _YES for x in row] for row in rows)
        return [tuple(compress(column_names, row)) for row in marks]
    if all(isinstance(value, int | float) for value in keys) and min(map(float, keys)) <= 0:
        raise InputError(f"The label columns hold numbers such as {max(keys, key=float)}. Write 1 or 0 in each cell.")
    return [tuple(dict.fromkeys(value for value in row if value is not None)) for row in rows]


def _parse_list(text: str) -> Cell:
    """Return the items of <a><b>, or of a list as Python, JSON, NumPy or PostgreSQL print it. Else return `text`."""
    items = re.findall(r"<([^<>]+)>", text) if re.fullmatch(r"(<[^<>]+> ?)+", text) else None
    if text[0] + text[-1] in ("[]", "{}", "()"):
        items = None if text[0] == "(" else text[1:-1].split(",")
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            items = parse_label_list(ast.literal_eval(re.sub(r"""(?<=['"\d]) (?=['"\d])""", ", ", text)))
    return text if items is None else tuple(parse_label(item, untyped=True) for item in items)


def _decode_indicators(cells: Sequence[Cell]) -> Sequence[Cell]:
    """Convert equally long lists of 0 and 1 to the indices of their ones. A lone [0, 1] is the labels 0 and 1."""
    lists = [cell for cell in cells if isinstance(cell, tuple) and len(cell) > 1 and set(cell) <= {0, 1}]
    if len(lists) < len(cells) or len(set(map(len, lists))) > 1 or lists in ([(0, 1)], [(1, 0)]):
        return cells
    return [tuple(compress(range(len(cell)), cell)) for cell in lists]


def _split_string(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator.strip() if separator in _USUAL_SEPARATORS else separator)]


def _detect_separator(strings: Collection[str], whole_labels: Collection[str], is_multi_label: bool) -> str | None:
    """Return the separator whose parts are free: they also occur alone, or both first and later in a cell.

    The parts of "Smith, John" and of "Billing / Refund" are not. Raise `InputError` if the evidence is weak.
    """
    doubts = []
    for separator in SEPARATORS:
        joined = {x: parts for x in sorted(strings) if len(parts := _split_string(x, separator)) > 1 and all(parts)}
        counts = Counter(part for parts in joined.values() for part in parts)
        first, later = {x[0] for x in joined.values()}, {part for x in joined.values() for part in x[1:]}
        free = (first & later) | (counts.keys() & whole_labels)
        is_usual = separator in _USUAL_SEPARATORS
        has_free_pair = any(len(free.intersection(parts)) > 1 for parts in joined.values())
        are_free = has_free_pair and sum(map(counts.__getitem__, free)) >= _MIN_FREE_SHARES[is_usual] * counts.total()
        is_ambiguous = separator in _COMMON_IN_NAMES or all(re.fullmatch(r"-?\d+,\d+", text) for text in joined)
        if (are_free and not is_ambiguous) or (is_multi_label and is_usual and free):
            return separator
        for text, parts in joined.items():
            is_name = ", " in text and any(counts[part] == 1 and part not in free for part in parts)
            if are_free or (is_usual and not is_name and free.intersection(parts)):
                doubts.append((text, separator))
    for text, separator in doubts:
        raise InputError(
            f"Some rows seem to hold several labels, such as {text!r}. If they do, pass --label-separator "
            f"{separator!r}. To take each cell for one label, pass --similar-labels keep."
            + " If that is a decimal comma, pass --similar-labels merge."
            * bool(re.fullmatch(r"\d+,0+", text))
        )
    return None
