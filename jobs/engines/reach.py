"""Before any work on a cluster: can its nodes write to the output, and read the files that the job needs?"""

import uuid
from collections.abc import Iterable, Mapping
from functools import partial

from featurizers.errors import InputError, get_first_line
from featurizers.models.model import Model
from featurizers.sources.source import Local
from featurizers.storage.location import Location
from jobs.engines.engine import Engine
from jobs.engines.resources import ResourceRequest

_SHARING_ADVICE = "Use a URI such as s3://bucket/..., or a file system that every node mounts at the same path."


def check_node_access(engine: Engine, output_directory: Location, required: Mapping[str, Location]) -> None:
    """`required` maps a description to each file or directory that workers read. Leaves no file behind."""
    marker_file = output_directory / f".reach.{uuid.uuid4().hex[:8]}.partial"
    try:
        marker_file.write_bytes(b"")
    except OSError as error:
        raise InputError(f"Cannot write to {output_directory}: {get_first_line(error)}.") from error
    try:
        probe = partial(_find_access_problem, marker_file, required)
        nodes = [node for node in engine.list_nodes() if node.id and node.cpus]
        probes = {f"The node {node.name}": engine.submit_task(probe, ResourceRequest(0), node) for node in nodes}
        # With no worker yet, this task makes the autoscaler launch one.
        for node, wait in (probes or {"A worker node": engine.submit_task(probe, ResourceRequest())}).items():
            if problem := wait():
                raise InputError(f"{node} {problem}")
    finally:
        marker_file.remove_file()


def locate_local_models(models: Iterable[Model]) -> dict[str, Location]:
    """Return the locations of the models that a node cannot download."""
    return {
        f"the {x.name} model": Location.from_path(x.source)
        for x in models
        if isinstance(x.files.locate_source(), Local)
    }


def _find_access_problem(marker_file: Location, required: Mapping[str, Location]) -> str | None:
    output_directory = marker_file.parent
    try:
        if not marker_file.exists():
            return f"does not see what the driver writes to {output_directory}. {_SHARING_ADVICE}"
        (probe_file := output_directory / f".reach.{uuid.uuid4().hex[:8]}.partial").write_bytes(b"")
        probe_file.remove_file()
    except OSError as error:
        return f"cannot write to {output_directory}: {get_first_line(error)}."
    for description, location in required.items():
        if not location.exists():
            return f"does not have {description} {location}. {_SHARING_ADVICE}"
    return None
