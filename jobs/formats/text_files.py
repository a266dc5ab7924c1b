"""Read a file that may be compressed, as bytes or as decoded lines."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import chardet
import pyarrow as pa

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats.limits import MAX_ROW_BYTES, ROW_TOO_LONG
from jobs.formats.read_options import TABLE_BYTES

COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "xz": "xz", "zst": "zstd"}
_SAMPLE_BYTES = 4 * 2**20
_EXCLUDED_ENCODINGS = ("cp1250", "iso8859-2", "cp1257", "iso8859-13", "cp1258")
"""In a file with few accents, chardet mistakes the far more common cp1252 for one of these."""


@contextmanager
def open_bytes(file: Location) -> Iterator[IO[bytes]]:
    compression = COMPRESSIONS.get(file.name.lower().rpartition(".")[2])
    with pa.input_stream(file.open_input(), "zstd" if compression == "zstd" else None, _SAMPLE_BYTES) as stream:
        if compression in (None, "zstd"):
            yield stream
        else:
            from fsspec.compression import compr

            yield compr[compression](stream, mode="rb")


def detect_encoding(file: Location) -> str:
    with open_bytes(file) as stream:
        sample = stream.read(_SAMPLE_BYTES)
    era = chardet.EncodingEra.MODERN_WEB
    result = chardet.detect(sample, encoding_era=era, max_bytes=_SAMPLE_BYTES, exclude_encodings=_EXCLUDED_ENCODINGS)
    return "utf-8" if result["encoding"] in (None, "ascii") else str(result["encoding"])


def read_chunks(file: Location, encoding: str | None) -> Iterator[str]:
    """Yield the decoded content without a byte-order mark, cut at arbitrary characters."""
    with open_bytes(file) as stream:
        chunks = codecs.iterdecode(iter(partial(stream.read, TABLE_BYTES), b""), encoding or detect_encoding(file))
        yield from (chunk.removeprefix("\ufeff") for chunk in chunks)


def read_blocks(file: Location, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yield blocks of whole lines, each with the number of its first line."""
    line_number, rest = 1, ""
    for chunk in read_chunks(file, encoding):
        if end := max(chunk.rfind("\n"), chunk.rfind("\r", 0, -1)) + 1:
            yield line_number, (block := rest + chunk[:end])
            line_number, rest = line_number + count_lines(block), ""
        if len(rest := rest + chunk[end:]) > MAX_ROW_BYTES:
            raise InputError(f"{file}, line {line_number}, {ROW_TOO_LONG}")
    if rest:
        yield line_number, rest


def split_lines(block: str) -> list[str]:
    """Return the lines of `block`. Unlike `str.splitlines`, split only at CR and LF."""
    return io.StringIO(block, newline="").readlines()


def count_lines(block: str) -> int:
    return block.count("\n") or block.count("\r")


def batch_by_size[Item](items: Iterable[Item], get_size: Callable[[Any], int] = len) -> Iterator[list[Item]]:
    """Yield lists of a total size of about `TABLE_BYTES`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + get_size(item)) >= TABLE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
