"""Blocks of a matrix on a node's own disk, mapped into memory only while they are in use."""

import mmap
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from featurizers.storage.cache import get_cache_root
from featurizers.threads import map_in_threads

_ALIGNMENT = 64


class DiskBlock:
    """One block in a file. The file has no name, so it is deleted whenever the process exits.

    The page cache holds it while memory is available.
    """

    def __init__(self, value: Any) -> None:
        get_cache_root().mkdir(parents=True, exist_ok=True)
        self.file = tempfile.TemporaryFile(dir=get_cache_root())  # noqa: SIM115 (/tmp is often in memory)
        arrays: list[pickle.PickleBuffer] = []
        self.frame, self.spans = pickle.dumps(value, 5, buffer_callback=arrays.append), []
        for array in arrays:
            self.spans.append(slice(start := self.file.tell(), start + self.file.write(array.raw())))
            self.file.write(bytes(_ALIGNMENT - self.file.tell() % _ALIGNMENT))
        self.file.flush()

    def load_value(self) -> Any:
        mapped = memoryview(mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_COPY))
        return pickle.loads(self.frame, buffers=[mapped[span] for span in self.spans])


class DiskBlocks:
    """Consecutive blocks of rows, starting at the row `first_row` of the whole matrix."""

    def __init__(self, blocks: Iterable[Any], first_row: int, threads: int) -> None:
        self.blocks, self.bounds, self.threads = list[DiskBlock](), [first_row], threads
        self._libraries = ThreadpoolController()  # finding them takes longer than a small product
        for block in blocks:
            self.blocks.append(DiskBlock(block))
            self.bounds.append(self.bounds[-1] + block.shape[0])
            del block  # before the next is read

    def map_rows(self, rows: np.ndarray, function: Callable[..., Any], *by_row: Any) -> Iterator[Any]:
        """Yield `function(part, *slices)` for each block's part of the ascending `rows`, and its slices of `by_row`."""
        edges = np.searchsorted(rows, self.bounds)

        def apply_function(index: int) -> Any:
            block, span = self.blocks[index].load_value(), slice(*edges[index : index + 2])
            part = block if len(rows[span]) == block.shape[0] else block[rows[span] - self.bounds[index]]
            return function(part, *(values[span] for values in by_row))

        with self._libraries.limit(limits=1):
            yield from map_in_threads(apply_function, np.flatnonzero(np.diff(edges)).tolist(), self.threads)

    def replace_blocks(self, function: Callable[[Any], Any]) -> None:
        for index, block in enumerate(self.blocks):
            self.blocks[index] = DiskBlock(function(block.load_value()))
