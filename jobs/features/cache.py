"""Reuse features by text hash after a run's data has changed.

The cache is a directory of ordinary feature shards: those of the previous data, and those of the new texts. The driver
holds only their text hashes, and workers copy the vectors.
"""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from featurizers.saved.shards import FeatureShard, read_full_shard, write_shard
from featurizers.storage.checksums import DamagedFileError
from featurizers.storage.location import Location
from jobs.engines.engine import Engine
from jobs.features.worker import concatenate_shards, select_rows
from jobs.store.artifacts import EncoderKey

_MERGE_WIDTH = 8
"""The count of sorted sequences that a merge round combines. A round reads each shard about this many times."""


@dataclass(frozen=True)
class CopyTask:
    """Write the features of `text_hashes`, in that order, to `output`."""

    output: Location
    text_hashes: np.ndarray
    corpus_shard: Location | None = None
    """Provides the `row` and `id` columns. None for the intermediate files of a merge."""
    sources: Sequence[Location] = ()

    def __str__(self) -> str:
        return str(self.output)


@dataclass
class FeatureCache:
    """The shards under `directory` that are undamaged and were encoded under `key`."""

    directory: Location
    key: EncoderKey
    engine: Engine
    _hashes_by_shard: dict[str, np.ndarray] = field(default_factory=dict)

    def find_missing(self, text_hashes: np.ndarray) -> np.ndarray:
        """Return the mask of the `text_hashes` without features."""
        return ~np.isin(text_hashes, self._update_index())

    def allocate_shard(self, name: str) -> Location:
        """Return an unused path. A shard that a worker writes there joins the cache."""
        return self.directory / uuid.uuid4().hex / name

    def copy_features(self, tasks: Sequence[CopyTask], artifact_key: str, scratch_directory: Location) -> None:
        """Execute `tasks`, none of whose texts may be missing, and store `artifact_key` in their outputs.

        If the rows were shuffled, each task would read every shard. An external merge sort then orders the features
        first, so that the reads per round are linear in the shard count.
        """
        cached_hashes, files = self._update_index(), [self.directory / name for name in self._hashes_by_shard]
        text_hashes = np.concatenate([task.text_hashes for task in tasks])
        file_indices = np.repeat(np.arange(len(files)), list(map(len, self._hashes_by_shard.values())))
        file_indices = file_indices[_find_indices(cached_hashes, text_hashes)]
        task_rows = np.split(np.arange(len(text_hashes)), np.cumsum([len(task.text_hashes) for task in tasks[:-1]]))

        def execute_tasks(tasks: Sequence[CopyTask], task_rows: Sequence[np.ndarray]) -> None:
            sources = ([files[index] for index in np.unique(file_indices[rows])] for rows in task_rows)
            located = [replace(task, sources=paths) for task, paths in zip(tasks, sources, strict=True)]
            list(self.engine.map_tasks(partial(_copy_shard, artifact_key), located))

        def count_files(rows: np.ndarray) -> int:
            return len(np.unique(file_indices[rows]))

        sequence_ids, max_reads = file_indices.copy(), _MERGE_WIDTH * (len(tasks) + len(files))
        while sum(map(count_files, task_rows)) > max_reads:
            sequence_ids //= _MERGE_WIDTH
            order = np.argsort(sequence_ids, kind="stable")
            sequences = np.split(order, np.flatnonzero(np.diff(sequence_ids[order])) + 1)
            merge_rows = [rows for merged in sequences for rows in np.array_split(merged, count_files(merged))]
            outputs = [scratch_directory / f"merged/{uuid.uuid4().hex}.parquet" for _ in merge_rows]
            execute_tasks(list(map(CopyTask, outputs, (text_hashes[rows] for rows in merge_rows))), merge_rows)
            files = outputs
            for index, rows in enumerate(merge_rows):
                file_indices[rows] = index
        execute_tasks(tasks, task_rows)
        scratch_directory.remove_directory()

    def _update_index(self) -> np.ndarray:
        """Index the shards that were added since the last call, and return the text hashes of all shards."""
        names = sorted(name for name in self.directory.get_file_sizes(recursive=True) if name.endswith(".parquet"))
        if new_names := [name for name in names if name not in self._hashes_by_shard]:
            new_hashes = dict(self.engine.map_tasks(partial(_read_text_hashes, self.directory, self.key), new_names))
            self._hashes_by_shard |= {name: new_hashes[name] for name in new_names}
        return np.concatenate([np.zeros(0, np.uint64), *self._hashes_by_shard.values()])


def _read_text_hashes(directory: Location, key: EncoderKey, name: str) -> tuple[str, np.ndarray]:
    with suppress(DamagedFileError, FileNotFoundError):  # its texts are then encoded again
        shard = read_full_shard(directory / name)
        if shard.metadata.encoder_key == key.digest and shard.text_hashes is not None:
            return name, shard.text_hashes
    return name, np.zeros(0, np.uint64)


def _copy_shard(artifact_key: str, task: CopyTask) -> None:
    parts, remaining_hashes = [], task.text_hashes
    for source in map(read_full_shard, task.sources):
        assert source.text_hashes is not None
        if (is_present := np.isin(remaining_hashes, source.text_hashes)).any():
            parts.append(_select_texts(source, remaining_hashes[is_present]))
            remaining_hashes = remaining_hashes[~is_present]
    if len(remaining_hashes):
        raise OSError(f"The feature cache lost {len(remaining_hashes):,} texts of {task}. Run the command again.")
    rows, features, metadata, ids, _ = _select_texts(concatenate_shards(parts), task.text_hashes)
    if task.corpus_shard:
        table = task.corpus_shard.read_table(["row", "id"])
        rows, ids = table["row"].to_numpy(), table["id"].combine_chunks() if "id" in table.column_names else None
    write_shard(task.output, rows, features, replace(metadata, key=artifact_key), ids, task.text_hashes)


def _select_texts(shard: FeatureShard, text_hashes: np.ndarray) -> FeatureShard:
    """The seconds and the encoder's counters are known only per shard, so they are scaled by the row count."""
    assert shard.text_hashes is not None
    indices, fraction = _find_indices(shard.text_hashes, text_hashes), len(text_hashes) / len(shard.rows)
    counts = {name: round(count * fraction) for name, count in shard.metadata.counts.items()}
    metadata = replace(shard.metadata, seconds=shard.metadata.seconds * fraction, counts=counts, workers=[])
    return FeatureShard(shard.rows[indices], select_rows(shard.features, indices), metadata, None, text_hashes)


def _find_indices(values: np.ndarray, requested: np.ndarray) -> np.ndarray:
    """Return the first index in `values` of each of `requested`, all of which must occur."""
    order = np.argsort(values, kind="stable")
    return order[np.searchsorted(values[order], requested)]
