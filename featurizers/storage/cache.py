"""The machine's cache of downloads, converted models and metadata of model files."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs
import xxhash

from featurizers.storage.location import Location

CACHE_VARIABLE = "EMBEDPOOL_CACHE"


def get_cache_root() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("embedpool"))


def get_entry_path(namespace: str, key: str) -> Path:
    return get_cache_root() / namespace / xxhash.xxh3_128_hexdigest(key.encode())


def write_listing(listing: Path, directory: Path) -> None:
    """Record the name and size of each file in the complete `directory`."""
    sizes = {str(file.relative_to(directory)): file.stat().st_size for file in directory.rglob("*") if file.is_file()}
    _try_write_text(listing, json.dumps([str(directory), sizes]))


def find_listed_directory(listing: Path) -> Path | None:
    """Return the directory of `listing` if all its files still exist. Cache cleaners leave empty directories."""
    with contextlib.suppress(OSError, ValueError):
        directory, sizes = json.loads(listing.read_text())
        if all(Path(directory, name).stat().st_size == size for name, size in sizes.items()):
            return Path(directory)
    return None


def find_cached_directory(namespace: str, key: str) -> Path | None:
    """Return the directory of `get_cached_directory` if it is complete, else None."""
    return find_listed_directory(get_entry_path(namespace, key).with_suffix(".json"))


def get_cached_directory(namespace: str, key: str, populate: Callable[[Path], object]) -> Path:
    """Return the directory that `populate` fills, atomically and once per machine for all processes."""
    if complete := find_cached_directory(namespace, key):
        return complete
    from filelock import FileLock

    directory = get_entry_path(namespace, key).absolute()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not find_cached_directory(namespace, key):
            # The listing marks the directory as complete, so it is removed first and written last.
            (listing := directory.with_suffix(".json")).unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            try:
                populate(directory)
            except BaseException:
                shutil.rmtree(directory, ignore_errors=True)
                raise
            write_listing(listing, directory)
    return directory


def get_cached_value(namespace: str, key: str, compute: Callable[[], str]) -> str:
    with contextlib.suppress(OSError):
        if cached := get_entry_path(namespace, key).read_text():
            return cached
    _try_write_text(get_entry_path(namespace, key), value := compute())
    return value


def _try_write_text(file: Path, text: str) -> None:
    with contextlib.suppress(OSError):  # a read-only home only costs time
        Location.from_path(file).write_bytes(text.encode())


def compute_digest(files: Iterable[Path]) -> str:
    """Return a hash of the files' content. Each file is read only when its size or a time stamp has changed."""
    return xxhash.xxh3_128_hexdigest(" ".join(map(_compute_file_digest, files)).encode())


def _compute_file_digest(path: Path) -> str:
    status = path.stat()
    key = f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with path.open("rb") as file:
        return get_cached_value("digests", key, lambda: hashlib.file_digest(file, xxhash.xxh3_128).hexdigest())
