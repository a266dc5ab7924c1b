"""The worker's side of a task: environment, attempt limit and error transport."""

import os
import pickle
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

from featurizers.errors import InputError
from jobs.engines.ray.counters import SharedCounter
from jobs.engines.ray.session import restore_home
from jobs.engines.resources import ResourceRequest

TRIES = 3
_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_assignment = {"gpus": "", "node": "local"}
_thread_state = threading.local()


class Call:
    """A function for named, pickled items. Ray Data calls it with batches of them."""

    def __init__(self, function: bytes, needs: ResourceRequest, attempts: SharedCounter) -> None:
        self.pickled, self.needs, self.attempts, self.__name__ = function, needs, attempts, "Call"

    @cached_property
    def loaded_function(self) -> Callable[[Any], Any]:
        """Unpickled on first use, so that a crash while importing counts as an attempt too."""
        prepare_worker(self.needs)
        return _load_function(self.pickled)

    def __call__(self, batch: Any) -> Any:
        import pyarrow as pa

        results = [self.run_attempt(**row) for row in batch.to_pylist()]
        return pa.table({"result": pa.array(results, pa.large_binary())})

    def run_attempt(self, name: str, item: bytes) -> bytes:
        """Return the pickled outcome of the function for `item`."""
        if self.attempts.increment_counter(name) > TRIES:
            message = f"{TRIES} workers in turn died on {name}. Most often they ran out of memory; run.log has Ray's"
            return pickle.dumps(InputError(f"{message} messages. The finished shards are kept."))
        return pickle_outcome(lambda: self.loaded_function(pickle.loads(item)))


def _load_function(function: bytes) -> Any:
    """A thread's next task of the same stage then finds whatever the function has loaded."""
    if getattr(_thread_state, "pickled", None) != function:
        _thread_state.function, _thread_state.pickled = pickle.loads(function), function
    return _thread_state.function


def run_task(function: bytes, needs: ResourceRequest) -> bytes:
    prepare_worker(needs)
    return pickle_outcome(pickle.loads(function))


def prepare_worker(needs: ResourceRequest) -> None:
    import ray

    restore_home()
    _assignment["node"] = ray.get_runtime_context().get_node_id()
    _assignment["gpus"] = (_assignment["gpus"] or os.environ.get(_VISIBLE_DEVICES, "")) if needs.gpus else ""
    # Ray leaves all GPUs visible to a worker that asked for none.
    os.environ[_VISIBLE_DEVICES] = "" if needs.device == "cpu" else _assignment["gpus"]


def get_assigned_gpus() -> str:
    return _assignment["gpus"]


def get_node_id() -> str:
    return _assignment["node"]


def pickle_outcome(function: Callable[[], Any]) -> bytes:
    """Return the pickled result, or the pickled user error, which Ray would otherwise wrap in a traceback."""
    try:
        return pickle.dumps(function(), pickle.HIGHEST_PROTOCOL)
    except (InputError, OSError) as error:
        return pickle.dumps(error)


def unpickle_outcome(outcome: bytes) -> Any:
    if isinstance(result := pickle.loads(outcome), Exception):
        raise result
    return result
