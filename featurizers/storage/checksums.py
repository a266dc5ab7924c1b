"""Detect a stored file whose content has changed since it was written."""

from collections.abc import Buffer, Iterator
from contextlib import contextmanager

import pyarrow as pa
import xxhash

from featurizers.errors import InputError, get_first_line
from featurizers.storage.location import Location


class DamagedFileError(InputError):
    def __init__(self, file: Location, reason: str = "its checksum does not match") -> None:
        super().__init__(file, reason)  # Ray pickles an error as its class and these arguments
        self.file, self.reason = file, reason

    def __str__(self) -> str:
        # A rerun does not read large sets of shards, so it notices only that one is missing.
        is_shard = self.file.parent.parent.parent.name in ("features", "uncentred")
        advice = "Delete it, and run" if is_shard else "Run"
        return f"{self.file} is damaged: {self.reason}. {advice} the command that wrote it again."


def compute_checksum(*parts: Buffer) -> str:
    """Return the 32 hexadecimal digits of the hash of the concatenated `parts`."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        hasher.update(part)
    return hasher.hexdigest()


def read_verified(file: Location, expected_checksum: str | None) -> pa.Buffer:
    """Return the content of `file`. `expected_checksum` is None for a file of a release that stored no checksums."""
    content = file.read_buffer()
    if expected_checksum is not None and compute_checksum(content) != expected_checksum:
        raise DamagedFileError(file)
    return content


@contextmanager
def report_parse_errors(file: Location) -> Iterator[None]:
    """Name `file` as damaged if the block, which parses its content and does no I/O, raises an error."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise DamagedFileError(file, get_first_line(error)) from error
