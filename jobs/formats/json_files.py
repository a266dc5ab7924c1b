"""JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats.cells import batch_records
from jobs.formats.limits import check_chunks
from jobs.formats.read_options import RECORD_COLUMN, ReadOptions, normalize_name, set_metadata
from jobs.formats.text_files import read_blocks, read_chunks, split_lines

_EXAMPLE = '{"text": "...", "label": "..."}'


def read_json_lines(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    def parse_record(line_number: int, line: str) -> dict[str, Any]:
        try:
            value = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{file}, line {line_number}, is not JSON: {error}. Write one object per line.") from error
        except RecursionError:
            raise InputError(f"{file}, line {line_number}, is nested too deeply. Flatten that field.") from None
        if not isinstance(value, dict):
            raise InputError(f"{file}, line {line_number}, is not an object such as {_EXAMPLE}.")
        return value

    for first_number, block in read_blocks(file, options.encoding):
        lines = enumerate(split_lines(block), first_number)
        yield from _create_tables((parse_record(number, line) for number, line in lines if line.strip()), options)


def read_json(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    """Read a list of records, an object that `_extract_records` understands, or JSON Lines under the wrong name."""
    text = "".join(check_chunks(read_chunks(file, options.encoding), file)).lstrip()
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise InputError(f"{file} is not JSON: {error}.") from error
        if text.startswith("[") or "\n" in text[: error.pos].rstrip():
            raise InputError(f"{file} holds several consecutive JSON values. Merge them into one list.") from error
        return read_json_lines(file, options)
    records = _extract_records(content, file, options) if isinstance(content, dict) else content
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(
            f"{file} should hold one list of objects such as {_EXAMPLE}. Rewrite rows that are lists, such as "
            '["text", "label"], in that form. In pandas, save with orient="records".'
        )
    return _create_tables(records, options)


def _extract_records(content: dict[str, Any], file: Location, options: ReadOptions) -> list[Any] | None:
    """Extract a list of records under one key, a single record, records by id, or columns."""
    lists = [key for key, value in content.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) > 1:
        raise InputError(f"{file} holds the lists {', '.join(map(repr, lists))}. Save each in a file of its own.")
    if lists:
        return content[lists[0]]
    if not all(isinstance(value, list | dict) for value in content.values()):
        return [content]
    columns = {key: value if isinstance(value, dict) else dict(enumerate(value)) for key, value in content.items()}
    row_keys = dict.fromkeys(chain.from_iterable(columns.values()))
    if all(isinstance(value, dict) for value in content.values()):
        if all(map(str.isdigit, content)) or options.expected & set(map(normalize_name, row_keys)):
            return [{"index": key} | record for key, record in content.items()]
    elif any(len(column) < len(row_keys) for column in columns.values()):
        return None
    if all(isinstance(column.get(0), list) for column in columns.values()):
        return None
    return [{name: column.get(key) for name, column in columns.items()} for key in row_keys]


def _create_tables(records: Iterable[dict[str, Any]], options: ReadOptions) -> Iterator[pa.Table]:
    def select_fields(record: dict[str, Any]) -> dict[str, Any]:
        fields = _flatten_annotation(record) if "annotations" in record and "data" in record else record
        if options.selected_fields is None:
            return fields
        selected = {name: fields[name] for name in fields if normalize_name(name) in options.selected_fields}
        return selected | {RECORD_COLUMN: json.dumps(record)}

    return (set_metadata(table, "open") for table in batch_records(map(select_fields, records)))


def _flatten_annotation(task: dict[str, Any]) -> dict[str, Any]:
    """Add the fields of `data`, and the annotators' choices as `label`, to a task that Label Studio exported."""
    try:
        annotations = (annotation for annotation in task["annotations"] if not annotation.get("was_cancelled"))
        results = (result for annotation in annotations for result in annotation["result"])
        choices = {choice for result in results for choice in result["value"].get("choices", ())}
        return {"label": sorted(choices)} | task["data"] | task
    except (AttributeError, KeyError, TypeError):  # another format with the same field names
        return task
