"""How many actors a model gets, and what each of them reserves."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from featurizers.errors import InputError
from featurizers.models.model import Model
from jobs.engines.resources import ActorPool, Node, ResourceRequest
from jobs.spec import Placement

ACTOR_BYTES = 3 * 2**30
_MAX_THREADS = 4
"""For a neural model on CPUs. Threads share one copy of the weights, but more than a few scale poorly."""

_loading = threading.Lock()
"""A GPU actor runs two tasks at once, and they must not both load a model."""
_claimed_model_types: set[str] = set()


def place_models(models: Sequence[Model], requested: Placement, nodes: Sequence[Node]) -> ActorPool:
    """Return the actor pool for `models`. Launchable nodes count, so that the autoscaler launches them."""
    worker_nodes = [node for node in nodes if node.cpus]
    cpu_nodes = [node for node in worker_nodes if node.id or not node.gpus]
    if not any(model.is_neural for model in models):
        return ActorPool(ResourceRequest(), max(sum(node.cpus for node in cpu_nodes), 1), grows=True)
    share = requested.gpus_per_actor
    if share is None:
        share = float(any(node.gpus for node in worker_nodes))
    if share:
        return _place_on_gpus(share, requested, [node for node in worker_nodes if node.gpus])
    memory = min([ACTOR_BYTES, *(node.memory for node in cpu_nodes)])
    threads = min([_MAX_THREADS, *(node.cpus for node in cpu_nodes)])
    if requested.actors:
        threads = max(min(threads, sum(node.cpus for node in cpu_nodes) // requested.actors), 1)
    capacity = sum(min(x.cpus // threads, x.memory // memory if memory else x.cpus) for x in cpu_nodes)
    needs = ResourceRequest(threads, 0, memory, own_process=True, device=requested.device)
    return ActorPool(needs, requested.actors or max(capacity, 1), grows=not requested.actors)


def _place_on_gpus(share: float, requested: Placement, nodes: Sequence[Node]) -> ActorPool:
    """These actors last for the whole job, so they reserve only their GPU: CPUs or memory would block other stages."""
    capacities = [node.gpus * int(1 / share) for node in nodes]
    threads = min((node.cpus // capacity for node, capacity in zip(nodes, capacities, strict=True)), default=1)
    needs = ResourceRequest(0, share, own_process=True, device=requested.device, threads=max(threads, 1))
    return ActorPool(needs, requested.actors or max(sum(capacities), 1), grows=not requested.actors)


def find_gpu_problem(model: Model) -> str | None:
    with _loading:
        return model.runtime.find_gpu_problem()


@contextmanager
def claim_resources(models: Sequence[Model], needs: ResourceRequest) -> Iterator[None]:
    """In a worker, around the loading of `models`: keep to the reservation, and refuse to leave a GPU idle."""
    with _loading if needs.own_process else nullcontext():
        for model in models if needs.own_process else ():
            if model.is_neural and needs.uses_gpu and (problem := model.runtime.find_gpu_problem()):
                raise InputError(f"A worker was given a GPU, but {problem} To run on CPUs, pass --gpus-per-actor 0.")
            if model.type_name not in _claimed_model_types:  # a runtime's threads can be set only once
                model.runtime.claim_hardware(needs.threads or needs.cpus, needs.uses_gpu)
                _claimed_model_types.add(model.type_name)
        yield
