"""Find the methods of a plan that cannot be installed or downloaded, or that exceed the disk space or memory."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.filesize import decimal

from featurizers.errors import InputError, MissingExtraError
from featurizers.models.model import Method, Model
from featurizers.models.registry import group_by_model
from featurizers.sources.source import DownloadError
from featurizers.storage.cache import get_cache_root
from jobs.corpus.corpus import BYTES_PER_WORD
from jobs.engines.ray.session import joins_cluster
from jobs.engines.resources import Node
from jobs.planning.footprints import MEMORY_SHARE, CorpusSize, get_max_node_memory, get_task_memory_limit
from jobs.planning.plan import Plan
from jobs.terminal import print_message


@dataclass
class DiskBudget:
    """The free space on this machine's disks, less the reservations."""

    free_bytes: dict[int, int] = field(default_factory=dict)
    """By device."""

    def reserve_bytes(self, path: Path, size: int) -> str | None:
        """Reserve `size` bytes at `path`. Return the reason if they are not free."""
        existing = next(candidate for candidate in (path, *path.parents) if candidate.exists())
        device = existing.stat().st_dev
        if size > (free := self.free_bytes.setdefault(device, shutil.disk_usage(existing).free)):
            return f"needs about {decimal(size)} in {path}, and {decimal(free)} is free"
        self.free_bytes[device] -= size
        return None


def check_download(model: Model, disk_budget: DiskBudget, offline: bool) -> None:
    """Announce a model's download, or raise `DownloadError`."""
    if (source := model.files.locate_source()).needs_download:
        if offline:
            raise DownloadError(f"{source.name} is not on this machine.", "needs a download, and this run is --offline")
        size = source.get_download_size()
        if problem := disk_budget.reserve_bytes(source.get_download_directory(), size):
            raise DownloadError(f"The download of {source.name} {problem}.", problem)
        suffix = f" ({decimal(size)})" if size else ""
        print_message(f"To download: the {model.type_name} model {source.name}{suffix}.")


def find_infeasible_methods(plan: Plan, nodes: Sequence[Node]) -> Iterator[tuple[str, str]]:
    """Yield the name of each optional method that cannot be built, with the reason. Raise for any other method."""
    request, size, disk_budget = plan.request, CorpusSize.from_corpus(plan.corpus), DiskBudget()
    if size.solver_memory > MEMORY_SHARE * (memory := get_max_node_memory(nodes)):
        raise InputError(
            f"Training on {size.training.texts:,} rows in {size.class_count:,} classes needs about "
            f"{decimal(size.solver_memory)} in one task, over {MEMORY_SHARE:.0%} of the node's {decimal(memory)}. "
            "Use --limit."
        )
    optional, root = request.optional_methods, request.directory.root
    if request.previous and not plan.conflict_reason:  # leaving out a finished method would lose it
        optional -= {method.name for method in request.previous.list_finished_methods("classifier")}
    current_paths = plan.file_sizes.keys() - {file.path for files in plan.outdated_ids.values() for file in files}

    def reserve_output_bytes(byte_count: int) -> str | None:
        return disk_budget.reserve_bytes(Path(root.path), byte_count) if root.is_local else None

    def find_disk_problem(method: Method) -> str | None:
        prefix = f"{request.directory.get_features_directory(method.name).path}/"
        byte_count = method.model.cost.estimate_feature_bytes(method, size.whole)
        written = sum(plan.file_sizes[path] for path in current_paths if path.startswith(prefix))
        if plan.will_build("features", method.name) and (problem := reserve_output_bytes(max(byte_count - written, 0))):
            return problem
        matrix_bytes = size.estimate_matrix_bytes(byte_count) if plan.will_build("classifier", method.name) else 0
        if matrix_bytes <= get_task_memory_limit(request.spec.task_memory, nodes) or joins_cluster():
            return None
        # A sharded matrix occupies the disk only during its training, so the reservation is made in a copy.
        return DiskBudget(dict(disk_budget.free_bytes)).reserve_bytes(get_cache_root(), matrix_bytes // 2)

    freed_bytes = sum(plan.file_sizes[file.path] for files in plan.outdated_files.values() for file in files)
    reserve_output_bytes(BYTES_PER_WORD * size.whole.words - freed_bytes)
    for model, methods in group_by_model(plan.unfinished_methods).items():
        try:
            model.runtime.check_installation()
            check_download(model, disk_budget, request.spec.offline)
        except (MissingExtraError, DownloadError) as error:
            if any(method.name not in optional for method in methods):
                raise
            yield from ((method.name, error.reason) for method in methods)
            continue
        for method in methods:
            if problem := find_disk_problem(method):
                if method.name not in optional:
                    raise InputError(f"{method.name} {problem}. Free disk space, or use --limit.")
                yield method.name, problem
