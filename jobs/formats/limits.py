"""Size limits that keep a small input file from taking gigabytes of memory or hours of work."""

from collections.abc import Iterable, Iterator

from featurizers.errors import InputError
from featurizers.storage.location import Location

MAX_ROW_BYTES = 64 * 2**20
ROW_TOO_LONG = f"holds more than {MAX_ROW_BYTES // 2**20} MB, which is the limit for one row. Shorten or divide it."

_MAX_WHOLE_BYTES = 10**9
_MIN_LIMITED_BYTES = 64 * 2**20
_MIN_LIMITED_ROWS = 2_000_000
_LONG_ROW_BYTES = 100_000


def check_expansion(file: Location, byte_count: int, row_count: int = 0) -> None:
    """Check the `byte_count` of the `row_count` rows streamed so far or, without rows, of a file that is read whole."""
    allowed_bytes = max(_MIN_LIMITED_BYTES, min(row_count * _LONG_ROW_BYTES, _MAX_WHOLE_BYTES))
    if byte_count > allowed_bytes and byte_count > 100 * file.get_info().size:  # natural text compresses about 10:1
        advice = "Pass --truncate to keep the start of each text, or save" if row_count else "Save"
        raise InputError(f"{file} decompresses to over 100 times its size. {advice} it as uncompressed CSV.")
    if byte_count > _MAX_WHOLE_BYTES and not row_count:
        raise InputError(f"{file} is over 1 GB, and its format must be read whole. Save it as CSV or Parquet.")


def check_chunks[Chunk: (str, bytes)](chunks: Iterable[Chunk], file: Location) -> Iterator[Chunk]:
    """Yield the `chunks` of a file that is read whole, and raise InputError once they exceed a size limit."""
    size = 0
    for chunk in chunks:
        check_expansion(file, size := size + len(chunk))
        yield chunk


def check_row_count(file: Location, row_count: int) -> None:
    """Refuse a small file with millions of rows, because each row takes memory for its hashes."""
    if row_count > _MIN_LIMITED_ROWS and 4 * row_count > file.get_info().size:
        raise InputError(
            f"{file} has over {_MIN_LIMITED_ROWS:,} rows and less than 4 bytes per row, which is the limit. "
            "Remove repeated rows, or save it as uncompressed CSV."
        )
