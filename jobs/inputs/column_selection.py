"""Choose the text and label columns: those that the user named, and otherwise those that are unambiguous."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from featurizers.errors import InputError
from jobs.formats.cells import cast_to_strings
from jobs.formats.read_options import ReadOptions, get_metadata, normalize_name
from jobs.inputs.columns import Columns, MissingColumnError, format_names, get_column, match_column, parse_vectors
from jobs.inputs.date_selection import holds_dates
from jobs.inputs.table_sample import TableSample, count_words
from jobs.spec import DataSpec

_LABEL_NAMES = ("label", "labels", "class", "target", "cats")
_TEXT_NAME = re.compile(r"(text|body|comment|content|description|feedback|message|question|review|sentence|tweet)s?")
_INDICATORS = {"0", "1", "true", "false", "True", "False", "TRUE", "FALSE"}
_UNNAMED = re.compile(r"column \d+|Unnamed: \d+")
_NO_HEADER_ADVICE = "Pass --no-header, which names the columns 1, 2 and so on. If the first row is a header, pass"


def create_read_options(spec: DataSpec, extra_names: Sequence[str] = ()) -> ReadOptions:
    try:
        "".encode(spec.encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding {spec.encoding} is unknown. Try a name such as utf-8 or cp1252.") from None
    names = [*spec.text_columns, *extra_names, spec.label_column or "label", "text"]
    expected = frozenset(map(normalize_name, () if spec.no_header else names))
    names += filter(None, (spec.id_column, spec.group_column, spec.date_column, *spec.vector_columns))
    names += spec.other_label_columns
    nested = tuple(name for name in names if "." in name)
    return ReadOptions(spec.encoding, spec.sheet, expected, not spec.no_header, bool(spec.truncate), nested)


def choose_labelled_columns(spec: DataSpec, sample: TableSample) -> Columns:
    label = spec.label_column and match_column(sample.names, spec.label_column, sample.file)
    label = label or _find_named_column(sample.names, _LABEL_NAMES, excluded=spec.text_columns)
    columns = _choose_text_columns(spec, sample, label)
    if not label:
        others = [name for name in _list_unused_columns(columns, sample) if _may_be_label(sample, name)]
        others = [name for name in others if normalize_name(name) != normalize_name(spec.date_column or "")]
        filled = [name for name in others if not sample.is_nearly_empty(name)]
        repeating = list(filter(sample.has_repeats, others))
        varying = [name for name in repeating if not sample.is_constant(name)]
        if len(indicators := [name for name in varying if set(sample.get_values(name)) <= _INDICATORS]) > 1:
            options = shlex.join(part for name in indicators[:30] for part in ("--label-column", name))
            raise InputError(
                f"The label column of {sample.file} could be {format_names(varying)}. Name it with --label-column. "
                f"If a text can have several labels, name a column for each: {options}"
            )
        label = _require_single_candidate(varying or repeating or filled, "label", sample)
        ruled_out = tuple(x for x in sample.names if not (sample.is_nearly_empty(x) or sample.is_constant(x)))
        columns = replace(columns, label=label, ruled_out=ruled_out)
    if label in columns.text:
        raise InputError(f"The column {label!r} cannot be both text and label.")
    is_confirmed = (spec.label_column and spec.text_columns) or _TEXT_NAME.fullmatch(normalize_name(columns.text[0]))
    if get_metadata(sample.table, "header") and not is_confirmed and _is_label_name_a_value(columns, sample):
        raise InputError(
            f"{sample.file} seems to have no header: its first row reads as data. "
            f"{_NO_HEADER_ADVICE} both --text-column and --label-column."
        )
    return columns


def choose_unlabelled_columns(trained_on: Sequence[str], spec: DataSpec, sample: TableSample) -> Columns:
    """Choose the text columns of new data: `trained_on`, if the file has them and the user names no others."""
    present = set(map(normalize_name, sample.names))
    if trained_on and not spec.text_columns:
        if present >= set(map(normalize_name, trained_on)) or (len(trained_on) > 1 and "text" not in present):
            spec = replace(spec, text_columns=tuple(trained_on))
        elif "text" not in present and sum(map(sample.has_phrases, sample.names)) > 1:
            raise MissingColumnError(
                f"{sample.file} has no column {trained_on[0]!r}, which the run was trained on. Its columns are "
                f"{format_names(sample.names)}. Name the one to classify with --text-column.",
                trained_on[0],
            )
    columns = _choose_text_columns(spec, sample)
    name = columns.text[0]
    if get_metadata(sample.table, "header") and not spec.text_columns and _resembles_text(name, len(sample.names)):
        raise InputError(
            f"{sample.file} seems to have no header: it has {name[:60]!r} there. {_NO_HEADER_ADVICE} --text-column."
        )
    return columns


def choose_vector_columns(spec: DataSpec, sample: TableSample) -> Columns:
    """Return `Columns` with the vector columns of `spec` and no text column."""
    dimensions = tuple(parse_vectors(sample.table, name, sample.file).type.list_size for name in spec.vector_columns)
    return Columns((), truncate=spec.truncate, vectors=spec.vector_columns, dimensions=dimensions)


def find_label_candidates(columns: Columns, sample: TableSample) -> set[tuple[str, str]]:
    """Return up to two (name, value) pairs of each column that was blank or constant when the label was guessed."""
    ruled_out = sample.names if columns.ruled_out is None else columns.ruled_out
    known = set(map(normalize_name, [*ruled_out, *columns.names, columns.date or ""]))
    new_names = [name for name in sample.names if normalize_name(name) not in known]
    candidates = [name for name in new_names if sample.has_repeats(name) and _may_be_label(sample, name)]
    return {(name, value) for name in candidates for value in sorted(set(sample.get_values(name)))[:2]}


def check_label_guess(columns: Columns, candidate_values: set[tuple[str, str]], source: str) -> None:
    if candidates := sorted(name for name, count in Counter(name for name, _ in candidate_values).items() if count > 1):
        names = format_names([str(columns.label), *candidates])
        raise InputError(f"The label column of {source} could be {names}. Name it with --label-column.")


def list_column_notices(columns: Columns, sample: TableSample) -> Iterator[str]:
    for name in columns.names:
        duplicate_names = [other for other in sample.names if re.fullmatch(rf"{re.escape(name)} \(\d+\)", other)]
        if unused := [other for other in duplicate_names if other not in columns.names]:
            others = format_names(unused)
            yield f"Several columns are named {name!r}, and the first is used. For another, name {others}."
    for name in columns.text if len(columns.labels) == 1 else ():
        if _leaks_label(name, columns, sample):
            yield f"The text column {name!r} spells out the label. Unless new texts do too, the scores mean little."


def _choose_text_columns(spec: DataSpec, sample: TableSample, label: str | None = None) -> Columns:
    names, file = sample.names, sample.file
    identifier, group = (name and match_column(names, name, file) for name in (spec.id_column, spec.group_column))
    text = tuple(match_column(names, name, file) for name in spec.text_columns)
    columns = replace(choose_vector_columns(spec, sample), text=text, label=label, id=identifier, group=group)
    columns = replace(columns, other_labels=tuple(match_column(names, x, file) for x in spec.other_label_columns))
    if not text and not (text_name := _find_named_column(names, ["text"], excluded=[label or ""])):
        candidates = [name for name in _list_unused_columns(columns, sample) if sample.has_words(name)]
        candidates = [name for name in candidates if not holds_dates(sample, name)]
        candidates = [name for name in candidates if not sample.is_nearly_empty(name)] or candidates
        text_name = _require_single_candidate(list(filter(sample.is_prose, candidates)) or candidates, "text", sample)
    columns = replace(columns, text=text or (str(text_name),))
    for name in filter(sample.holds_vectors, columns.text):
        raise InputError(f"The column {name!r} of {file} holds vectors, not texts. To compare them, use --vectors.")
    return columns


def _list_unused_columns(columns: Columns, sample: TableSample) -> list[str]:
    used = set(map(normalize_name, columns.names))
    return [name for name in sample.names if normalize_name(name) not in used and sample.get_values(name)]


def _may_be_label(sample: TableSample, name: str) -> bool:
    """Return False for dates, and for an unnamed, nearly empty column, which holds the overflow of long texts."""
    return not (_UNNAMED.fullmatch(name) and sample.is_nearly_empty(name)) and not holds_dates(sample, name)


def _is_label_name_a_value(columns: Columns, sample: TableSample) -> bool:
    """Return whether the name of the label column is also one of its values."""
    label = str(columns.label)
    return label.strip() in sample.get_values(label) and normalize_name(label) not in _LABEL_NAMES


def _resembles_text(name: str, column_count: int) -> bool:
    """Return whether the column `name` looks like a text. A single column must have a typical column name."""
    is_typical = _TEXT_NAME.fullmatch(normalize_name(name)) or re.fullmatch(r"[a-z\d_]+|\w+_\w+", name)
    return count_words(name) >= 3 or (column_count == 1 and not is_typical)


def _leaks_label(name: str, columns: Columns, sample: TableSample) -> bool:
    """Return whether the column `name` maps one-to-one to the labels, or contains the label in 90% of rows."""
    distinct, indices = columns.extract_labels(sample.table[:500], sample.file)
    texts = cast_to_strings(get_column(sample.table[:500], name, sample.file)).fill_null("").to_pylist()
    first_labels = [cell[0] if isinstance(cell, tuple) and cell else cell for cell in distinct]
    rows = zip(texts, map(first_labels.__getitem__, indices), strict=True)
    pairs = [(normalize_name(text[:200]), normalize_name(label)) for text, label in rows if label not in (None, ())]
    labels = {label for _, label in pairs}
    is_one_to_one = 1 < len(labels) == len(set(pairs)) == len({text for text, _ in pairs}) <= len(pairs) / 2
    match_count = sum(
        label in text and bool(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text)) for text, label in pairs
    )
    return is_one_to_one or (len(pairs) >= 10 and match_count >= 0.9 * len(pairs))


def _find_named_column(names: Sequence[str], known_names: Sequence[str], excluded: Sequence[str]) -> str | None:
    """Return the column that matches the earliest of `known_names`, or None if none or several match it."""
    available = [name for name in names if normalize_name(name) not in map(normalize_name, excluded)]
    for known_name in known_names:
        if matches := [name for name in available if normalize_name(re.sub(r" \(\d+\)$", "", name)) == known_name]:
            return matches[0] if len(matches) == 1 else None
    return None


def _require_single_candidate(candidates: Sequence[str], role: str, sample: TableSample) -> str:
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise MissingColumnError(
            f"{sample.file} has no {role} column with values. "
            f"Its columns are {format_names(sample.names)}; see --{role}-column."
            + " A nested field has a dotted name, as in fields.description."
            * any(map(sample.is_nested, sample.names))
        )
    advice = f"Name it with --{role}-column" + (", or repeat the option to join several" if role == "text" else "")
    raise InputError(f"The {role} column of {sample.file} could be {format_names(candidates)}. {advice}.")
