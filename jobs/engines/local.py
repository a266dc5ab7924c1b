"""The engine for small jobs: threads of this process. Arrow, NumPy and the neural runtimes release the GIL."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from multiprocessing.pool import ThreadPool

import psutil
import pyarrow as pa

from featurizers.errors import InputError
from featurizers.gpus import count_gpus
from featurizers.models.model import Model
from jobs.engines.engine import Engine, Item, ProgressCallback, Result
from jobs.engines.resources import ActorPool, Node, ResourceRequest
from jobs.spec import Placement


class LocalEngine(Engine):
    name = "local"

    def __init__(self) -> None:
        super().__init__()
        self.cpus = pa.cpu_count()
        self._running_task = threading.Lock()

    @cached_property
    def gpu_count(self) -> int:
        """The NVIDIA GPUs that this process may use. The engine itself uses only the first."""
        return count_gpus()

    def count_usable_gpus(self, models: Sequence[Model]) -> int:
        """Return 0 unless there are neural `models`, and all have their GPU libraries. Imports none of these."""
        neural = [model for model in models if model.is_neural]
        return self.gpu_count if neural and all(model.runtime.has_gpu_modules for model in neural) else 0

    def list_nodes(self) -> list[Node]:
        return [Node(self.cpus, self.gpu_count, psutil.virtual_memory().total, "local", "this machine")]

    def place_models(self, models: Sequence[Model], requested: Placement) -> ActorPool:
        """A neural model gets one actor, because its runtime is multi-threaded."""
        if not any(model.is_neural for model in models):
            return ActorPool(ResourceRequest(), self.cpus)
        if requested.needs_ray:
            raise InputError("--actors, --gpus-per-actor and --device place Ray's actors. Leave out --engine local.")
        if requested.gpus_per_actor == 0:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        elif self.gpu_count and self.can_use_gpus(
            models, pool := ActorPool(ResourceRequest(self.cpus, 1, own_process=True), 1)
        ):
            return pool
        return ActorPool(ResourceRequest(self.cpus), 1)

    def map_tasks(
        self, function: Callable[[Item], Result], items: Sequence[Item], name: Callable[[Item], str] = str
    ) -> Iterator[Result]:
        return _map_in_daemon_threads(function, items, self.cpus)

    def map_actors(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        pool: ActorPool,
        name: Callable[[Item], str] = str,
    ) -> Iterator[Result]:
        thread_state = threading.local()

        def call_copy(item: Item) -> Result:
            if not hasattr(thread_state, "function"):
                thread_state.function = copy.copy(function)
            return thread_state.function(item)

        return _map_in_daemon_threads(call_copy, items, pool.actors * pool.tasks_per_actor)

    def submit_task(
        self, function: Callable[[], Result], needs: ResourceRequest, node: Node | None = None
    ) -> Callable[[], Result]:
        """CPU tasks run one at a time, each when its result is asked for."""

        def run_task() -> Result:
            with nullcontext() if needs.gpus else self._running_task:
                return function()

        return run_task

    def relay_progress(self, advance: ProgressCallback) -> AbstractContextManager[ProgressCallback]:
        return nullcontext(advance)

    def get_task_cpus(self, tasks: int = 1) -> int:
        return self.cpus


def _map_in_daemon_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
    """This pool's threads, unlike an executor's, do not keep Ctrl-C waiting."""
    if min(threads, len(items)) < 2:
        yield from map(function, items)
        return
    with ThreadPool(min(threads, len(items))) as pool:
        yield from pool.imap_unordered(function, items)
