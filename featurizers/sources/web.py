"""A model on an HTTP server, as files or as a tar archive."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from featurizers.sources.source import ByteCallback, Remote, observe_stream, save_stream
from featurizers.storage import cache

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Web(Remote):
    urls: tuple[str, ...] = ()
    is_archive: bool = False
    """Whether each URL is a tar file to unpack, and not a file to keep."""

    def find_local_path(self) -> Path | None:
        return cache.find_cached_directory("downloads", self.urls[0])

    def _request_size(self) -> int:
        from urllib.request import urlopen

        size = 0
        for url in self.urls:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:  # not HEAD: signed redirects refuse it
                size += response.length or 0
        return size

    def _download_files(self, on_bytes: ByteCallback) -> Path:
        return cache.get_cached_directory("downloads", self.urls[0], partial(self._download_urls, on_bytes))

    def _download_urls(self, on_bytes: ByteCallback, directory: Path) -> None:
        import tarfile
        from urllib.request import urlopen

        for url in self.urls:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                if response.peek().lstrip().lower().startswith((b"<!doctype", b"<html")):
                    raise ValueError("the server sent a web page, such as a proxy's login form")
                stream = observe_stream(response, on_bytes)
                if self.is_archive:
                    with tarfile.open(fileobj=stream, mode="r|*") as archive:
                        archive.extractall(directory, filter="data")
                    stream.read()
                else:
                    save_stream(stream, directory / url.rpartition("/")[2])
                if response.length:
                    raise ConnectionError(f"the connection closed {response.length:,} bytes early")
