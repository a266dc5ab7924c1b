"""Make `os.fork` wait until no other thread is in native code whose locks the child would inherit locked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Lock


class ForkGuard:
    _thread_count: int

    def __init__(self) -> None:
        self._used = False
        self._reset_locks()
        os.register_at_fork(
            before=self._wait_until_idle, after_in_parent=self._release_entry, after_in_child=self._reset_locks
        )

    @contextmanager
    def block_forks(self) -> Iterator[None]:
        """Any number of threads can be in this block. It is not reentrant."""
        with self._entry, self._idle:
            self._used, self._thread_count = True, self._thread_count + 1
        try:
            yield
        finally:
            with self._idle:
                self._thread_count -= 1
                self._idle.notify_all()

    def _wait_until_idle(self) -> None:
        self._entry.acquire()
        with self._idle:
            self._idle.wait_for(lambda: not self._thread_count)

    def _release_entry(self) -> None:
        self._entry.release()

    def _reset_locks(self) -> None:
        self._entry, self._idle, self._thread_count = Lock(), Condition(), 0
        self.threads_lost = self._used
        """Whether this process was forked after the library had started its threads, which a child does not inherit."""
