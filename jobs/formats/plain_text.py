"""Plain text: one text per line, one text per file, fastText's labelled lines, or a tab-separated table."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats.delimited import read_delimited
from jobs.formats.limits import MAX_ROW_BYTES, ROW_TOO_LONG, check_chunks
from jobs.formats.read_options import ReadOptions, normalize_name, set_metadata
from jobs.formats.text_files import batch_by_size, read_blocks, read_chunks, split_lines

_LABEL = re.compile(r"(?:^|\s+)__label__(\S+)")
_LABEL_BEFORE_COMMA = re.compile(r"\s*__label__([^\s,]+),")


def read_text(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    head = _read_head(file, options)
    is_table = _names_columns(head, options) or (len(head) > 1 and all("\t" in line for line in head))
    if is_table and not _has_labels(head):
        yield from read_delimited(file, options)
        return
    pattern = _LABEL_BEFORE_COMMA if all(re.match(r"__label__[^\s,]+,[^\s_]", line) for line in head) else _LABEL
    for _, block in read_blocks(file, options.encoding):
        lines = split_lines(block)
        if _has_labels(head):
            lines = list(filter(str.strip, lines))
            texts = pa.array([pattern.sub("", line).strip() for line in lines], pa.large_string())
            labels = [[label.rstrip(",") for label in pattern.findall(line)] for line in lines]
            yield set_metadata(pa.table({"text": texts, "label": pa.array(labels, pa.list_(pa.string()))}), "untyped")
        else:
            yield pa.table({"text": pa.array([line.rstrip("\r\n") for line in lines], pa.large_string())})


def holds_rows(file: Location, options: ReadOptions) -> bool:
    """Return whether a file in a directory is a table, and not a single text."""
    try:
        head = _read_head(file, options)
    except UnicodeError:  # reading it reports the cause
        return False
    return _has_labels(head) or _names_columns(head, options)


def read_documents(root: Location, files: Sequence[Location], options: ReadOptions) -> Iterator[pa.Table]:
    """Read one text per file, labelled by its directory under `root`. IMDB keeps unlabelled texts in `unsup`."""
    all_names = (file.relative_to(root) for file in files)
    for texts in batch_by_size(_read_document(file, options) for file in files):
        names = list(islice(all_names, len(texts)))
        columns = {"file": names, "text": pa.array(texts, pa.large_string())}
        if "/" in names[0]:
            columns["label"] = ["" if name.startswith("unsup/") else name.partition("/")[0] for name in names]
        yield pa.table(columns)


def _read_document(file: Location, options: ReadOptions) -> str:
    if file.get_info().size > MAX_ROW_BYTES:
        raise InputError(f"{file} {ROW_TOO_LONG}")
    try:
        return "".join(check_chunks(read_chunks(file, options.encoding), file))
    except UnicodeError as error:
        raise InputError(f"{file} is not text ({error}). Name its encoding with --encoding.") from error


def _read_head(file: Location, options: ReadOptions) -> list[str]:
    _, block = next(read_blocks(file, options.encoding), (1, ""))
    return list(islice(filter(None, map(str.strip, split_lines(block))), 20))


def _has_labels(head: Sequence[str]) -> bool:
    return sum(bool(_LABEL.search(line)) for line in head) > len(head) / 2


def _names_columns(head: Sequence[str], options: ReadOptions) -> bool:
    cells = [cell.strip('"') for line in head[:5] if "\t" in line for cell in line.split("\t") if len(cell) < 1000]
    return bool(options.expected & set(map(normalize_name, cells)))
