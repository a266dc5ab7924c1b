"""Keep several cores busy from one process. Arrow, NumPy, SciPy and XLA all release the interpreter lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa


def interleave_streams[Item](streams: Sequence[Iterator[Item]], ahead: int) -> Iterator[Item]:
    """Yield an item of each stream in turn. Each stream has a thread that prefetches `ahead` items."""
    workers = [(ThreadPoolExecutor(1), stream) for stream in streams]
    pending = deque((thread, stream, thread.submit(next, stream, None)) for thread, stream in workers * ahead)
    try:
        while pending:
            thread, stream, future = pending.popleft()
            if (item := future.result()) is not None:
                pending.append((thread, stream, thread.submit(next, stream, None)))
                yield item
    finally:
        for thread, _ in workers:
            thread.shutdown(cancel_futures=True)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """Yield results in order. A sequence is submitted at once; another iterable is read one item per thread ahead."""
    thread_count = min(pa.cpu_count(), 4) if thread_count is None else max(thread_count, 1)
    if isinstance(items, Sequence) and min(thread_count, len(items)) < 2:  # starting a thread would only add latency
        yield from map(function, items)
        return
    max_pending, pending = len(items) if isinstance(items, Sequence) else thread_count, deque[Future[Result]]()
    pool = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max_pending:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)  # an error or Ctrl-C must not wait for the queued items
