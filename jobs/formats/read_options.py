"""The options that readers take, and the schema metadata that they set on tables."""

import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import pyarrow as pa

TABLE_ROWS = 2_000
"""The maximum row count of a table that is built from Python values."""
TABLE_BYTES = 3 * 2**20
"""The bytes of a file that are read per table. With fewer, the threads of a scan contend for the GIL."""
RECORD_COLUMN = "\0record"
"""The column that holds each complete JSON record, if `ReadOptions.selected_fields` is set."""

MetadataKey = Literal["untyped", "header", "open", "notices"]
"""untyped: the format does not distinguish the number 1 from the text "1". header: the column names come from a row
that could be data. open: later tables may have more columns, as JSON records can omit fields. notices: messages for
the user, one per line."""


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    sheet: str | None = None
    expected: frozenset[str] = frozenset()
    """Column names, normalized by `normalize_name`, that identify the header row."""
    header: bool = True
    truncating: bool = False
    nested: tuple[str, ...] = ()
    """Dotted names, such as fields.description, to extract from nested columns."""
    selected_fields: frozenset[str] | None = None
    """If set, only these fields of JSON records become columns, and the column `RECORD_COLUMN` is added."""


@lru_cache(2**16, typed=True)
def normalize_name(name: object) -> str:
    """Return `name` with normalized case, spacing and Unicode form, for comparing column names."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").strip("\ufeff").casefold().split())


def set_metadata(table: pa.Table, key: MetadataKey, value: str = "yes") -> pa.Table:
    return table.replace_schema_metadata((table.schema.metadata or {}) | {f"embedpool.{key}".encode(): value.encode()})


def get_metadata(table: pa.Table, key: MetadataKey) -> str:
    """Return the metadata value of `key`, or "" if it is not set."""
    return (table.schema.metadata or {}).get(f"embedpool.{key}".encode(), b"").decode()


def add_notice(table: pa.Table, message: str) -> pa.Table:
    return set_metadata(table, "notices", f"{get_metadata(table, 'notices')}\n{message}".strip())
