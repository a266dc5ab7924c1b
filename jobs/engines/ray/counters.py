"""Counters that survive a worker's death: progress within a shard, and attempts at a shard."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any


class CounterActor:
    """An actor on the driver's node."""

    def __init__(self) -> None:
        self.totals: Counter[Hashable] = Counter()

    def add_amount(self, key: Hashable, amount: int) -> int:
        self.totals[key] += amount
        return self.totals[key]

    def pop_total(self, key: Hashable) -> int:
        return self.totals.pop(key, 0)


@dataclass(frozen=True)
class SharedCounter:
    """A namespace in the `CounterActor`, which any worker can increment."""

    actor: Any
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def add_amount(self, amount: float) -> None:
        self.actor.add_amount.remote(self.key, amount)

    def increment_counter(self, name: str) -> int:
        """Increment the counter `name`, and return its new value."""
        import ray

        return int(ray.get(self.actor.add_amount.remote((self.key, name), 1)))

    @contextmanager
    def report_progress(self, advance: Callable[[float], None]) -> Iterator[Callable[[float], None]]:
        import ray

        def poll_total() -> None:
            while not stopped.wait(1):
                advance(ray.get(self.actor.pop_total.remote(self.key)))

        stopped = threading.Event()
        threading.Thread(target=poll_total, daemon=True).start()
        try:
            yield self.add_amount
        finally:
            stopped.set()
