"""Zip archives, which are read like directories."""

import posixpath
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import fs

from featurizers.errors import InputError, get_first_line
from featurizers.storage.location import Location


@dataclass(frozen=True, kw_only=True)
class ArchiveMember(Location):
    """A file in a zip archive. `path` is the archive's, so that its permissions and overwrite protection apply."""

    archive: Any
    member: str

    def __str__(self) -> str:
        return f"{super().__str__()}/{self.member}"

    @property
    def name(self) -> str:
        """Return the base name. A member without a suffix takes that of its archive, as in data.csv.zip."""
        name = posixpath.basename(self.member)
        return name if "." in name else name + posixpath.splitext(super().name[: -len(".zip")])[1]

    def relative_to(self, directory: Location) -> str:
        return str(self)[len(str(directory).rstrip("/")) + 1 :]

    def get_info(self) -> fs.FileInfo:
        return fs.FileInfo(self.member, fs.FileType.File, size=self.archive.info(self.member)["compress_size"])

    def open_input(self) -> pa.NativeFile:
        return pa.PythonFile(self.archive.open(self.member), "r")


def list_members(file: Location) -> list[Location]:
    from fsspec.core import OpenFile
    from fsspec.implementations.arrow import ArrowFSWrapper
    from fsspec.implementations.zip import ZipFileSystem

    try:
        archive = ZipFileSystem(OpenFile(ArrowFSWrapper(file.system), file.path))
    except Exception as error:  # zipfile and each file system have exceptions of their own
        raise InputError(f"Cannot read {file} as zip: {get_first_line(error)}.") from error
    return [ArchiveMember(file.system, file.path, file.scheme, archive=archive, member=x) for x in archive.find("")]
