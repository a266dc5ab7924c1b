"""Copy the chosen rows' texts into the run directory as Parquet shards, where every worker can read them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from featurizers.errors import InputError
from featurizers.hashing import hash_strings, hash_vectors
from featurizers.storage.location import Location
from jobs.corpus.builder import select_map_function
from jobs.corpus.corpus import Corpus, Shard, compute_key
from jobs.engines.engine import Engine
from jobs.formats.cells import cast_to_strings
from jobs.formats.read_options import ReadOptions
from jobs.formats.tables import concatenate_tables
from jobs.inputs.columns import Columns, get_column, get_vector_column_name
from jobs.inputs.file_groups import FileGroup


@dataclass(frozen=True)
class _ShardReader:
    columns: Columns
    options: ReadOptions

    def extract_columns(self, table: pa.Table, file: Location) -> pa.Table:
        arrays = {"text": self.columns.extract_texts(table, file)}
        if self.columns.id:
            arrays["id"] = get_column(table, self.columns.id, file)
        return pa.table(arrays | self.columns.extract_vectors(table, file))


def _matches_scan(contents: pa.Table, records: np.ndarray) -> bool:
    """Return whether the rows match the scan. If they had moved, its labels would belong to other texts."""
    for name in contents.column_names:
        values = contents[name].combine_chunks()
        digests = hash_strings(cast_to_strings(values)) if name in ("text", "id") else hash_vectors(values)
        if not np.array_equal(digests, records[name]):
            return False
    return True


@dataclass(frozen=True, eq=False)
class _PendingShard:
    """A shard to write, and the scan's records of its rows."""

    shard: Shard
    records: np.ndarray

    def compute_keys(self, columns: Columns) -> dict[bytes, bytes]:
        """Return the shard's schema metadata: a hash of the expected content of each column."""
        names = ["text", "id", *map(get_vector_column_name, columns.vectors)]
        return {name.encode(): compute_key(self.shard.rows, self.records[name]).encode() for name in names}


def stage_corpus(corpus: Corpus, directory: Location, engine: Engine) -> None:
    """Write the shards that are missing or stale: `row`, `text`, any `id`, and any `vectors:<name>`."""
    jobs: dict[int, tuple[FileGroup, int, list[_PendingShard]]] = {}  # one group of files may feed both splits
    for split in corpus.splits.values():
        for shard in split.shards:
            pending = _PendingShard(
                shard, split.records[np.searchsorted(split.rows, shard.rows[0]) :][: len(shard.rows)]
            )
            schema = (directory / shard.name).read_parquet_schema()
            if schema is None or not pending.compute_keys(corpus.columns).items() <= (schema.metadata or {}).items():
                group_index = int(np.searchsorted(split.origin.starts, shard.rows[0], side="right")) - 1
                group = split.origin.groups[group_index]
                jobs.setdefault(id(group), (group, split.origin.starts[group_index], []))[2].append(pending)
    reader = _ShardReader(corpus.columns, corpus.read_options)
    copy_group = partial(_copy_group, reader, directory)
    list(select_map_function(engine, [group for group, _, _ in jobs.values()])(copy_group, list(jobs.values())))


def read_texts(shard: Location) -> tuple[np.ndarray, pa.Array]:
    table = shard.read_table(["row", "text"])
    return table["row"].to_numpy(), table["text"].combine_chunks()


def read_row_texts(rows: np.ndarray, shards: Sequence[Shard], directory: Location) -> pa.Array:
    """Return the texts of `rows`, in the order given."""
    texts_by_row: dict[int, str] = {}
    for shard in shards:
        if (mask := np.isin(shard.rows, rows)).any():
            texts = read_texts(directory / shard.name)[1].filter(mask)
            texts_by_row.update(zip(shard.rows[mask].tolist(), texts.to_pylist(), strict=True))
    return pa.array([texts_by_row[row] for row in rows.tolist()], pa.large_string())


def _copy_group(reader: _ShardReader, directory: Location, job: tuple[FileGroup, int, list[_PendingShard]]) -> None:
    group, start, shards = job
    queue = deque(sorted(shards, key=lambda pending: pending.shard.rows[0]))
    open_shards: dict[_PendingShard, list[pa.Table]] = {}
    for file, table, _ in reader.columns.add_missing_columns(group.read_tables(reader.options)):
        stop = start + len(table)
        while queue and queue[0].shard.rows[0] < stop:
            open_shards[queue.popleft()] = []
        if open_shards:
            contents = reader.extract_columns(table, file)
        for pending in list(open_shards):
            rows = pending.shard.rows
            first, last = np.searchsorted(rows, [start, stop])
            part = contents.take(rows[first:last] - start)
            if not _matches_scan(part, pending.records[first:last]):
                raise _create_changed_error(file)
            open_shards[pending].append(part.add_column(0, "row", [rows[first:last]]))
            if last == len(rows):
                shard_file, keys = directory / pending.shard.name, pending.compute_keys(reader.columns)
                shard_table = concatenate_tables(open_shards.pop(pending)).replace_schema_metadata(keys)
                shard_file.write_table(shard_table, use_dictionary=False, write_statistics=["row"])
        if not queue and not open_shards:
            return
        start = stop
    raise _create_changed_error(group.files[-1])


def _create_changed_error(file: Location) -> InputError:
    return InputError(f"{file} changed while it was being read. Run the command again.")
