"""A path on any pyarrow file system, whose files appear atomically."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from featurizers.errors import InputError, get_first_line

_S3_ATTEMPTS = 10
_URI = re.compile(r"([^/]*://[^/?]*)(.*?)(\?\w+=[^/]*(?:://[^/]*)?)?", re.DOTALL)
"""A host, a path, and pyarrow's options. Any other ? or # belongs to the path."""


class _RetryingS3FileSystem(fs.S3FileSystem):
    """Backs off and retries when throttled. pyarrow's own gives up after three attempts once it has been pickled."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(**options, retry_strategy=fs.AwsDefaultS3RetryStrategy(_S3_ATTEMPTS))
        self.options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return _RetryingS3FileSystem, (self.options,)


@dataclass(frozen=True)
class Location:
    system: fs.FileSystem
    path: str
    scheme: str = ""
    umask: int = 0
    """Permissions that the local files and directories written here or below must not have."""

    @classmethod
    def from_path(cls, path_or_uri: str | os.PathLike[str]) -> Location:
        scheme, is_uri, _ = str(path_or_uri).partition("://")
        if not is_uri:
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(path_or_uri)))
        try:
            host, path, options = _URI.fullmatch(str(path_or_uri)).groups("")  # type: ignore[union-attr]
            system, path = fs.FileSystem.from_uri(host + quote(unquote(path)) + options)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot open {scheme}://...: {get_first_line(error)}") from error
        if isinstance(system, fs.S3FileSystem):
            system = _RetryingS3FileSystem(system.__reduce__()[1][0])
        return cls(system, path.rstrip("/"), "" if scheme == "file" else f"{scheme}://")

    def __str__(self) -> str:
        return self.scheme + self.path

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return replace(self, path=posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def is_object_store(self) -> bool:
        return self.system.type_name in ("s3", "gcs", "abfs")

    def inherit_permissions(self, files: Iterable[Location]) -> Location:
        """Return this location with a `umask` that excludes the users who cannot read all of `files`."""
        umask = self.umask
        for file in filter(lambda file: file.is_local, files):
            umask |= _compute_umask(Path(file.path).resolve())
        return replace(self, umask=umask)

    def relative_to(self, directory: Location) -> str:
        return self.path[len(directory.path.rstrip("/")) + 1 :]

    def get_info(self) -> fs.FileInfo:
        return self.system.get_file_info(self.path)

    def exists(self) -> bool:
        return self.get_info().type != fs.FileType.NotFound

    def is_directory(self) -> bool:
        return self.get_info().type == fs.FileType.Directory

    def list_files(self, recursive: bool = False) -> list[Location]:
        """Return the files in this directory, sorted by name. A missing directory has none."""
        return [self / name for name in sorted(self.get_file_sizes(recursive))]

    def get_file_sizes(self, recursive: bool = False) -> dict[str, int]:
        """Return the size of each file in this directory, by relative path."""
        infos = self.system.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        return {info.path[len(self.path.rstrip("/")) + 1 :]: info.size for info in infos if info.is_file}

    def open_input(self) -> pa.NativeFile:
        return self.system.open_input_file(self.path)

    def read_buffer(self) -> pa.Buffer:
        """Return the file's bytes; a local file is mapped, not copied."""
        with pa.memory_map(self.path) if self.is_local else self.open_input() as file:
            return file.read_buffer()

    def read_json(self) -> Any:
        return json.loads(self.read_buffer().to_pybytes())

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        with self.open_input() as file:
            return pq.ParquetFile(file).read(columns)

    def read_parquet_schema(self) -> pa.Schema | None:
        """Return the schema, or None if the file is missing or truncated."""
        try:
            with self.open_input() as file:
                return pq.read_schema(file)
        except (FileNotFoundError, pa.ArrowInvalid):
            return None

    def write_bytes(self, data: bytes | pa.Buffer | memoryview) -> None:
        if self.is_object_store:  # it shows an upload only once it is complete
            self._write_stream(data)
            return
        with self.write_atomically() as draft:
            draft._write_stream(data)

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n")

    def write_table(self, table: pa.Table, **options: Any) -> None:
        pq.write_table(table, sink := pa.BufferOutputStream(), **options)
        self.write_bytes(sink.getvalue())

    @contextlib.contextmanager
    def write_atomically(self) -> Iterator[Location]:
        """Yield a hidden sibling that replaces this file, and keeps its permissions, unless the block fails."""
        self.parent.create_directory()
        draft = self.get_temporary_sibling("partial")
        try:
            previous = os.stat(self.path) if self.is_local and os.path.isfile(self.path) else None
            if self.is_local:
                Path(draft.path).touch(0o600 if previous else 0o666 & ~self.umask)
            yield draft
            if previous:
                draft._copy_permissions(previous)
            self.system.move(draft.path, self.path)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(f"The disk is full at {self}. Make room, and run the same command again.") from error
            raise
        finally:
            draft.remove_file()

    @contextlib.contextmanager
    def write_directory_atomically(self, last_name: str) -> Iterator[Location]:
        """Yield a temporary subdirectory whose entries move up, `last_name` last, unless the block fails.

        This local directory itself is never replaced, as it may be a working directory or a mount point.
        """
        is_new = not self.exists()
        self.create_directory()
        try:
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.path) as draft:
                yield replace(self, path=draft)
                for name in sorted(os.listdir(draft), key=lambda name: name == last_name):
                    os.rename(os.path.join(draft, name), (self / name).path)
        except BaseException:
            if is_new:
                with contextlib.suppress(OSError):
                    os.rmdir(self.path)
            raise

    def get_temporary_sibling(self, suffix: Literal["partial", "work"]) -> Location:
        """Return a unique hidden path beside this file, for a draft or for a working directory."""
        return self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}.{suffix}"

    def remove_temporary_siblings(self) -> None:
        """Remove the paths from `get_temporary_sibling` that a killed process left."""
        pattern = re.compile(rf"\.{re.escape(self.name)}\.[0-9a-f]{{8}}\.(partial|work)")
        with contextlib.suppress(OSError):  # the directory may be writable but not listable, or shared
            for info in self.system.get_file_info(fs.FileSelector(self.parent.path, allow_not_found=True)):
                sibling = self.parent / info.base_name
                if pattern.fullmatch(sibling.name) and not (self.is_local and os.path.islink(sibling.path)):
                    (sibling.remove_file if info.is_file else sibling.remove_directory)()

    def resolve_links(self) -> Location:
        """Return the target of a local symbolic link. Writing to the link itself would replace the link."""
        return replace(self, path=os.path.realpath(self.path)) if self.is_local else self

    def remove_file(self) -> None:
        if self.get_info().is_file:
            self.system.delete_file(self.path)

    def create_directory(self) -> None:
        """Create the directory, except on an object store, where that needs permissions on the whole bucket."""
        if self.is_local:
            if not self.parent.is_directory():
                self.parent.create_directory()
            Path(self.path).mkdir(0o777 & ~self.umask, exist_ok=True)
        elif not self.is_object_store:
            self.system.create_dir(self.path)

    def remove_directory(self) -> None:
        for file in self.list_files(recursive=True):
            file.remove_file()
        with contextlib.suppress(OSError):  # on an object store, it may have gone with its last file
            self.system.delete_dir(self.path)

    def apply_umask(self) -> None:
        """Remove the permissions in `umask` from an existing file or directory."""
        if self.is_local and self.exists() and (mode := os.stat(self.path).st_mode) & self.umask:
            os.chmod(self.path, mode & ~self.umask)

    def _copy_permissions(self, previous: os.stat_result) -> None:
        """Apply the group and the mode of `previous`, less `umask`. Another group gets no permissions."""
        with contextlib.suppress(OSError):
            os.chown(self.path, -1, previous.st_gid)
        allowed = 0o777 if os.stat(self.path).st_gid == previous.st_gid else 0o707
        with contextlib.suppress(OSError):  # some mounted file systems have no modes
            os.chmod(self.path, previous.st_mode & allowed & ~self.umask)

    def _write_stream(self, data: bytes | pa.Buffer | memoryview) -> None:
        with self.system.open_output_stream(self.path, compression=None) as stream:
            stream.write(data)


def _compute_umask(file: Path) -> int:
    """Return the permission bits of the users who cannot read `file` or enter a directory above it."""
    checks = [(file.stat(), 0o4), *((directory.stat(), 0o1) for directory in file.parents)]
    if all(status.st_mode & right for status, right in checks):
        return 0
    # What we write belongs to our own group, whose members may be others than the file's.
    rights = ((status, right << 3 if status.st_gid == os.getegid() else right) for status, right in checks)
    return 0o007 if all(status.st_mode & right for status, right in rights) else 0o077


def remove_password(text: str) -> str:
    """Return `text` without the credentials in its URIs, which must not appear in a report."""
    return re.sub(r"://[^/@\s]*:[^@\s]*@", "://", text)
