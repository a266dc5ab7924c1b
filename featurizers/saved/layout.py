"""The paths of a run directory or an export, and the serialization of its fitted state."""

from __future__ import annotations

import io
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featurizers.errors import InputError
from featurizers.models.encoder import FittedState
from featurizers.models.model import Method, Model
from featurizers.storage.checksums import DamagedFileError, compute_checksum, read_verified, report_parse_errors
from featurizers.storage.location import Location
from featurizers.text.vocabulary import Vocabulary

FORMAT = 3

Status = Literal["running", "failed", "succeeded"]
"""Of the last command that wrote to a run. An interrupted command stays "running"."""

_warn_caller_of_load = partial(warnings.warn, stacklevel=3)


@dataclass(frozen=True)
class RunFiles:
    root: Location
    checksums: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """By path relative to `root`. Reads verify the files that are listed here."""

    @property
    def snapshot_files(self) -> RunFiles:
        """The previous classifiers, while a command replaces them."""
        return RunFiles(self.root / "work/previous")

    @property
    def manifest_file(self) -> Location:
        return self.root / "run.json"

    @property
    def results_file(self) -> Location:
        return self.root / "results.json"

    @property
    def training_hashes_file(self) -> Location:
        return self.root / "models/training-hashes.npy"

    def get_weights_path(self, model: str) -> Location:
        """Return the path of the weights that `model` learned from the training texts."""
        return self.root / f"fitted/{model}.bin"

    def get_vocabulary_path(self, name: str) -> Location:
        return self.root / f"fitted/{name}.parquet"

    def get_component_path(self, method: str) -> Location:
        return self.root / f"fitted/{method}.npy"

    def get_features_directory(self, method: str) -> Location:
        return self.root / f"features/{method}"

    def get_classifier_path(self, method: str) -> Location:
        return self.root / f"models/{method}.npz"

    def get_metadata_path(self, method: str) -> Location:
        """Return the path of the classifier's metadata. It is written last, so it marks `method` as complete."""
        return self.root / f"models/{method}.json"

    def write_vocabulary(self, name: str, vocabulary: Vocabulary) -> None:
        table = vocabulary.table.replace_schema_metadata({"texts": str(vocabulary.texts)})
        self.get_vocabulary_path(name).write_table(table, use_dictionary=False)

    def read_verified(self, file: Location) -> pa.Buffer:
        return read_verified(file, self.checksums.get(file.relative_to(self.root)))

    def parse_file[T](self, file: Location, parse: Callable[[pa.Buffer], T]) -> T:
        content = self.read_verified(file)
        with report_parse_errors(file):
            return parse(content)

    def read_metadata(self, method: str) -> Any:
        metadata = read_versioned(
            self.get_metadata_path(method)
        )  # first, so that a newer format is not reported as damage
        self.read_verified(self.get_metadata_path(method))
        return metadata

    def read_vocabularies(self, names: Iterable[str]) -> dict[str, Vocabulary]:
        return {name: self.parse_file(self.get_vocabulary_path(name), _parse_vocabulary) for name in names}

    def read_fitted(self, model: Model, methods: Sequence[Method], components: bool = True) -> FittedState:
        """Read the fitted state of `methods`, which belong to `model`."""
        centred = [method.name for method in methods if components and model.factory.removes_component(method)]
        return FittedState(
            self.read_vocabularies(model.factory.list_vocabularies(methods)),
            {name: self.parse_file(self.get_component_path(name), parse_array) for name in centred},
            np.frombuffer(self.read_verified(self.get_weights_path(model.name)), np.uint8)
            if model.learns_weights
            else None,
        )


def open_saved_run(directory: str | os.PathLike[str], notify: Callable[[str], None] = _warn_caller_of_load) -> RunFiles:
    """Return the files of the classifiers to use, with their checksums. `notify` reports an unfinished run."""
    run = RunFiles(Location.from_path(directory))
    files = run.snapshot_files if run.snapshot_files.manifest_file.exists() else run
    manifest = read_versioned(files.manifest_file) if files.manifest_file.exists() else {}
    if files is not run:
        notify(f"The last command that wrote to {run.root} is running or has failed. Using the previous classifiers.")
    elif get_status(manifest) == "running":
        notify(
            f"The run in {run.root} has not finished, so it may lack its best method. "
            "If it was interrupted, the same command resumes it."
        )
    return replace(files, checksums=manifest.get("checksums", {}))


def _parse_vocabulary(content: pa.Buffer) -> Vocabulary:
    table = pq.ParquetFile(pa.BufferReader(content)).read()
    return Vocabulary(table, int(table.schema.metadata[b"texts"]))


def get_status(manifest: Mapping[str, Any]) -> Status:
    """Return the status in the content of a run.json, or infer it if that has none."""
    is_complete = all(record["bytes"] is not None for record in manifest.get("stored", {}).values())
    return manifest.get("status", "succeeded" if is_complete else "running")


def serialize_versioned(content: Mapping[str, Any]) -> bytes:
    """Return `content` as JSON with the keys `format` and `checksum`. The checksum does not depend on whitespace."""
    content = json.loads(json.dumps({"format": FORMAT, **content}))
    content["checksum"] = compute_checksum(json.dumps(content).encode())
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def read_versioned(file: Location) -> Any:
    """Read a JSON file of a run. Raise `InputError` if it is damaged or its format is above `FORMAT`."""
    serialized = file.read_buffer().to_pybytes()
    with report_parse_errors(file):
        content = json.loads(serialized)
        version, expected_checksum = int(content["format"]), content.pop("checksum", None)
    if expected_checksum not in (None, compute_checksum(json.dumps(content).encode())):
        raise DamagedFileError(file)
    if version > FORMAT:
        raise InputError(f"{file} has format {version}, and this embedpool reads up to {FORMAT}. Upgrade embedpool.")
    return content


def write_array(file: Location, array: np.ndarray) -> str:
    """Return the checksum of the file."""
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    file.write_bytes(buffer.getbuffer())
    return compute_checksum(buffer.getbuffer())


def read_array(file: Location, expected_checksum: str | None = None) -> np.ndarray:
    content = read_verified(file, expected_checksum)
    with report_parse_errors(file):
        return parse_array(content)


def parse_array(content: pa.Buffer) -> np.ndarray:
    """Return a read-only view of the array in the content of a .npy file. `np.load` would copy it."""
    np.lib.format.read_magic(reader := pa.BufferReader(content))
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(reader)
    return np.frombuffer(content, dtype, offset=reader.tell()).reshape(shape, order="F" if is_fortran_order else "C")
