"""Write and read the Parquet shards of features, in their three layouts."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from featurizers.errors import InputError
from featurizers.features import Features, Sequences, stack_rows
from featurizers.saved.layout import RunFiles, read_array, read_versioned, write_array
from featurizers.storage.checksums import DamagedFileError, compute_checksum, read_verified, report_parse_errors
from featurizers.storage.location import Location

_CHECKSUM_PATTERN = re.compile(rb"embedpool-xxh3:(.{32})", re.DOTALL)
"""A value in a shard's footer: the checksum of all other bytes of the file. Page checksums would omit the footer."""
_METADATA_KEYS = ("key", "encoder_key", "seconds", "dimensions", "table_bytes", "table_checksum", "counts", "workers")
"""The stored keys. Each names a field of `ShardMetadata`, so renaming that field raises an error."""


@dataclass(frozen=True)
class ShardMetadata:
    """Stored in the shard's footer, so that it is written atomically with the features."""

    key: str
    """The key of the features artifact: a hash of the data, the model and the settings."""
    seconds: float
    """The duration of the model's pass over this shard's texts."""
    dimensions: int
    table_bytes: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """The encoder's counters."""
    workers: list[tuple[str, str, int]] = field(default_factory=list)
    """The node id, GPU ids and text count of each worker that computed it. Empty if it was copied from the cache."""
    table_checksum: str | None = None
    encoder_key: str = ""
    """A hash of all that the features depend on except the texts. Empty in shards of earlier releases."""


class FeatureShard(NamedTuple):
    """The arguments of `write_shard`."""

    rows: np.ndarray
    features: Features
    metadata: ShardMetadata
    ids: pa.Array | None
    text_hashes: np.ndarray | None


def get_table_path(shard: Location) -> Location:
    """Return the path of the word vectors that a concat shard's `word_ids` index."""
    return shard.parent.parent / f"tables/{shard.parent.name}-{shard.name.removesuffix('.parquet')}.npy"


def write_shard(
    shard: Location,
    rows: np.ndarray,
    features: Features,
    metadata: ShardMetadata,
    ids: pa.Array | None = None,
    text_hashes: np.ndarray | None = None,
) -> None:
    if features.shape[0] != len(rows):
        raise AssertionError(f"{features.shape[0]} vectors for {len(rows)} texts in {shard}")
    if isinstance(features, Sequences):
        _check_finite(shard, features.table)
        checksum = write_array(get_table_path(shard), features.table)
        metadata = replace(metadata, table_checksum=checksum, table_bytes=get_table_path(shard).get_info().size)
        columns = {"word_ids": _create_list_array(features.ids)}
    elif isinstance(features, np.ndarray):
        _check_finite(shard, features)
        columns = {"features": _create_list_array(features)}
    else:
        _check_finite(shard, features.data)
        offsets = features.indptr.astype(np.int32)
        columns = {
            "indices": pa.ListArray.from_arrays(offsets, features.indices.astype(np.int32)),
            "values": pa.ListArray.from_arrays(offsets, features.data),
        }
    columns = {"row": rows.astype(np.int64), "text_hash": text_hashes, **columns, "id": ids}
    table = pa.table(
        {name: column for name, column in columns.items() if column is not None},
        metadata={"embedpool": json.dumps({key: getattr(metadata, key) for key in _METADATA_KEYS})},
    )
    # Dense floats do not compress, and the attempt would take most of the write time.
    compression = "none" if isinstance(features, np.ndarray) else "lz4"
    options = {"use_dictionary": False, "compression": compression, "write_statistics": ["row"]}
    with pq.ParquetWriter(sink := pa.BufferOutputStream(), table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"checksum": "embedpool-xxh3:" + "0" * 32})
    content = memoryview(sink.getvalue()).cast("B")
    match = _find_checksum(content)
    assert match
    content[slice(*match.span(1))] = _compute_shard_checksum(content, match)
    shard.write_bytes(content)


def _find_checksum(content: memoryview) -> re.Match[bytes] | None:
    footer_size = int.from_bytes(content[-8:-4], "little")
    return _CHECKSUM_PATTERN.search(content, max(len(content) - 8 - footer_size, 0))


def _compute_shard_checksum(content: memoryview, match: re.Match[bytes]) -> bytes:
    return compute_checksum(content[: match.start(1)], content[match.end(1) :]).encode()


def _open_shard(shard: Location) -> tuple[pq.ParquetFile, ShardMetadata]:
    """Verify the checksum of `shard`, if it has one."""
    content = memoryview(buffer := shard.read_buffer()).cast("B")
    if (match := _find_checksum(content)) and match[1] != _compute_shard_checksum(content, match):
        raise DamagedFileError(shard)
    with report_parse_errors(shard):
        file = pq.ParquetFile(pa.BufferReader(buffer))
        return file, _parse_metadata(file.schema_arrow)


def verify_shard(shard: Location) -> None:
    """Raise DamagedFileError for `shard` or its table of word vectors."""
    if expected_checksum := _open_shard(shard)[1].table_checksum:
        read_verified(get_table_path(shard), expected_checksum)


def read_shard_metadata(shard: Location) -> ShardMetadata | None:
    """Return None if `shard` or its table is missing or truncated."""
    if (schema := shard.read_parquet_schema()) is None:
        return None
    with report_parse_errors(shard):
        metadata = _parse_metadata(schema)
    is_complete = not metadata.table_bytes or get_table_path(shard).get_info().size == metadata.table_bytes
    return metadata if is_complete else None


def read_shard(shard: Location) -> tuple[np.ndarray, Features]:
    return read_full_shard(shard)[:2]


def read_full_shard(shard: Location) -> FeatureShard:
    file, metadata = _open_shard(shard)
    with report_parse_errors(shard):
        table = file.read()
    rows, columns = table["row"].to_numpy(), {name: table[name].combine_chunks() for name in table.column_names}
    values = {name: columns[name].flatten().to_numpy() for name in columns.keys() - {"row", "text_hash", "id"}}
    if "features" in values:
        features = values["features"].reshape(len(rows), -1)
    elif "word_ids" in values:
        word_vectors = read_array(get_table_path(shard), metadata.table_checksum)
        features = Sequences(word_vectors, values["word_ids"].reshape(len(rows), -1))
    else:
        offsets = columns["indices"].offsets.to_numpy()
        features = sparse.csr_array((values["values"], values["indices"], offsets), (len(rows), metadata.dimensions))
    text_hashes = columns["text_hash"].to_numpy() if "text_hash" in columns else None
    return FeatureShard(rows, features, metadata, columns.get("id"), text_hashes)


def read_features(
    run: str | os.PathLike[str], method: str, split: str = "train"
) -> tuple[np.ndarray, np.ndarray | sparse.csr_array]:
    """Return the ascending `row` numbers of `split`, and the matrix [rows, features] of `method`.

    The matrix is sparse for the n-gram methods, and dense float32 otherwise.
    """
    files = RunFiles(Location.from_path(run))
    directory = files.get_features_directory(method) / split
    shards = [file for file in directory.list_files() if file.name.endswith(".parquet")]
    expected = read_versioned(files.manifest_file)["shards"].get(split) if files.manifest_file.exists() else None
    if not shards or len(shards) != expected:
        raise InputError(
            f"{files.root} holds no finished {method} features for the split {split!r}. (--no-texts keeps none.)"
        )
    rows, blocks = zip(*map(read_shard, shards), strict=True)
    features = stack_rows(blocks)
    return np.concatenate(rows), features.toarray() if isinstance(features, Sequences) else features


def _parse_metadata(schema: pa.Schema) -> ShardMetadata:
    stored = json.loads(schema.metadata[b"embedpool"])
    return ShardMetadata(**{key: stored[key] for key in _METADATA_KEYS if key in stored})


def _create_list_array(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def _check_finite(shard: Location, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"The model gave values that are not finite for {shard}. Its weights may be damaged.")
