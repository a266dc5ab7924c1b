"""Data-parallel work: rank 0 broadcasts each request, and every member computes its response from its own data."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from featurizers.storage.location import Location
from jobs.engines.ray import worker
from jobs.engines.resources import ResourceRequest


@dataclass
class Member:
    rank: int
    of: int
    threads: int
    kept: Any = None


Ask = Callable[[Callable[[Member], Any]], list[Any]]
"""Returns every member's response, ordered by rank."""


def run_locally[Result](lead: Callable[[Ask], Result], threads: int) -> Result:
    """Run `lead` with this process as the only member."""
    member = Member(0, 1, threads)
    return lead(lambda request: [request(member)])


def run_on_ray_train[Result](
    lead: Callable[[Ask], Result], needs: ResourceRequest, members: int, scratch: Location
) -> Result:
    """Ray Train spreads the members over nodes, and starts them all again if one is lost."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    pickled = pickle.dumps(lead)
    trainer = DataParallelTrainer(
        lambda: _run_member(pickled, needs),
        scaling_config=ScalingConfig(
            num_workers=members,
            resources_per_worker={"CPU": needs.cpus, "memory": needs.memory},
            placement_strategy="SPREAD",
        ),
        run_config=RunConfig(
            name=scratch.name,
            storage_path=scratch.parent.path,
            storage_filesystem=scratch.system,
            failure_config=FailureConfig(max_failures=worker.TRIES - 1),
        ),
    )
    try:
        return worker.unpickle_outcome(trainer.fit().return_value)
    finally:
        scratch.remove_directory()


def _run_member(lead: bytes, needs: ResourceRequest) -> bytes | None:
    import ray
    from ray.train.collective import broadcast_from_rank_zero as broadcast
    from ray.util.queue import Queue

    worker.prepare_worker(needs)
    context = ray.train.get_context()
    member = Member(context.get_world_rank(), context.get_world_size(), min(needs.cpus, os.cpu_count() or 1))
    responses = broadcast(None if member.rank else Queue(actor_options={"num_cpus": 0}))
    if member.rank:
        while requests := broadcast(None):
            responses.put((member.rank, worker.pickle_outcome(partial(ray.get(requests[0]), member))))
        return None

    def ask_members(request: Callable[[Member], Any]) -> list[Any]:
        broadcast(references := [ray.put(request)])  # broadcasts are size-limited, so send a reference
        own_response = request(member)
        others = sorted(responses.get() for _ in range(1, member.of))
        references.clear()
        return [own_response, *(worker.unpickle_outcome(response) for _, response in others)]

    outcome = worker.pickle_outcome(partial(pickle.loads(lead), ask_members))
    broadcast([])
    return outcome
