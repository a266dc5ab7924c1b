"""The paths of a run directory that only the job needs, and the files of each artifact."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from featurizers.errors import InputError
from featurizers.saved.layout import RunFiles
from featurizers.saved.shards import get_table_path
from featurizers.storage.location import Location
from jobs.engines.ray.session import check_output_persistence

_REPORT_FILES = ("results.json", "results.csv", "report.html", "suspect-labels.csv")
_CHARTS = ("accuracy", "precision", "recall", "f1", "exact_match", "cost", "learning", "automation", "updates")
_ROOT_FILES = ("inputs.json", "run.log", ".run.backup.json", *_REPORT_FILES)
_DIRECTORIES = (
    "added",
    "charts",
    "corpus",
    "explanations",
    "features",
    "fitted",
    "models",
    "predictions",
    "scores",
    "work",
)
_TEMPORARY_FILE_PATTERN = re.compile(r"(.*/)?\..+\.[0-9a-f]{8}\.partial|work/(counts|pieces)/.*")
_MAX_VERIFIED_LOCAL_BYTES = 1_000_000_000
_MAX_VERIFIED_REMOTE_BYTES = 32_000_000

REPORT_ID = "report/"
"""The report's artifact id. It has no record in the manifest, because every command rewrites the report."""


class RunDirectory(RunFiles):
    @classmethod
    def from_output_path(cls, path: str) -> RunDirectory:
        """Raise `InputError` if a run at `path` could overwrite files that embedpool did not write."""
        root = Location.from_path(path)
        check_output_persistence(path)
        if root.get_info().is_file:
            raise InputError(f"{root} is a file. --out names a directory.")
        directory = cls(root)
        if not directory.manifest_file.exists():
            for name in (name for name in _ROOT_FILES + _DIRECTORIES if (root / name).exists()):
                raise InputError(f"{root} holds {name}, which no embedpool run made. Choose another --out.")
        return directory

    @property
    def manifest_backup(self) -> Location:
        """A copy of the manifest, which exists only between commands."""
        return self.root / ".run.backup.json"

    @property
    def corpus_directory(self) -> Location:
        return self.root / "corpus"

    @property
    def inputs_file(self) -> Location:
        """The list of the data files that the run read, by directory or glob."""
        return self.root / "inputs.json"

    @property
    def additions_directory(self) -> Location:
        return self.root / "added"

    @property
    def history_file(self) -> Location:
        """It describes the last finished run, also while an update replaces that."""
        return self.root / "scores/history.parquet"

    @property
    def work_directory(self) -> Location:
        return self.root / "work"

    @property
    def feature_cache(self) -> Location:
        """One directory of shards per method, which exists while its features are rebuilt for changed data."""
        return self.work_directory / "cache"

    def get_uncentred_directory(self, method: str) -> Location:
        """Return the directory of the shards whose common component has not been removed yet."""
        return self.work_directory / f"uncentred/{method}"

    def get_scores_path(self, method: str) -> Location:
        return self.root / f"scores/{method}.npz"

    def get_held_out_path(self, method: str) -> Location:
        """Return the path of the classifier that was scored, which exists if the saved one was refitted."""
        return self.root / f"scores/held-out/{method}.npz"

    def get_predictions_path(self, method: str) -> Location:
        return self.root / f"predictions/{method}.parquet"

    def get_explanation_path(self, name: str) -> Location:
        return self.root / f"explanations/{name}.json"

    def read_scores(self, method: str, name: str) -> np.ndarray:
        with self.get_scores_path(method).open_input() as file:
            return np.load(file)[name]

    def list_artifact_files(self, artifact_id: str, shard_counts: Mapping[str, int]) -> list[Location]:
        """Return every file that the artifact may have. `shard_counts` is by split."""
        stage, _, name = artifact_id.partition("/")
        shards = [f"{split}/{index:05}.parquet" for split, count in shard_counts.items() for index in range(count)]
        match stage:
            case "corpus":
                return [self.corpus_directory / shard for shard in shards]
            case "features":
                final, uncentred = self.get_features_directory(name), self.get_uncentred_directory(name)
                return [file for x in shards for file in (final / x, get_table_path(final / x), uncentred / x)]
            case "classifier":
                model_files = [
                    self.get_metadata_path(name),
                    self.get_classifier_path(name),
                    self.get_held_out_path(name),
                ]
                return [*model_files, self.get_scores_path(name), self.get_predictions_path(name)]
            case "report":
                charts = [f"charts/{chart}.{suffix}" for chart in _CHARTS for suffix in ("png", "svg")]
                return [self.root / file for file in (*_REPORT_FILES, *charts)]
            case "vocabulary":
                return [self.get_vocabulary_path(name)]
            case "hashes":
                return [self.training_hashes_file]
            case "learned":
                return [self.get_weights_path(name)]
            case "component":
                return [self.get_component_path(name)]
        return [self.get_explanation_path(name)]

    def is_too_large_to_verify(self, artifact_id: str, byte_count: int) -> bool:
        """Return whether the artifact is a set of shards that would take the driver over about 1 s to read."""
        max_bytes = _MAX_VERIFIED_LOCAL_BYTES if self.root.is_local else _MAX_VERIFIED_REMOTE_BYTES
        return artifact_id.startswith(("corpus/", "features/")) and byte_count > max_bytes

    def list_file_sizes(self) -> dict[str, int]:
        """Return the byte count, by path, of every file that a run could have written."""
        listings = [(self.root, False), *((self.root / name, True) for name in _DIRECTORIES)]
        return {
            (x / name).path: size for x, recursive in listings for name, size in x.get_file_sizes(recursive).items()
        }

    def clean_files(self) -> None:
        """Remove the temporary files of a killed run, and apply the root's umask to the run's other files."""
        for name in (path[len(self.root.path) + 1 :] for path in self.list_file_sizes()):
            if _TEMPORARY_FILE_PATTERN.fullmatch(name):
                (self.root / name).remove_file()
            elif self.root.umask and ("/" in name or name in (*_ROOT_FILES, self.manifest_file.name)):
                (self.root / name).apply_umask()


class HeldOutFiles(RunDirectory):
    """A view of a run whose classifiers are those that were scored, and have seen no test row."""

    def get_classifier_path(self, method: str) -> Location:
        return file if (file := self.get_held_out_path(method)).exists() else super().get_classifier_path(method)
