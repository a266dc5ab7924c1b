"""Fit vocabularies: count the terms of each shard, then sum the counts in rounds, so that no worker holds them all.

A task sums a few pieces of counts and partitions the result by term hash. The next round sums the pieces of each
partition, until one task can. A round reads about one piece per shard, and a million shards take six rounds.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np
import pyarrow as pa

from featurizers.hashing import hash_strings
from featurizers.models.model import Method
from featurizers.storage.location import Location
from featurizers.text.vocabulary import Vocabulary, VocabularyRules, add_counts
from jobs import terminal
from jobs.corpus.corpus import Corpus, Shard
from jobs.corpus.staging import read_texts
from jobs.engines.engine import Engine
from jobs.store.directory import RunDirectory
from jobs.store.store import Store

_MAX_PIECES = 12
"""The maximum count of a task's input pieces and output partitions. It bounds memory to about 12 shards' counts."""
_vocabulary_locks: dict[str, threading.Lock] = {}
"""By vocabulary name, because concurrent models may share a vocabulary."""


@dataclass(frozen=True)
class _SumTask:
    pieces: list[tuple[str, int]]
    """Each is the name of a file of counts, and the index of one of its partitions."""
    round_index: int
    index: int
    partition_count: int
    """1 if `pieces` hold all counts of their terms, so that the most frequent terms can be selected."""

    @property
    def file_name(self) -> str:
        return f"{self.round_index}-{self.index}.arrow"

    def __str__(self) -> str:
        return f"sum {self.index} of round {self.round_index} of the term counts"


@dataclass(frozen=True)
class _TermCounter:
    rules: VocabularyRules
    scratch_directory: Location
    partition_count: int
    """For each shard's counts."""

    def count_shard(self, work: tuple[int, Location, np.ndarray]) -> float:
        """Count one shard's terms, and return the seconds. `work` is its index, path and `first_copies` mask."""
        start, (index, shard, first_copies) = time.perf_counter(), work
        counts = self.rules.count_terms(self.rules.split(read_texts(shard)[1]), first_copies)
        self._write_counts(f"{index}.arrow", counts, self.partition_count, level=0)
        return time.perf_counter() - start

    def sum_counts(self, task: _SumTask) -> tuple[list[pa.Table], float]:
        """Return the most frequent terms if `task` has one partition, else write the sum. Also return the seconds."""
        start, total = time.perf_counter(), add_counts(self._read_counts(*piece) for piece in task.pieces)
        if task.partition_count == 1:
            return [self.rules.select_terms(total)], time.perf_counter() - start
        self._write_counts(task.file_name, total, task.partition_count, task.round_index + 1)
        return [], time.perf_counter() - start

    def _write_counts(self, name: str, counts: pa.Table, partition_count: int, level: int) -> None:
        """Each `level` reads other bits of the hash, because the terms of one partition agree in the previous ones."""
        batch = pa.record_batch([column.combine_chunks() for column in counts.columns], counts.schema)
        partitions = (hash_strings(batch["term"]) >> 8 * level) % partition_count if partition_count > 1 else None
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), counts.schema) as writer:
            for partition in range(partition_count):
                writer.write_batch(batch if partitions is None else batch.filter(partitions == partition))
        (self.scratch_directory / name).write_bytes(sink.getvalue())

    def _read_counts(self, name: str, partition: int) -> pa.Table:
        with (self.scratch_directory / name).open_input() as file:
            return pa.Table.from_batches([pa.ipc.open_file(file).get_batch(partition)])


def fit_vocabularies(methods: Sequence[Method], corpus: Corpus, store: Store, engine: Engine) -> None:
    """Fit and store the missing vocabularies of `methods`, which share one model."""
    for name in methods[0].model.factory.list_vocabularies(methods):
        with _vocabulary_locks.setdefault(name, threading.Lock()):
            if not store.has_artifact(artifact := store.settings.get_vocabulary_artifact(name)):
                store.begin_artifacts(artifact)
                rows = corpus.list_counted_rows(store.settings.counts_test_texts(name))
                vocabulary, seconds = count_terms(name, methods, *rows, store.directory, engine)
                store.directory.write_vocabulary(name, vocabulary)
                store.finish_artifact(artifact, seconds)


def count_terms(
    name: str,
    methods: Sequence[Method],
    shards: list[Shard],
    distinct_mask: np.ndarray,
    directory: RunDirectory,
    engine: Engine,
) -> tuple[Vocabulary, float]:
    """Return the vocabulary `name` of `methods`, which share one model, and the seconds summed over workers."""
    masks = np.split(distinct_mask, np.cumsum([len(shard.rows) for shard in shards[:-1]]))
    items = [(n, directory.corpus_directory / shard.name, masks[n]) for n, shard in enumerate(shards)]
    # A few shards would otherwise be added by a single task, on one core.
    partition_count = -(-len(items) // 3) if len(items) <= _MAX_PIECES else 1
    rules = methods[0].model.factory.list_vocabularies(methods)[name]
    counter = _TermCounter(rules, directory.work_directory / f"counts/{name}", partition_count)
    sums = list(_plan_sums([f"{index}.arrow" for index in range(len(items))], partition_count, 0, count()))
    rounds = [[task for task in sums if task.round_index == n] for n in sorted({task.round_index for task in sums})]
    top_terms, seconds = list[pa.Table](), 0.0
    with terminal.show_progress(f"Counting terms ({name})", len(items) + len(sums), "steps") as advance:
        for task_seconds in engine.map_tasks(counter.count_shard, items, lambda work: str(shards[work[0]])):
            seconds += task_seconds
            advance(1)
        for candidates, task_seconds in chain.from_iterable(engine.map_tasks(counter.sum_counts, x) for x in rounds):
            top_terms += candidates
            if sum(map(len, top_terms)) > 2 * rules.max_terms:
                top_terms = [rules.select_terms(pa.concat_tables(top_terms))]
            seconds += task_seconds
            advance(1)
    counter.scratch_directory.remove_directory()
    return rules.create_vocabulary(pa.concat_tables(top_terms), len(distinct_mask)), seconds


def _plan_sums(names: list[str], partition_count: int, round_index: int, indices: Iterator[int]) -> Iterator[_SumTask]:
    """Yield the tasks that sum each partition of the files `names`, and those of the later rounds."""
    size = -(-len(names) // _MAX_PIECES)
    for partition in range(partition_count):
        pieces = [(name, partition) for name in names]
        tasks = [_SumTask(pieces[n::size], round_index, next(indices), min(size, _MAX_PIECES)) for n in range(size)]
        yield from tasks
        if size > 1:
            yield from _plan_sums(
                [task.file_name for task in tasks], tasks[0].partition_count, round_index + 1, indices
            )
