"""Private temporary directories. Those of a killed process are removed by the next process that creates one."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _SUFFIX = "embedpool-", ".scratch"


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a directory with mode 700, which this process locks until it is removed."""
    for existing in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError), _lock_directory(existing):  # fails if it is in use, or belongs to another user
            shutil.rmtree(existing)
    created = Path(tempfile.mkdtemp(prefix=_PREFIX))
    with _lock_directory(created):
        directory = created.rename(created.with_suffix(_SUFFIX))  # after locking, so that no other process removes it
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock, which the kernel releases when the process ends. Raise `OSError` if it is held."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
