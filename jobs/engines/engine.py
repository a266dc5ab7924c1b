"""The interface between stages and engines: a stage passes picklable functions and items."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TypeVar

from featurizers.models.model import Model
from jobs import terminal
from jobs.engines.placement import find_gpu_problem
from jobs.engines.resources import ActorPool, Node, ResourceRequest
from jobs.spec import Placement

Item = TypeVar("Item")
Result = TypeVar("Result")
ProgressCallback = Callable[[float], None]


class Engine(ExitStack):
    """Leaving its `with` block stops whatever it has started."""

    name: str

    def __init__(self) -> None:
        super().__init__()
        self._gpu_problems: dict[tuple[str, str], str | None] = {}

    @abstractmethod
    def list_nodes(self) -> list[Node]:
        """Return the running nodes, then the nodes that the autoscaler can launch."""

    @abstractmethod
    def place_models(self, models: Sequence[Model], requested: Placement) -> ActorPool:
        """Return the actor pool that runs `models` together."""

    @abstractmethod
    def map_tasks(
        self, function: Callable[[Item], Result], items: Sequence[Item], name: Callable[[Item], str] = str
    ) -> Iterator[Result]:
        """Yield `function(item)` for each item, in any order. The items' names must be unique."""

    @abstractmethod
    def map_actors(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        pool: ActorPool,
        name: Callable[[Item], str] = str,
    ) -> Iterator[Result]:
        """As `map_tasks`, but each actor has its own copy of `function`, which may keep state between items."""

    @abstractmethod
    def submit_task(
        self, function: Callable[[], Result], needs: ResourceRequest, node: Node | None = None
    ) -> Callable[[], Result]:
        """Submit one task, and return a function that waits for its result."""

    def submit_to_pool(self, function: Callable[[], Result], pool: ActorPool) -> Callable[[], Result]:
        """Submit one task that needs the pool's model. On GPUs it goes to an actor that keeps its models loaded."""
        return self.submit_task(function, pool.needs)

    @abstractmethod
    def relay_progress(self, advance: ProgressCallback) -> AbstractContextManager[ProgressCallback]:
        """Provide a picklable function that forwards the workers' progress to `advance`."""

    @abstractmethod
    def get_task_cpus(self, tasks: int = 1) -> int:
        """Return the CPU count that each of `tasks` concurrent tasks should reserve."""

    @property
    def overlaps_cpu_models(self) -> bool:
        """Whether the stages of several CPU models should run at the same time."""
        return False

    def can_use_gpus(self, models: Sequence[Model], pool: ActorPool) -> bool:
        """Return whether all neural `models` can use the pool's GPUs. Print a notice, once, for each that cannot."""
        for model in (model for model in models if model.is_neural):
            if (key := (model.type_name, model.source)) not in self._gpu_problems:
                self._gpu_problems[key] = problem = self.submit_to_pool(partial(find_gpu_problem, model), pool)()
                if problem:
                    terminal.print_notice(f"{model.name} runs on CPUs. There is a GPU, but {problem}")
        return not any(self._gpu_problems.get((model.type_name, model.source)) for model in models)


def run_in_background[Result](function: Callable[[], Result]) -> Callable[[], Result]:
    """Start `function` on a daemon thread, which does not delay Ctrl-C. Return a function that waits for it."""
    outcome: Future[Result] = Future()

    def store_outcome() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=store_outcome, daemon=True).start()
    return outcome.result
