"""A model at a pyarrow URI, and the choice between that and a local path."""

import os
from functools import cached_property
from pathlib import Path

from pyarrow.fs import FileInfo

from featurizers.errors import InputError
from featurizers.sources.source import ByteCallback, Local, Remote, Source, observe_stream, save_stream
from featurizers.storage import cache
from featurizers.storage.location import Location, remove_password


class ObjectStore(Remote):
    """A file or directory at a pyarrow URI. It is copied again when a size or time stamp there has changed."""

    def find_local_path(self) -> Path | None:
        directory = cache.find_cached_directory("downloads", self._cache_key)
        return directory and directory / Location.from_path(self.name).name

    @cached_property
    def _remote_files(self) -> list[tuple[Location, FileInfo]]:
        with self._report_download_errors():
            location = Location.from_path(self.name)
            if not (files := [location] if location.get_info().is_file else location.list_files(recursive=True)):
                raise FileNotFoundError("nothing is there")
            return [(file, file.get_info()) for file in files]

    @property
    def _cache_key(self) -> str:
        return repr([(str(file), info.size, info.mtime_ns) for file, info in self._remote_files])

    def _request_size(self) -> int:
        return sum(info.size for _, info in self._remote_files)

    def _download_files(self, on_bytes: ByteCallback) -> Path:
        location = Location.from_path(self.name)

        def copy_files(directory: Path) -> None:
            for file, _ in self._remote_files:
                path = (directory / file.relative_to(location.parent)).resolve()
                if path.is_relative_to(directory.resolve()):
                    with file.open_input() as stream:
                        save_stream(observe_stream(stream, on_bytes), path)

        return cache.get_cached_directory("downloads", self._cache_key, copy_files) / location.name


def locate_path(name: str, advice: str, fallback: Source | None = None) -> Source:
    """Return the source at the path or URI `name`, or `fallback` if that path does not exist."""
    if Source.is_object_store_uri(name):
        if remove_password(name) != name:
            raise InputError(f"A run records its model's URI, so keep the password out of {remove_password(name)}.")
        return ObjectStore(name, advice)
    if name and (path := Path(name).expanduser()).exists():
        return Local(os.path.abspath(path), advice)
    if fallback:
        return fallback
    raise InputError(f"The model {name} does not exist. {advice}")
