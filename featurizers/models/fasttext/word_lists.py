"""Read files that list a vector for each word: fastText's `.vec`, GloVe's text, and word2vec's text and binary."""

import codecs
import re
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import csv

_CHUNK_BYTES = 1 << 24
_MAX_LINE_BYTES = 1 << 20
_NUMBER = rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_SIZES = re.compile(rb"(\d+) ([1-9]\d{0,4})\s*")
_TEXT_ROW = re.compile(rb"[^ ]*((?: %b)+)\s*" % _NUMBER)
_PHRASE = re.compile(rb"[^ ]* (?!%b )" % _NUMBER)

Rows = tuple[pa.Array, np.ndarray]
"""Some words as bytes, and their vectors."""


class UnknownFormatError(ValueError):
    """The file is no list of word vectors."""


def read_rows(stream: IO[bytes]) -> Iterator[Rows]:
    """Detect the format from the first two lines. GloVe lacks the header with the count and the dimension."""
    first = stream.readline(_MAX_LINE_BYTES)
    if not first:
        raise ValueError("the file is empty")
    sizes = _SIZES.fullmatch(first.removeprefix(codecs.BOM_UTF8))
    row = _TEXT_ROW.fullmatch(stream.readline(_MAX_LINE_BYTES) if sizes else first)
    stream.seek(len(first) if sizes else 0)
    if row and (not sizes or row[1].count(b" ") == int(sizes[2])):
        blocks = _read_text_rows(stream, row[1].count(b" "))
    elif sizes:
        blocks = _read_binary_rows(stream, int(sizes[2]))
    else:
        raise UnknownFormatError
    count = 0
    for words, vectors in blocks:
        if not np.isfinite(vectors).all():
            raise ValueError("some of its values are not finite numbers")
        count += len(words)
        yield words, vectors
    if sizes and (count != int(sizes[1]) or not count):
        raise ValueError(f"it holds {count:,} words, but its first line promises {int(sizes[1]):,}")


def _read_text_rows(stream: IO[bytes], dimension: int) -> Iterator[Rows]:
    types = {"word": pa.large_binary(), **dict.fromkeys(map(str, range(dimension)), pa.float32())}

    def normalize_row(line: bytes) -> bytes:
        """Replace the spaces in GloVe entries such as ". . ." with tabs. No word of a text can match them."""
        row = line.rstrip()
        extra = row.count(b" ") - dimension
        return row.replace(b" ", b"\t", extra) if extra > 0 and _PHRASE.match(row) else row

    while lines := stream.readlines(_CHUNK_BYTES):
        try:
            table = csv.read_csv(
                pa.BufferReader(b"\n".join([*map(normalize_row, lines), b""])),
                csv.ReadOptions(column_names=list(types), block_size=_CHUNK_BYTES // 4),
                csv.ParseOptions(delimiter=" ", quote_char=False),
                csv.ConvertOptions(column_types=types, null_values=[]),
            )
        except pa.ArrowInvalid as error:
            raise ValueError(f"not every line holds a word and {dimension} numbers") from error
        yield table["word"].combine_chunks(), np.column_stack(table.columns[1:])


def _read_binary_rows(stream: IO[bytes], dimension: int) -> Iterator[Rows]:
    entry, remainder = re.compile(rb"\n?([^ ]*) (.{%d})" % (4 * dimension), re.DOTALL), b""
    while len(remainder) < _MAX_LINE_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
        byte_values, end, words, vectors = remainder + chunk, 0, [], []
        while match := entry.match(byte_values, end):
            words.append(match[1])
            vectors.append(match[2])
            end = match.end()
        remainder = byte_values[end:]
        yield pa.array(words, pa.large_binary()), np.frombuffer(b"".join(vectors), "<f4").reshape(-1, dimension)
    if remainder.strip():
        raise ValueError(f"not every entry holds a word and {dimension} numbers")
