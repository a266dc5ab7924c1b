"""Decide which labels are spellings of one class, and name and sort the classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from featurizers.errors import InputError
from jobs.tasks.task import Label

_WHOLE_NUMBER = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:([.,])0{1,2})?")  # not 1.000, which can be a thousand


def compute_class_key(label: Label, merge_similar: bool = False) -> str:
    """Equal for 1 and "1.0", or True and "TRUE". With `merge_similar`, also for "Spam", "spam" and "spam."."""
    text = str(label)
    if (number := _WHOLE_NUMBER.fullmatch(text)) and (number[2] != "," or merge_similar):
        return number[1]
    if merge_similar:
        return unicodedata.normalize("NFKC", text).casefold().rstrip(".") or text
    return text.casefold() if text.casefold() in ("true", "false") else text


def name_classes(spellings: Sequence[tuple[Label, int]], merge_similar: bool) -> dict[str, Label]:
    """Return the sorted classes by key, each in its most frequent spelling, and all of one type."""
    counts: dict[str, Counter[tuple[str, Label]]] = {}
    for label, count in spellings:
        counts.setdefault(compute_class_key(label, merge_similar), Counter())[repr(label), label] += count
    classes = {key: min(seen, key=lambda x: (-seen[x], len(x[0]), x[0]))[1] for key, seen in counts.items()}
    types = set(map(type, classes.values()))
    if len(types) > 1:
        common_type = float if types == {int, float} else str
        classes = {key: common_type(label) for key, label in classes.items()}

    def compute_sort_key(key: str) -> tuple[float, str]:
        """Numbers by value, then words, with "level 2" before "level 10"."""
        value = float(key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else float("inf")
        return value, re.sub(r"\d+", lambda digits: digits[0].zfill(20), key.casefold())

    return {key: classes[key] for key in sorted(classes, key=lambda key: (compute_sort_key(key), key))}


def check_distinct_classes(classes: Mapping[str, Label]) -> None:
    seen: dict[str, Label] = {}
    for label in classes.values():
        if (other := seen.setdefault(compute_class_key(label, merge_similar=True), label)) != label:
            raise InputError(
                f"The labels {other!r} and {label!r} look like spellings of one class. "
                "Pass --similar-labels merge if they are, or --similar-labels keep if they are two."
            )
