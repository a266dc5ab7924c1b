"""A model in a repo of the Hugging Face hub."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featurizers.sources.source import ByteCallback, Remote
from featurizers.storage import cache


@dataclass(frozen=True)
class HuggingFace(Remote):
    """A repo on the hub. Its client keeps it in its own cache, and retries and resumes downloads."""

    revision: str = ""
    """Empty for the snapshot that is cached, or else the newest."""
    file: str = ""
    """The model, if it is one file of the repo and not a directory."""
    patterns: dict[str, list[str]] = field(default_factory=dict)
    """For a directory: the client's `allow_patterns` and `ignore_patterns`."""
    is_pinned: Callable[[Path], bool] = field(default=lambda snapshot: False, compare=False)
    """Tests whether a snapshot has the digest that a run recorded. If so, it needs no further files."""

    @staticmethod
    def is_repo(name: str) -> bool:
        return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))

    def find_local_path(self) -> Path | None:
        # The listing saves the quarter of a second that importing the client takes.
        if directory := cache.find_listed_directory(self._listing_path):
            return directory / self.file
        from huggingface_hub.errors import EntryNotFoundError

        try:
            return self._get_snapshot(local_files_only=True)
        except (EntryNotFoundError, OSError):
            return None

    def get_download_directory(self) -> Path:
        from huggingface_hub import constants

        return Path(constants.HF_HUB_CACHE).expanduser()

    def get_revision(self, path: Path | None) -> str:
        assert path
        return (path.parent if self.file else path).name

    @property
    def _listing_path(self) -> Path:
        key = repr((self.get_download_directory(), self.name, self.revision, self._download_options))
        return cache.get_entry_path("complete-snapshots", key)

    @property
    def _download_options(self) -> dict[str, Any]:
        return {"revision": self.revision or None, **(self.patterns or {"allow_patterns": [self.file]})}

    def _request_size(self) -> int:
        from huggingface_hub import snapshot_download

        if not (files := snapshot_download(self.name, dry_run=True, **self._download_options)):
            raise FileNotFoundError("the repo holds no such model")
        return sum(file.file_size or 0 for file in files if file.will_download)

    def _download_files(self, on_bytes: ByteCallback) -> Path:
        return self._get_snapshot(tqdm_class=_create_progress_class(on_bytes))

    def _get_snapshot(self, **options: Any) -> Path:
        from huggingface_hub import get_cached_repo_tree, snapshot_download
        from huggingface_hub.errors import CachedRepoTreeNotFoundError, IncompleteSnapshotError

        try:
            directory = Path(snapshot_download(self.name, **self._download_options, **options)).absolute()
            if not self.file:  # without a cached tree, the client returns a partial snapshot as if it were complete
                get_cached_repo_tree(self.name, revision=directory.name)
        except IncompleteSnapshotError as error:
            if self.is_pinned(directory := Path(error.snapshot_path)):
                return directory
            raise
        except CachedRepoTreeNotFoundError:
            if self.is_pinned(directory):
                return directory
            message = f"the hub is unavailable, and the cached copy {directory} may be incomplete"
            raise ConnectionError(message) from None
        if not any(file.exists() for file in directory.rglob(self.file or "*.safetensors")):
            raise FileNotFoundError(f"the repo holds no {self.file or 'safetensors weights'}")
        cache.write_listing(self._listing_path, directory)
        return directory / self.file


def _create_progress_class(on_bytes: ByteCallback) -> type:
    """The hub's client reports progress only to tqdm bars, of which several count the same bytes."""
    from tqdm import tqdm

    reported_bytes = 0.0

    class Bar(tqdm):
        def update(self, n: float | None = 1) -> None:
            nonlocal reported_bytes
            super().update(n)
            if getattr(self, "unit", "") == "B" and self.n > reported_bytes:
                on_bytes(self.n - reported_bytes)
                reported_bytes = self.n

    return Bar
