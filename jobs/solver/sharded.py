"""A matrix that exceeds the memory of one task. Its rows are stored in blocks on the disks of one or more workers.

Only products and sums are distributed. The solver and the tuning run in the leader, just as for a matrix in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np

from featurizers.features import Features, Sequences, stack_rows
from featurizers.storage.location import Location
from jobs.engines.data_parallel import Ask, Member
from jobs.solver.disk_blocks import DiskBlocks
from jobs.solver.labelled import LabelledShards
from jobs.solver.positions import PositionMatrix

BLOCK_BYTES = 128 * 2**20
"""Small shards are concatenated up to this size, because every block adds a whole gradient to each sum."""


class _Handle:
    """The workers store a matrix's blocks under its handle's key, for as long as the leader references the handle."""

    _keys = count()
    live: ClassVar[WeakSet[_Handle]] = WeakSet()

    def __init__(self) -> None:
        self.key = next(self._keys)
        self.live.add(self)


@dataclass(frozen=True)
class ShardedMatrix:
    ask: Ask
    handle: _Handle
    rows: np.ndarray
    """The ascending indices of the blocks' rows that belong to this matrix."""
    column_count: int
    block_type: type

    @classmethod
    def from_shards(cls, ask: Ask, directory: Location, split: LabelledShards) -> ShardedMatrix:
        handle = _Handle()
        block_type, column_count = ask(partial(_load_blocks, handle.key, directory, split))[0]
        return cls(ask, handle, np.arange(len(split.rows)), column_count, block_type)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.column_count

    def __getitem__(self, rows: np.ndarray) -> ShardedMatrix:
        return replace(self, rows=self.rows[rows])

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        key, rows = self.handle.key, self.rows
        products = self.ask(lambda member: list(member.kept[key].map_rows(rows, lambda block: block @ coef)))
        return np.concatenate([np.zeros((0, coef.shape[1]), np.float32), *(x for part in products for x in part)])

    def sum_blocks(self, function: Callable[..., Any], *by_row: Any) -> Any:
        """Return the sum over blocks of `function(block, *slices)`, with each block's slices of `by_row`."""
        key, rows = self.handle.key, self.rows
        return sum(self.ask(lambda member: sum(member.kept[key].map_rows(rows, function, *by_row))))

    def replace_blocks(self, function: Callable[[Any], Any], column_count: int) -> ShardedMatrix:
        """Replace each block with `function(block)`. This invalidates `self`."""
        key = self.handle.key
        self.ask(lambda member: member.kept[key].replace_blocks(function))
        return replace(self, column_count=column_count)

    def map_blocks(self, function: Callable[[Any], Any], column_count: int) -> ShardedMatrix:
        """Return a new matrix of `function(block)` for each block."""
        handle = _Handle()
        old_key, new_key, rows = self.handle.key, handle.key, self.rows
        live_keys = [live.key for live in _Handle.live]

        def copy_blocks(member: Member) -> None:
            member.kept = {key: blocks for key, blocks in member.kept.items() if key in live_keys}
            first_row = int(np.searchsorted(rows, member.kept[old_key].bounds[0]))
            member.kept[new_key] = DiskBlocks(member.kept[old_key].map_rows(rows, function), first_row, member.threads)

        self.ask(copy_blocks)
        return replace(self, handle=handle, rows=np.arange(len(self.rows)), column_count=column_count)


def _load_blocks(key: int, directory: Location, split: LabelledShards, member: Member) -> tuple[type, int]:
    """Return the blocks' type and column count. There are never more members than shards."""
    indices = np.array_split(np.arange(len(split.names)), member.of)[member.rank].tolist()

    def read_blocks() -> Iterator[Features | PositionMatrix]:
        pending, byte_count = [], 0
        for index in indices:
            pending.append(split.read_shard(directory, index))
            byte_count += count_bytes(pending[-1])
            if byte_count >= BLOCK_BYTES or index == indices[-1]:
                block, pending, byte_count = stack_rows(pending), [], 0
                yield PositionMatrix.from_sequences(block) if isinstance(block, Sequences) else block

    member.kept = {key: DiskBlocks(read_blocks(), split.starts[indices[0]], member.threads)}
    return type(first := member.kept[key].blocks[0].load_value()), first.shape[1]


def count_bytes(features: Features | PositionMatrix) -> int:
    if isinstance(features, PositionMatrix):
        return features.rows.nbytes + sum(block.nbytes for block in features.blocks)
    if isinstance(features, Sequences):
        return features.table.nbytes + features.ids.nbytes
    return int(features.nbytes if isinstance(features, np.ndarray) else 2 * features.data.nbytes)
