"""Write, replace and delete the artifacts of a run directory, and keep its manifest consistent with them."""

import threading
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from featurizers.models.model import Model
from featurizers.saved.layout import RunFiles, read_versioned
from featurizers.storage.checksums import DamagedFileError, compute_checksum
from featurizers.storage.location import Location
from jobs import terminal
from jobs.store.artifacts import Artifact, Settings
from jobs.store.directory import REPORT_ID, RunDirectory
from jobs.store.manifest import Manifest, Record, write_manifest


@dataclass
class Store:
    directory: RunDirectory
    manifest: Manifest
    fitted_files: RunFiles
    """The location of the fitted state: `directory`, or the run that --reuse names."""
    _finished_artifacts: set[Artifact]
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def settings(self) -> Settings:
        return self.manifest.settings

    def has_artifact(self, artifact: Artifact) -> bool:
        return artifact in self._finished_artifacts

    def get_fitting_seconds(self, artifact: Artifact) -> float:
        return self.manifest.get_record(artifact.id).seconds

    def list_files(self, artifact_id: str) -> list[Location]:
        return self.directory.list_artifact_files(artifact_id, self.manifest.shard_counts)

    def begin_artifacts(self, *artifacts: Artifact) -> None:
        """An artifact that was finished under the same key keeps its record, so that a later run can repair it."""
        with self._lock:
            for artifact in artifacts:
                if self.manifest.get_record(artifact.id).key != artifact.key or not artifact.key:
                    self.manifest.stored[artifact.id] = Record(artifact.key)
                for file in self.list_files(artifact.id):
                    self.manifest.checksums.pop(file.relative_to(self.directory.root), None)
            write_manifest(self.directory, self.manifest)

    def finish_artifact(self, artifact: Artifact, seconds: float = 0) -> None:
        files = self.list_files(artifact.id)
        # One listing per directory, because an object store would take one request per file.
        sizes = {path: parent.get_file_sizes() for path, parent in {x.parent.path: x.parent for x in files}.items()}
        size = sum(sizes[file.parent.path].get(file.name, 0) for file in files)
        needs_checksums = artifact.stage != "features" and not self.directory.is_too_large_to_verify(artifact.id, size)
        checksums = self._compute_checksums(x for x in files if needs_checksums and x.name in sizes[x.parent.path])
        with self._lock:
            self.manifest.checksums |= checksums
            self.manifest.stored[artifact.id] = Record(artifact.key, size, seconds)
            self._finished_artifacts.add(artifact)
            write_manifest(self.directory, self.manifest)

    def record_model(self, model: Model) -> None:
        with self._lock:
            self.manifest.models[model.name] = model
            write_manifest(self.directory, self.manifest)

    def delete_stages(self, stages: Collection[str]) -> None:
        """Delete all artifacts of `stages`, and all temporary files. The feature cache is part of "features"."""
        if "features" in stages:
            self.directory.feature_cache.remove_directory()
        for artifact_id in [name for name in self.manifest.stored if name.partition("/")[0] in stages]:
            self.delete_files(self.list_files(artifact_id))
            del self.manifest.stored[artifact_id]
        self.directory.clean_files()
        self._finished_artifacts = {kept for kept in self._finished_artifacts if kept.id in self.manifest.stored}
        write_manifest(self.directory, self.manifest)

    def delete_text_artifacts(self) -> None:
        """Delete what --no-texts excludes. Features are included, because words can be recovered from them."""
        self.delete_stages(["corpus", "features", "words"])

    def delete_files(self, files: Iterable[Location]) -> None:
        """Outputs that a user may have edited are renamed instead. The caller writes the manifest."""
        report_paths = {file.path for file in self.list_files(REPORT_ID)}
        for file in files:
            checksum = self.manifest.checksums.pop(name := file.relative_to(self.directory.root), None)
            if file.path in report_paths or (checksum and name.startswith("predictions/")):
                _rename_if_edited(file, [checksum])
            file.remove_file()

    def move_to_feature_cache(self, artifact_id: str, key: str, files: Iterable[Location]) -> None:
        """The destinations depend only on the outdated `key`, so that a rerun completes an interrupted move."""
        directory = self.directory.feature_cache / artifact_id.removeprefix("features/") / key
        for file in files:
            (destination := directory / file.relative_to(self.directory.root)).parent.create_directory()
            file.system.move(file.path, destination.path)

    def write_report_files(self, contents: Mapping[str, bytes]) -> None:
        """`contents` are by path relative to the run directory. A file that was edited is renamed first."""
        with self._lock:
            try:
                for name, content in contents.items():
                    file, checksum = self.directory.root / name, compute_checksum(content)
                    _rename_if_edited(file, [self.manifest.checksums.get(name), checksum])
                    file.write_bytes(content)
                    self.manifest.checksums[name] = checksum
            finally:
                write_manifest(self.directory, self.manifest)

    def adopt_report_files(self) -> None:
        """For a run without checksums: assume that its report is unedited, except for the CSV files."""
        files = self.list_files(REPORT_ID)
        self.manifest.checksums |= self._compute_checksums(x for x in files if x.exists() and x.name[-4:] != ".csv")

    def create_snapshot(self, previous: Manifest, changing_files: Iterable[Location]) -> None:
        """Copy the `previous` classifiers if they need any of `changing_files`, unless a snapshot exists.

        A snapshot is valid exactly while its manifest exists. Writing or deleting one file is atomic on every file
        system, whereas renaming a directory is not.
        """
        directory, sizes = self.directory, self.directory.list_file_sizes()
        stored = (x for name in previous.stored for x in directory.list_artifact_files(name, previous.shard_counts))
        files = {x.path: x for x in stored if x.parent.relative_to(directory.root) in ("models", "fitted")}
        files = {path: file for path, file in files.items() if path in sizes}
        is_needed = any(file.path in files for file in changing_files) and _list_classifiers(directory)
        if is_needed and not directory.snapshot_files.manifest_file.exists():
            snapshot = RunDirectory(directory.snapshot_files.root.inherit_permissions(files.values()))
            for file in (*files.values(), directory.results_file):
                (snapshot.root / file.relative_to(directory.root)).write_bytes(file.read_buffer())
            write_manifest(snapshot, previous)

    def commit_run(self, failures: Collection[str]) -> None:
        """Record the end of the command. The snapshot stays if any of its classifiers has failed, or all new ones."""
        if not failures:
            self.directory.feature_cache.remove_directory()
        self.manifest.status = "failed" if failures else "succeeded"
        write_manifest(self.directory, self.manifest)
        self.directory.manifest_backup.write_bytes(self.directory.manifest_file.read_buffer())
        snapshot = self.directory.snapshot_files
        previous_methods = _list_classifiers(snapshot) if failures else set()
        if previous_methods and (previous_methods & set(failures) or not _list_classifiers(self.directory)):
            terminal.print_notice("predict, load and export use the previous classifiers until this command succeeds.")
        elif snapshot.root.exists():
            snapshot.manifest_file.remove_file()
            snapshot.root.remove_directory()

    def _compute_checksums(self, files: Iterable[Location]) -> dict[str, str]:
        return {file.relative_to(self.directory.root): compute_checksum(file.read_buffer()) for file in files}


def _list_classifiers(files: RunFiles) -> set[str]:
    """Return the methods that `load` offers."""
    with suppress(FileNotFoundError, DamagedFileError):
        return set(read_versioned(files.results_file)["methods"])
    return set()


def _rename_if_edited(file: Location, expected_checksums: Collection[str | None]) -> None:
    if file.exists() and (checksum := compute_checksum(file.read_buffer())) not in expected_checksums:
        stem, _, suffix = file.name.rpartition(".")
        renamed = file.parent / f"{stem}.edited-{checksum[:8]}.{suffix}"
        file.system.move(file.path, renamed.path)
        terminal.print_notice(f"{file} may have been edited, so it is kept as {renamed.name}.")
