"""Join the Ray cluster that the job was submitted to, or start a private one that stays on this machine."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from featurizers.errors import InputError

_OBJECT_STORE_BYTES = 256 * 2**20
"""Workers exchange files, not objects."""
_MAX_TEMP_PATH_BYTES = 24


def joins_cluster() -> bool:
    """`ray job submit` sets the address."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("local", "")


def check_output_persistence(out: str) -> None:
    """A job works in a temporary copy of the submitted directory, which Ray keeps under `runtime_resources`."""
    if joins_cluster() and "://" not in out:
        path = Path(out).expanduser()
        if not path.is_absolute() or "runtime_resources" in path.parts:
            raise InputError(f"In a Ray job, {out} is lost with the job. Give a URI, or a path that all nodes share.")


@contextmanager
def open_ray_session() -> Iterator[None]:
    """Call before anything imports Ray, which reads some of these variables at import."""
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    with _connect_to_cluster() if joins_cluster() else _start_private_ray():
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.autoscaling_config.actor_pool_util_upscaling_threshold = 1  # our actors take one item at a time
        yield


@contextmanager
def _connect_to_cluster() -> Iterator[None]:
    import ray

    with ray.init():
        yield


@contextmanager
def _start_private_ray() -> Iterator[None]:
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # listen on loopback only
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled",  # Ray would otherwise report once that reporting is off
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        PYTHONUSERBASE=site.getuserbase(),
    )
    import ray

    real_home = str(Path.home())
    # Ray's session directory holds sockets, whose paths may have about 100 bytes.
    temp_root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    temp_root = temp_root if len(os.fsencode(temp_root)) <= _MAX_TEMP_PATH_BYTES else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray-", dir=temp_root, ignore_cleanup_errors=True) as home:
        # Unless their home holds this file, Ray's daemons probe the clouds' metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=home, EMBEDPOOL_REAL_HOME=real_home)
        try:
            ray.init(address="local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, _temp_dir=home)
            restore_home()
            yield
        finally:
            restore_home()
            ray.shutdown()


def restore_home() -> None:
    """Workers inherit the daemons' private home, but need the user's caches and credentials."""
    if home := os.environ.get("EMBEDPOOL_REAL_HOME"):
        os.environ["HOME"] = home
