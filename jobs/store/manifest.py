"""run.json: the settings of a run, and a record of each artifact in its directory."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from featurizers.errors import InputError
from featurizers.models.model import Method, Model
from featurizers.models.registry import STACK, parse_model
from featurizers.saved.layout import Status, get_status, read_versioned, serialize_versioned
from featurizers.saved.shards import read_shard_metadata
from featurizers.storage.checksums import DamagedFileError
from jobs.store.artifacts import MISTAKES, Artifact, Settings
from jobs.store.directory import RunDirectory

# The stored keys, and the fields that hold their values. Renaming a field raises an error here.
_SETTINGS_FIELDS = {
    "texts": "texts_key",
    "recipe": "recipe",
    "reused": "reused_key",
    "labels": "labels_key",
    "judging": "metric_key",
    "folds": "folds_key",
    "private": "no_texts",
    "learning_curves": "learning_curves",
    "language": "language",
    "frozen": "frozen_key",
    "no_refit": "no_refit",
    "refits": "refits",
}
_RECORD_FIELDS = {"key": "key", "bytes": "bytes", "seconds": "seconds"}
COLUMN_KEYS = ("text", "label", "id", "group", "truncate", "vectors", "dimensions", "ruled_out", "date", "other_labels")


@dataclass(frozen=True)
class Record:
    """Written before an artifact is built, which marks its files as the run's, and again when it is finished."""

    key: str
    bytes: int | None = None
    """The total size of its files. None until it is finished."""
    seconds: float = 0
    """The duration of its fitting, summed over workers."""


@dataclass
class Manifest:
    settings: Settings
    shard_counts: dict[str, int]
    """By split."""
    columns: dict[str, Any]
    """By `COLUMN_KEYS`."""
    models: dict[str, Model] = field(default_factory=dict)
    """By name. Each is pinned, and its precision is resolved."""
    stored: dict[str, Record] = field(default_factory=dict)
    """By artifact id."""
    checksums: dict[str, str] = field(default_factory=dict)
    """By path relative to the run directory. Feature shards hold their own."""
    status: Status = "running"
    random_split: dict[str, dict[str, float]] = field(default_factory=dict)
    """In a run that is split by time: the estimated scores under a random split, by the key of the classifier."""

    def get_record(self, artifact_id: str) -> Record:
        return self.stored.get(artifact_id, Record(""))

    def list_finished_methods(self, stage: str) -> list[Method]:
        """Return the methods with a finished artifact of `stage`, even if it is damaged or outdated."""
        methods = [method for model in self.models.values() for method in model.list_methods()]
        return [method for method in methods if self.get_record(f"{stage}/{method.name}").bytes is not None]


def write_manifest(directory: RunDirectory, manifest: Manifest) -> None:
    content = {
        "status": manifest.status,
        **_serialize_fields(manifest.settings, _SETTINGS_FIELDS),
        "shards": manifest.shard_counts,
        "columns": manifest.columns,
        "models": {name: model.to_json() for name, model in manifest.models.items()},
        "stored": {name: _serialize_fields(record, _RECORD_FIELDS) for name, record in manifest.stored.items()},
        "checksums": manifest.checksums,
        "random_split": manifest.random_split,
    }
    directory.manifest_file.write_bytes(serialize_versioned(content))


def read_manifest(directory: RunDirectory) -> Manifest | None:
    if not directory.manifest_file.exists():
        return None
    message = f"{directory.manifest_file} is damaged, or was not written by embedpool."
    try:
        content = read_versioned(directory.manifest_file)
    except DamagedFileError as error:
        if not directory.manifest_backup.exists():
            raise InputError(message) from error
        content = read_versioned(directory.manifest_backup)
    try:
        settings = Settings(**_parse_fields(content, _SETTINGS_FIELDS))
        models = {name: parse_model(each) for name, each in content["models"].items() if name != STACK}
        manifest = Manifest(settings, content["shards"], content["columns"], models, status=get_status(content))
        if content["format"] == 1:
            return _migrate_format_1(manifest, content, directory)
        stored = {name: Record(**_parse_fields(each, _RECORD_FIELDS)) for name, each in content["stored"].items()}
        optional = {key: content.get(key, {}) for key in ("checksums", "random_split")}
        return replace(manifest, stored=stored, **optional)
    except (KeyError, TypeError) as error:
        raise InputError(message) from error


def _serialize_fields(instance: object, fields: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(instance, name) for key, name in fields.items()}


def _parse_fields(content: dict[str, Any], fields: dict[str, str]) -> dict[str, Any]:
    return {name: content[key] for key, name in fields.items() if key in content}


def _migrate_format_1(manifest: Manifest, content: dict[str, Any], directory: RunDirectory) -> Manifest:
    """Format 1 has no records, so they are derived from the files. All of its classifiers are outdated.

    Its hash of the labels also covers the folds, whose algorithm has changed, so it is dropped.
    """
    settings, sizes, stored = replace(manifest.settings, labels_key=""), directory.list_file_sizes(), {}
    models = {
        name: replace(model, digest=content["trained_digest"]) if model.learns_weights else model
        for name, model in manifest.models.items()
    }
    artifacts = [settings.get_corpus_artifact(), Artifact("classifier", STACK, ""), MISTAKES]
    for method in (method for model in models.values() for method in model.list_methods()):
        fitted = settings.list_fitted_artifacts(method)
        outputs = [*fitted, settings.get_features_artifact(method), settings.get_component_artifact(method)]
        # Format 1 kept terms of only one text, so all fitted state is outdated.
        artifacts += [replace(each, key="") for each in outputs] if fitted else outputs
        artifacts += [Artifact("classifier", method.name, ""), Artifact("words", method.name, "")]
    for artifact in artifacts:
        if files := [x for x in directory.list_artifact_files(artifact.id, manifest.shard_counts) if x.path in sizes]:
            shards = [file for file in files if file.parent.parent == directory.get_features_directory(artifact.name)]
            valid_count = sum(bool(read_shard_metadata(shard)) for shard in shards)
            is_finished = artifact.stage != "features" or valid_count == sum(manifest.shard_counts.values())
            size = sum(sizes[file.path] for file in files) if is_finished else None
            stored[artifact.id] = Record(artifact.key, size, content["fit_seconds"].get(artifact.name, 0))
    return replace(manifest, settings=settings, models=models, stored=stored)
