"""Read a file of any supported format as a stream of Arrow tables of a few MB each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from featurizers.errors import InputError, get_first_line
from featurizers.storage.location import Location
from featurizers.text.batches import BATCH_BYTES
from jobs.formats.archives import ArchiveMember
from jobs.formats.cells import add_nested_columns, decode_binary_columns
from jobs.formats.delimited import read_delimited
from jobs.formats.json_files import read_json, read_json_lines
from jobs.formats.limits import MAX_ROW_BYTES, ROW_TOO_LONG, check_expansion, check_row_count
from jobs.formats.plain_text import read_text
from jobs.formats.read_options import TABLE_BYTES, ReadOptions, add_notice
from jobs.formats.text_files import COMPRESSIONS, batch_by_size, detect_encoding

FORMATS_HINT = (
    "embedpool reads .csv, .tsv, .jsonl, .json, .txt, .xlsx, .xls, .parquet and .arrow, also compressed or zipped."
)
TEST_NAMES = ("test", "validation", "valid", "val", "dev")
"""The names of a test split, in order of preference. fastText uses them as file suffixes."""
_PARQUET_BATCH_ROWS = 128
"""The batch size. It is small, because the metadata does not give the decoded size of dictionary-encoded texts."""
_MAX_ROWS = 40_000


def detect_format(name: str) -> str | None:
    stem, _, suffix = name.lower().removesuffix(".zip").rpartition(".")
    suffix = stem.rpartition(".")[2] if suffix in COMPRESSIONS else suffix
    suffix = "txt" if suffix in ("train", *TEST_NAMES) else suffix  # fastText's convention
    return suffix if suffix in _TEXT_READERS or suffix in _BINARY_READERS else None


def read_tables(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    if not (file_format := detect_format(file.name)):
        raise InputError(f"{file} is of no known format. {FORMATS_HINT}")
    try:
        notice, size, row_count = "", 0, 0
        if file_format in _TEXT_READERS and not options.encoding:
            options = replace(options, encoding=(encoding := detect_encoding(file)))
            if not encoding.lower().startswith("utf"):
                notice = f"Read {file.name} as {encoding}, which is a guess. If letters are wrong, pass --encoding."
        for table in (_TEXT_READERS | _BINARY_READERS)[file_format](file, options):
            check_row_count(file, row_count := row_count + len(table))
            if len(table) and not options.truncating:
                check_expansion(file, size := size + _count_bytes(table), row_count)
            table = add_nested_columns(decode_binary_columns(table), options.nested)
            yield from _split_table(add_notice(table, notice), file)
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{file} is not all in one encoding ({error}). Name the right one with --encoding.") from error
    except RecursionError:
        raise InputError(f"{file} is nested too deeply. Flatten or remove that field.") from None
    except MemoryError:
        raise InputError(f"{file} does not fit in memory. Shorten its longest texts, or save it as CSV.") from None
    except Exception as error:  # each format and compression has exceptions of its own
        raise InputError(f"Cannot read {file} as {file_format}: {get_first_line(error)}.") from error


def _split_table(table: pa.Table, file: Location) -> Iterator[pa.Table]:
    if len(table) > 1 and (len(table) > _MAX_ROWS or _count_bytes(table) > BATCH_BYTES):
        yield from _split_table(table[: len(table) // 2], file)
        yield from _split_table(table[len(table) // 2 :], file)
    elif len(table) == 1 and _count_bytes(table) > MAX_ROW_BYTES + TABLE_BYTES:
        raise InputError(f"A row of {file} {ROW_TOO_LONG}")
    elif len(table):
        yield table


def _count_bytes(table: pa.Table | pa.RecordBatch) -> int:
    """Return the decoded size in bytes. A dictionary-encoded cell counts as the mean size of a dictionary value."""
    size = 0
    for column in table.columns:
        for values in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
            if pa.types.is_dictionary(values.type):
                size += len(values) * values.dictionary.nbytes // max(1, len(values.dictionary))
            else:
                size += values.nbytes
    return size


def _combine_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    return (pa.Table.from_batches(group, schema) for group in batch_by_size(batches, _count_bytes))


def _read_parquet(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    with file.open_input() as stream:
        parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**22)
        groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
        for group in () if options.truncating else groups:  # before a giant page is unpacked
            check_expansion(file, group.total_byte_size, group.num_rows)
        row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
        if row_bytes > MAX_ROW_BYTES:
            raise InputError(f"A row of {file} {ROW_TOO_LONG}")
        batch_size = min(_PARQUET_BATCH_ROWS, 1 + 4 * BATCH_BYTES // (1 + row_bytes))
        yield from _combine_batches(parquet.iter_batches(batch_size, use_threads=False), parquet.schema_arrow)


def _read_arrow(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    """Read Arrow's stream format, which the hub's cache uses, or its file format."""
    is_mappable = file.is_local and not isinstance(file, ArchiveMember)
    with pa.memory_map(file.path) if is_mappable else file.open_input() as stream:
        if stream.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(stream)
            yield from _combine_batches(map(reader.get_batch, range(reader.num_record_batches)), reader.schema)
        else:
            stream.seek(0)
            reader = pa.ipc.open_stream(stream)
            yield from _combine_batches(reader, reader.schema)


def _read_workbook(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    from jobs.formats.workbooks import read_workbook

    return read_workbook(file, options)


_Reader = Callable[[Location, ReadOptions], Iterator[pa.Table]]
_TEXT_READERS: dict[str, _Reader] = {
    "csv": read_delimited,
    "tsv": read_delimited,
    "jsonl": read_json_lines,
    "ndjson": read_json_lines,
    "json": read_json,
    "txt": read_text,
}
_BINARY_READERS: dict[str, _Reader] = {"parquet": _read_parquet, "arrow": _read_arrow}
_BINARY_READERS |= dict.fromkeys(("xlsx", "xlsm", "xlsb", "xls"), _read_workbook)
