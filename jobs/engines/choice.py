"""Which engine a job runs on."""

from contextlib import ExitStack
from math import inf

from jobs.engines.engine import Engine
from jobs.engines.local import LocalEngine
from jobs.engines.ray.engine import RayEngine
from jobs.engines.ray.session import joins_cluster
from jobs.spec import Placement

_MAX_LOCAL_SECONDS = 300
"""In a longer job, Ray's start is negligible, and its retries are worth having."""


class Engines(ExitStack):
    """Both engines of one command. Ray starts only when it is given work."""

    def __init__(self) -> None:
        super().__init__()
        self.local, self.ray = self.enter_context(LocalEngine()), self.enter_context(RayEngine())

    def choose_engine(self, requested: Placement, local_seconds: float, ray_seconds: float = inf) -> Engine:
        """Return the faster engine for a job, or Ray if `local_seconds` exceeds `_MAX_LOCAL_SECONDS`."""
        if requested.engine != "auto":
            return self.ray if requested.engine == "ray" else self.local
        is_large = local_seconds > min(ray_seconds, _MAX_LOCAL_SECONDS)
        return self.ray if is_large or requested.needs_ray or joins_cluster() or self.ray.is_started else self.local
