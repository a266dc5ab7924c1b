"""The interface of a model's source, and the retries and errors that all remote sources share."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from featurizers.errors import InputError, get_first_line
from featurizers.storage import cache

_COPY_BUFFER_BYTES = 16 * 2**20
_ATTEMPTS = 3
_RETRIED_STATUS_CODES = (429, 500, 502, 503, 504)
_MAX_RETRY_DELAY_SECONDS = 60

ByteCallback = Callable[[float], None]
"""Called with the number of bytes received since the last call."""


class DownloadError(InputError):
    """A model cannot be downloaded. `reason` is the message without the advice."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Source:
    """The source of a model without files, such as a trained or random one. The subclasses have files."""

    name: str
    advice: str = ""
    """The last sentence of an error message: the values that the option accepts."""

    @staticmethod
    def is_object_store_uri(name: str) -> bool:
        return "://" in name and not name.lower().startswith(("http://", "https://"))

    def find_local_path(self) -> Path | None:
        """Return the model's local path, or None if it is not on this machine. Downloads nothing."""
        return None

    @property
    def needs_download(self) -> bool:
        return False

    def get_download_size(self) -> int:
        """Return the download's byte count, or 0 if the server reports none."""
        return 0

    def get_download_directory(self) -> Path:
        return cache.get_cache_root()

    def fetch_files(self, on_bytes: ByteCallback = lambda size: None) -> Path | None:
        return self.find_local_path()

    def get_revision(self, path: Path | None) -> str:
        return ""


class Local(Source):
    def find_local_path(self) -> Path:
        return Path(self.name)


class Remote(Source):
    @property
    def needs_download(self) -> bool:
        return self.find_local_path() is None

    def get_download_size(self) -> int:
        with self._report_download_errors():
            return _call_with_retries(self._request_size)

    def fetch_files(self, on_bytes: ByteCallback = lambda size: None) -> Path:
        with self._report_download_errors():
            return self.find_local_path() or _call_with_retries(partial(self._download_files, on_bytes))

    def _request_size(self) -> int:
        raise NotImplementedError

    def _download_files(self, on_bytes: ByteCallback) -> Path:
        raise NotImplementedError

    @contextmanager
    def _report_download_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # HTTP clients, tarfile and the disk share no narrower base
            original = _get_original_error(error)
            cause = getattr(original, "server_message", "") or get_first_line(original)
            reason = f"needs {self.name}, which cannot be downloaded ({cause})"
            raise DownloadError(f"Cannot download {self.name}: {cause.rstrip('.')}. {self.advice}", reason) from error


def _call_with_retries[Result](request: Callable[[], Result]) -> Result:
    """Repeat `request` after an interrupted transfer or a temporary HTTP error, for `_ATTEMPTS` attempts in total."""
    from http.client import HTTPException
    from tarfile import ReadError

    for attempt in range(1, _ATTEMPTS):
        try:
            return request()
        except (ConnectionError, TimeoutError, EOFError, HTTPException, ReadError):
            time.sleep(attempt / 4)
        except Exception as error:
            original = _get_original_error(error)
            response: Any = getattr(original, "response", original)  # urllib's error is also its response
            if getattr(response, "status_code", getattr(response, "code", None)) not in _RETRIED_STATUS_CODES:
                raise
            delay = response.headers.get("Retry-After", "")
            time.sleep(min(int(delay), _MAX_RETRY_DELAY_SECONDS) if delay.isdecimal() else 2**attempt)
    return request()


def _get_original_error(error: BaseException) -> BaseException:
    """Return the hub's HTTP error, which has the server's message, or else the error that its client wrapped."""
    return error if hasattr(error, "server_message") else error.__cause__ or error


def observe_stream(stream: Any, on_bytes: ByteCallback) -> Any:
    from tqdm.utils import CallbackIOWrapper

    return CallbackIOWrapper(on_bytes, stream)


def save_stream(stream: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file, _COPY_BUFFER_BYTES)
