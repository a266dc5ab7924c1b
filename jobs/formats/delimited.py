"""CSV and TSV files, parsed by Arrow one block at a time. Every cell stays a string."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from pyarrow import csv

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats.header import SEARCHED_ROWS, Header, Row, count_filled, find_filled_rows
from jobs.formats.limits import MAX_ROW_BYTES
from jobs.formats.read_options import ReadOptions, normalize_name, set_metadata
from jobs.formats.text_files import count_lines, read_blocks, split_lines

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quote: str = '"'
    """Empty if quotation marks are ordinary characters."""
    has_padding: bool = False
    """Whether a space follows each separator."""
    has_escapes: bool = False
    """Whether a backslash escapes a quote or a separator. Any other backslash is part of the text."""

    def measure_valid_rows(self, text: str) -> int:
        """Return the length of the leading rows whose quoted cells are well-formed, which Arrow does not check."""
        if not self.quote or self.quote not in text:
            return len(text)
        quote, in_cell = self.quote, rf"[^{re.escape(self.separator)}\r\n]"
        plain, escape = (rf"[^{quote}\\]", r"|\\.") if self.has_escapes else (f"[^{quote}]", "")
        cell_start = f"(?<!{in_cell})" + f"|(?<={re.escape(self.separator)} )" * self.has_padding
        quoted = f"(?:{cell_start}){quote}(?:{plain}++|{quote}{quote}{escape})*+{quote}(?!{in_cell})"
        match = re.match(rf"(?s)(?:{quoted}|({plain}*[\r\n])|{plain}++|(?<={in_cell}){quote}{escape})*+", text)
        assert match
        return len(text) if match.end() == len(text) else max(match.end(1), 0)

    def parse_table(self, text: str, width: int = 1) -> pa.Table:
        """Parse rows of any width, and pad them with nulls. Rows of `width` cells are the fastest."""
        if self.has_padding:
            text = re.sub(f'("[^"]*")|(?<={re.escape(self.separator)}) +', r"\1", text)
        if self.has_escapes:
            text = re.sub(rf"(\\[\\{self.quote}{re.escape(self.separator)}])|\\", lambda x: x[1] or "\\\\", text)
        other_rows = defaultdict[int, dict[int, str]](dict)

        def defer_row(row: csv.InvalidRow) -> str:
            other_rows[row.actual_columns][row.number - 1] = row.text
            return "skip"

        def read_csv(content: bytes, width: int) -> pa.Table:
            types, escape = dict.fromkeys(map(str, range(width)), pa.large_string()), self.has_escapes and "\\"
            return csv.read_csv(
                pa.BufferReader(content),
                csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=list(types)),
                csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char=self.quote or False,
                    escape_char=escape,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=defer_row,
                ),
                csv.ConvertOptions(column_types=types),
            )

        table = read_csv(text.encode() or b"\n", width)[: None if text else 0]
        if not (deferred := list(chain.from_iterable(other_rows.values()))):
            return table
        others = [read_csv("\n".join(rows.values()).encode(), width) for width, rows in other_rows.items()]
        indices = np.append(np.delete(np.arange(len(table) + len(deferred)), deferred), deferred)
        return pa.concat_tables([table, *others], promote_options="default").take(np.argsort(indices))


class _RowError(Exception):
    """A malformed row. The arguments are the number of lines before it, and the end of an error message."""


def read_delimited(file: Location, options: ReadOptions) -> Iterator[pa.Table]:
    blocks = read_blocks(file, options.encoding)
    lines = split_lines(next(blocks, (1, ""))[1]) or [""]
    declaration = re.fullmatch(r"sep=(.)\s*", lines[0])
    head = "".join(lines[bool(declaration) :][: 10 * SEARCHED_ROWS])
    dialect = _detect_dialect(head, declaration[1] if declaration else _SEPARATORS, options)
    rows = _convert_to_rows(dialect.parse_table(head)[:SEARCHED_ROWS])
    if not (header := Header.find_in_rows(rows, options)):
        return
    line_count = bool(declaration) + _count_row_lines(rows[: header.row_count])
    is_quoted, rest = '"' in "".join(lines[:line_count][-1:]), ""
    blocks = chain([(line_count + 1, "".join(lines[line_count:]))], blocks, [(0, "")])
    for (line_number, block), (_, next_block) in pairwise(blocks):
        text = rest + block.replace("\n\ufeff", "\n")  # concatenated files keep their byte-order marks
        try:
            table, end, dialect = _parse_block(text, dialect, len(header.names), is_quoted, not next_block)
        except _RowError as error:
            line_offset, problem = error.args
            raise InputError(
                f"{file}, line {line_number - count_lines(rest) + line_offset}{problem}. Put a cell that holds the "
                'separator in quotation marks, and write a quotation mark inside it twice: "".'
            ) from None
        yield set_metadata(header.create_table(table.columns, file), "untyped")
        # TSV files often have no quoting, so there a text in quotation marks proves nothing.
        is_quoted = is_quoted or (dialect.separator != "\t" and '"' in text[:end])
        rest = text[end:]


def _parse_block(
    text: str, dialect: _Dialect, width: int, is_quoted: bool, is_last: bool
) -> tuple[pa.Table, int, _Dialect]:
    """Return the complete rows of `text`, their length, and the first dialect that fits them."""
    results, errors = [], []
    other_quotes = [] if is_quoted else [replace(dialect, quote=quote) for quote in ("", "'")]
    for candidate in (dialect, replace(dialect, has_escapes=True), *other_quotes):
        end = candidate.measure_valid_rows(text)
        closed = text[end:] + candidate.quote
        may_continue = not is_last and len(closed) < MAX_ROW_BYTES and candidate.measure_valid_rows(closed) > 0
        table = candidate.parse_table(text[:end], width)
        if overflows := np.flatnonzero(find_filled_rows(table.columns[width:])).tolist():
            *rows, row = _convert_to_rows(table[: overflows[0] + 1])
            problem = f", has {len(row)} cells, but the table has {width} columns"
            errors.append(_RowError(_count_row_lines(rows), problem))
        elif end < len(text) and not may_continue:
            errors.append(_RowError(count_lines(text[:end]), ": a quotation mark is not closed where its cell ends"))
        else:
            results.append((table.select(range(width)), end, candidate))
            if is_quoted or not _has_merged_rows(table, text[:end], dialect.separator):
                return results[-1]
    if not results:
        raise errors[0]
    return results[0]


def _has_merged_rows(table: pa.Table, text: str, separator: str) -> bool:
    """Return whether cells hold as many separators per line break as the rows between two stray quotation marks."""
    break_count = count_lines(text[:-1]) + 1 - len(table)
    if table.num_columns == 1 or break_count < (1 if separator == "\t" else 3):  # a few commas can match by chance
        return False
    return text.count(separator) == (len(table) + break_count) * (table.num_columns - 1)


def _convert_to_rows(table: pa.Table) -> list[Row]:
    return [[cell for cell in record.values() if cell is not None] for record in table.to_pylist()]


def _count_row_lines(rows: list[Row]) -> int:
    return sum(1 + count_lines("".join(row)) for row in rows)


def _detect_dialect(head: str, separators: str, options: ReadOptions) -> _Dialect:
    """Return the dialect of a header that names an expected column, or else sniff it: commas in texts mislead."""
    for line in split_lines(head)[: 10 * options.header]:
        for separator in separators:
            cells = line.split(separator)
            if options.expected & {normalize_name(cell.strip(" \"'\r\n")) for cell in cells if len(cell) < 1000}:
                quote = "'" if all(re.fullmatch(r"\s*'.*'\s*", cell) for cell in cells) else '"'
                has_padding = any(cell.startswith(" ") for cell in cells[1:])
                return _Dialect(separator if len(cells) > 1 else _NO_SEPARATOR, quote, has_padding)
    if len(candidates := [separator for separator in separators if _splits_rows(head, separator)]) < 2:
        return _Dialect(candidates[0] if candidates else _NO_SEPARATOR)
    from clevercsv import Sniffer

    sniffed = Sniffer().sniff(head[:50_000].replace("\0", ""), candidates)
    return _Dialect(getattr(sniffed, "delimiter", "") or candidates[-1])


def _splits_rows(head: str, separator: str) -> bool:
    """Return whether `separator` splits the rows below any titles, and is not just the punctuation of sentences."""
    rows = list(filter(count_filled, _convert_to_rows(_Dialect(separator).parse_table(head)[:SEARCHED_ROWS])))
    if not rows or (len(rows[0]) == 1 and all(cell.startswith(" ") for row in rows for cell in row[1:])):
        return False
    body = rows[len(rows) // 2 :]
    return sum(len(row) > 1 for row in body) >= 0.9 * len(body)
