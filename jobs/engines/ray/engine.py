"""The engine that runs work on Ray."""

from __future__ import annotations

import operator
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from featurizers.errors import InputError, get_first_line
from featurizers.models.model import Model
from jobs.engines.engine import Engine, Item, ProgressCallback, Result
from jobs.engines.placement import place_models
from jobs.engines.ray import worker
from jobs.engines.ray.counters import CounterActor, SharedCounter
from jobs.engines.ray.gpu_actors import GpuActor, GpuActors
from jobs.engines.ray.session import joins_cluster, open_ray_session
from jobs.engines.resources import ActorPool, Node, ResourceRequest, list_launchable_nodes
from jobs.spec import Placement

_UNLIMITED = -1
"""Ray Data also retries without limit. `Call` counts the attempts, so that its error can name the shard."""
_CPUS_FOR_OVERLAP = 8
"""With fewer CPUs, one model's stages occupy them all, and the cheapest model should finish first."""


class RayEngine(Engine):
    """Starts Ray when first given work, so that a run with nothing left to do starts none."""

    name = "Ray"

    def __init__(self) -> None:
        super().__init__()
        self._gpu_actors = GpuActors()
        self._counter_lock = threading.Lock()

    @cached_property
    def ray(self) -> Any:
        try:
            self.enter_context(open_ray_session())
        except Exception as error:  # Ray has many, from bad addresses to refused tokens
            raise InputError(f"Cannot start or reach Ray: {get_first_line(error)}.") from error
        import ray

        return ray

    @property
    def is_started(self) -> bool:
        return "ray" in vars(self)

    def list_nodes(self) -> list[Node]:
        alive = [node for node in self.ray.nodes() if node["Alive"]]
        running = [Node.from_resources(node["Resources"], node["NodeID"], node["NodeManagerAddress"]) for node in alive]
        return running + (list_launchable_nodes(running) if joins_cluster() else [])

    def place_models(self, models: Sequence[Model], requested: Placement) -> ActorPool:
        """Fall back to CPUs if a model cannot use the GPUs, unless they were requested or must be launched."""
        pool = place_models(models, requested, nodes := self.list_nodes())
        is_optional = requested.gpus_per_actor is None and all(node.id for node in nodes if node.gpus)
        if pool.needs.uses_gpu and is_optional and not self.can_use_gpus(models, pool):
            return place_models(models, replace(requested, gpus_per_actor=0), nodes)
        return pool

    def get_task_cpus(self, tasks: int = 1) -> int:
        return max(max(node.cpus for node in self.list_nodes() if node.id) // tasks, 1)

    @property
    def overlaps_cpu_models(self) -> bool:
        return sum(node.cpus for node in self.list_nodes() if node.id) >= _CPUS_FOR_OVERLAP

    def map_tasks(
        self, function: Callable[[Item], Result], items: Sequence[Item], name: Callable[[Item], str] = str
    ) -> Iterator[Result]:
        """Stateless Ray Data tasks."""
        call = worker.Call(pickle.dumps(function), ResourceRequest(), self._create_counter())
        return self._map_with_ray_data(call, items, name, num_cpus=1)

    def map_actors(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        pool: ActorPool,
        name: Callable[[Item], str] = str,
    ) -> Iterator[Result]:
        """Ray Data actors, or on GPUs the actors that last for the job."""
        if pool.needs.gpus:
            call = worker.Call(pickle.dumps(function), pool.needs, self._create_counter())
            return self._gpu_actors.map_tasks(call, {name(item): item for item in items}, pool)
        # Actors that find no room wait for it, which is what makes the autoscaler add nodes.
        min_size = min(pool.actors, len(items))
        max_size = len(items) if pool.grows and joins_cluster() else min_size
        return self._map_with_ray_data(
            worker.Call,
            items,
            name,
            fn_constructor_args=(pickle.dumps(function), pool.needs, self._create_counter()),
            compute=self.ray.data.ActorPoolStrategy(
                min_size=min_size, max_size=max_size, max_tasks_in_flight_per_actor=1
            ),
            **pool.needs.get_ray_options(),
        )

    def submit_task(
        self, function: Callable[[], Result], needs: ResourceRequest, node: Node | None = None
    ) -> Callable[[], Result]:
        """A Ray task, which starts at once."""
        options = needs.get_ray_options() | (_get_node_affinity(node.id) if node else {})
        task = self.ray.remote(max_retries=worker.TRIES - 1, max_calls=int(needs.own_process), **options)
        reference = task(worker.run_task).remote(pickle.dumps(function), needs)
        return partial(self._wait_for_result, reference)

    def submit_to_pool(self, function: Callable[[], Result], pool: ActorPool) -> Callable[[], Result]:
        if not pool.needs.gpus:
            return super().submit_to_pool(function, pool)
        call = worker.Call(pickle.dumps(operator.call), pool.needs, self._create_counter())
        return self._gpu_actors.submit_task(call, "a task on a GPU", function, pool)

    def reserve_each_gpu(
        self, needs: ResourceRequest, node: Node
    ) -> list[Callable[[Callable[[], Any]], Callable[[], Any]]]:
        """Return a `submit` function for each of the node's GPUs. They stay reserved until the engine is closed."""

        def submit_to_actor(actor: Any, function: Callable[[], Result]) -> Callable[[], Result]:
            return partial(self._wait_for_result, actor.run_task.remote(worker.run_task, pickle.dumps(function), needs))

        actor_class = self.ray.remote(**needs.get_ray_options() | _get_node_affinity(node.id))(GpuActor)
        actors = [actor_class.remote() for _ in range(node.gpus)]
        self.callback(actors.clear)
        return [partial(submit_to_actor, actor) for actor in actors]

    def relay_progress(self, advance: ProgressCallback) -> AbstractContextManager[ProgressCallback]:
        return self._create_counter().report_progress(advance)

    def _create_counter(self) -> SharedCounter:
        with self._counter_lock:
            return SharedCounter(self._counter_actor)

    @cached_property
    def _counter_actor(self) -> Any:
        affinity = _get_node_affinity(self.ray.get_runtime_context().get_node_id())
        return self.ray.remote(num_cpus=0, max_restarts=_UNLIMITED, max_task_retries=_UNLIMITED, **affinity)(
            CounterActor
        ).remote()

    def _wait_for_result(self, reference: Any) -> Any:
        return worker.unpickle_outcome(self.ray.get(reference))

    def _map_with_ray_data(
        self, call: Any, items: Sequence[Item], name: Callable[[Item], str], **options: Any
    ) -> Iterator[Any]:
        if not items:
            return
        import pyarrow as pa

        blocks = [pa.table({"name": [name(item)], "item": [pickle.dumps(item)]}) for item in items]
        mapped = self.ray.data.from_blocks(blocks).map_batches(call, batch_size=1, batch_format="pyarrow", **options)
        for batch in mapped.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from map(worker.unpickle_outcome, batch["result"].to_pylist())


def _get_node_affinity(node_id: str) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}
