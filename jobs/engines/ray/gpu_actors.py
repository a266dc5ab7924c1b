"""Actors that keep their GPU, and the models on it, from one stage to the next. Ray Data's actors end with a stage."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from jobs.engines.engine import run_in_background
from jobs.engines.ray import worker
from jobs.engines.ray.session import joins_cluster
from jobs.engines.resources import ActorPool

_START_TIMEOUT_SECONDS = 10
"""How long the first tasks wait for all actors, so that they are shared evenly. Nodes that must launch take longer."""


class GpuActor:
    def run_task(self, function: Callable[..., bytes], *arguments: Any) -> bytes:
        return function(*arguments)


@dataclass(eq=False)
class _Actor:
    handle: Any
    is_ready: bool = False
    running_count: int = 0
    finished_count: int = 0


@dataclass(frozen=True)
class _Task:
    call: worker.Call
    name: str
    item: bytes
    outcome: Future[bytes] = field(default_factory=Future)


class GpuActors:
    """One group for all models of a job. Tasks go only to running actors, so none waits for a node that never comes."""

    def __init__(self) -> None:
        self._actors: list[_Actor] = []
        self._queue: deque[_Task] = deque()
        self._lock = threading.RLock()

    def submit_task(self, call: worker.Call, name: str, item: Any, pool: ActorPool) -> Callable[[], Any]:
        """Queue one task, ahead of any batches."""
        task = _Task(call, name, pickle.dumps(item))
        with self._lock:
            self._start_actors(0 if self._actors else pool.actors, pool)
            self._queue.appendleft(task)
            self._dispatch_tasks(pool)
        return lambda: worker.unpickle_outcome(task.outcome.result())

    def map_tasks(self, call: worker.Call, items: Mapping[str, Any], pool: ActorPool) -> Iterator[Any]:
        """Yield the results of the named `items` in any order. Afterwards, release all actors but one."""
        import ray

        tasks = [_Task(call, name, pickle.dumps(item)) for name, item in items.items()]
        with self._lock:
            self._start_actors(min(pool.actors, len(tasks)) - len(self._actors), pool)
            starting = [actor.handle.__ray_ready__.remote() for actor in self._actors if not actor.is_ready]
        if starting:
            ray.wait(starting, num_returns=len(starting), timeout=_START_TIMEOUT_SECONDS)
        with self._lock:
            self._queue.extend(tasks)
            self._dispatch_tasks(pool)
        try:
            for outcome in as_completed(task.outcome for task in tasks):
                yield worker.unpickle_outcome(outcome.result())
        finally:
            with self._lock:
                self._queue = deque(task for task in self._queue if task.call is not call)
                if not self._queue:  # an idle GPU node costs money, and the remaining tasks need one actor
                    self._actors.sort(key=lambda actor: (actor.is_ready, actor.finished_count), reverse=True)
                    for actor in [actor for actor in self._actors[1:] if not actor.running_count]:
                        self._actors.remove(actor)
                        ray.kill(actor.handle)

    def _start_actors(self, count: int, pool: ActorPool) -> None:
        import ray

        actor_class = ray.remote(max_restarts=-1, max_concurrency=pool.tasks_per_actor, **pool.needs.get_ray_options())
        for _ in range(count):
            self._actors.append(actor := _Actor(actor_class(GpuActor).remote()))
            run_in_background(partial(self._wait_until_ready, actor, pool))

    def _wait_until_ready(self, actor: _Actor, pool: ActorPool) -> None:
        import ray

        try:
            ray.get(actor.handle.__ray_ready__.options(max_task_retries=-1).remote())
        except Exception as error:  # it was released, or Ray cannot start it
            with self._lock:
                self._actors = [other for other in self._actors if other is not actor]
                while self._queue and not self._actors:
                    self._queue.pop().outcome.set_exception(error)
        else:
            with self._lock:
                actor.is_ready = True
                self._dispatch_tasks(pool)

    def _dispatch_tasks(self, pool: ActorPool) -> None:
        """Give queued tasks to the least busy actors. An actor gets a second task only if every other will get one."""
        while self._queue and (ready := [actor for actor in self._actors if actor.is_ready]):
            actor = min(ready, key=lambda actor: (actor.running_count, -actor.finished_count))
            starting_count = len(self._actors) - len(ready)
            if actor.running_count >= (pool.tasks_per_actor if len(self._queue) > starting_count else 1):
                # An actor that finds no free GPU waits for one, which makes the autoscaler add a node.
                self._start_actors(int(pool.grows and joins_cluster() and not starting_count), pool)
                return
            actor.running_count += 1
            run_in_background(partial(self._run_task, actor, self._queue.popleft(), pool))

    def _run_task(self, actor: _Actor, task: _Task, pool: ActorPool) -> None:
        import ray

        try:
            task.outcome.set_result(ray.get(actor.handle.run_task.remote(task.call.run_attempt, task.name, task.item)))
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
            with self._lock:  # `Call` limits the attempts
                actor.is_ready = False
                self._queue.appendleft(task)
            run_in_background(partial(self._wait_until_ready, actor, pool))
        except Exception as error:
            task.outcome.set_exception(error)
        with self._lock:
            actor.running_count -= 1
            actor.finished_count += 1
            self._dispatch_tasks(pool)
