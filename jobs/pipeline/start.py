"""Start a run: create and check its plan, then lock and prepare its directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from featurizers.errors import InputError
from featurizers.models.registry import group_by_model
from featurizers.saved.layout import RunFiles
from featurizers.storage.location import Location
from featurizers.text.vocabulary import WORDS
from jobs import terminal
from jobs.corpus.additions import store_additions
from jobs.corpus.corpus import Corpus
from jobs.engines.choice import Engines
from jobs.engines.engine import Engine
from jobs.engines.ray.session import joins_cluster
from jobs.engines.reach import check_node_access, locate_local_models
from jobs.pipeline.run import Run
from jobs.planning.announcing import announce_left_out, announce_plan
from jobs.planning.feasibility import find_infeasible_methods
from jobs.planning.footprints import CorpusSize
from jobs.planning.plan import Plan
from jobs.planning.request import Request
from jobs.store.directory import RunDirectory
from jobs.store.lock import lock_directory
from jobs.store.manifest import COLUMN_KEYS, Manifest, read_manifest, write_manifest
from jobs.store.store import Store
from jobs.store.verification import find_damaged_files


def choose_reading_engine(request: Request, engines: Engines) -> Engine:
    """Large data is read on Ray, unless the run may have nothing left to build."""
    is_finished = request.previous and all(record.bytes is not None for record in request.previous.stored.values())
    return engines.choose_engine(
        request.spec.placement, 0 if is_finished or request.spec.data.dry_run else float("inf")
    )


def plan_run(request: Request, corpus: Corpus, engines: Engines, metric_key: str = "") -> Plan:
    """Create, check and print the plan, and write nothing. `metric_key` is empty if nothing is trained."""
    request = request.select_methods(corpus)
    spec, sizes = request.spec, request.directory.list_file_sizes()
    settings, models = request.create_settings(corpus, metric_key), request.resolve_models(corpus)
    plan = Plan(request, corpus, settings, models, sizes, [], engines.local)
    if request.previous:  # a damaged file counts as missing, so that its artifact is rebuilt
        damaged = {x.path: x for x in find_damaged_files(request.directory, request.previous, sizes)}
        damaged = {path: file for path, file in damaged.items() if path not in plan.input_paths}
        sizes = {path: size for path, size in sizes.items() if path not in damaged}
        plan = replace(plan, file_sizes=sizes, damaged_files=list(damaged.values()))
    if any(x.stage == "component" or x.id == f"vocabulary/{WORDS}" for x in plan.missing_artifacts):
        plan = replace(plan, settings=replace(settings, frozen_key=""))  # they can only be fitted on today's data
    plan.check_overwrites()
    if spec.methods and request.has_stack and not plan.has_stack:
        raise InputError("stack needs at least two other methods to combine.")
    for model in group_by_model(plan.unfinished_methods):
        if model.digest and not model.files.locate_source().needs_download:
            model.files.validate_model()
    if plan.unfinished_methods:
        nodes = (engines.choose_engine(spec.placement, 0) if joins_cluster() else engines.local).list_nodes()
        left_out = request.left_out | dict(find_infeasible_methods(plan, nodes))
        plan = replace(plan, request=replace(request, left_out=left_out))
    if request.language:
        terminal.print_message(f"Language: {request.language}.")
    if spec.update and settings.no_texts and any(x.model.is_pretrained for x in plan.unfinished_methods):
        terminal.print_notice("A --no-texts run keeps no features, so every text is embedded again.")
    announce_left_out(plan.request.left_out)
    if not plan.methods:
        raise InputError("No method fits on this machine. Free disk space, or use --limit.")
    engine, seconds, cpu_count, gpu_count = _choose_engine(plan, engines)
    announce_plan(plan, seconds, cpu_count, gpu_count)
    return replace(plan, engine=engine)


@contextmanager
def open_run(plan: Plan) -> Iterator[Run]:
    """Lock the run directory and remove its outdated files. Commit the run unless the block raises an error."""
    request, reused_files = plan.request, None
    directory = RunDirectory(request.directory.root.inherit_permissions(plan.corpus.files))
    if request.spec.reuse and request.reused:
        reused_files = RunFiles(Location.from_path(request.spec.reuse), request.reused.checksums)
    if joins_cluster() and plan.engine.name != "local" and plan.missing_artifacts:
        required = {"the run to reuse": reused_files.root} if reused_files else {}
        check_node_access(
            plan.engine, directory.root, required | locate_local_models(group_by_model(plan.unfinished_methods))
        )
    with lock_directory(directory.root):
        if read_manifest(directory) != request.previous:
            raise InputError(f"Another run has just written to {directory.root}. Run the command again.")
        if not request.previous:  # marks the directory as a run's, before any other file
            write_manifest(directory, _create_manifest(plan))
        store_additions(plan.corpus.additions, directory.additions_directory, plan.settings.no_texts)
        if not request.history:
            directory.history_file.remove_file()
        store = Store(directory, _create_manifest(plan), reused_files or directory, set(plan.kept_artifacts))
        if request.previous:
            _remove_outdated_files(plan, store, request.previous)
        directory.clean_files()
        write_manifest(directory, store.manifest)
        directory.manifest_backup.remove_file()
        directory.inputs_file.write_json(request.spec.data.listed)
        with terminal.write_library_log(directory.root / "run.log"):
            yield (run := Run(plan, store))
            store.commit_run(run.failures)


def _create_manifest(plan: Plan) -> Manifest:
    shard_counts = {name: len(split.shards) for name, split in plan.corpus.splits.items()}
    columns = {key: getattr(plan.corpus.columns, key) for key in COLUMN_KEYS}
    manifest = Manifest(plan.settings, shard_counts, columns, dict(plan.unchanged_models))
    if previous := plan.request.previous:
        manifest.stored = {name: record for name, record in previous.stored.items() if name not in plan.outdated_ids}
        manifest.checksums = dict(previous.checksums)
        manifest.random_split = previous.random_split
        manifest.status = "running" if plan.missing_artifacts else previous.status
    return manifest


def _remove_outdated_files(plan: Plan, store: Store, previous: Manifest) -> None:
    deleted = [*plan.damaged_files, *(file for files in plan.outdated_files.values() for file in files)]
    store.create_snapshot(
        previous, deleted + [file for each in plan.missing_artifacts for file in store.list_files(each.id)]
    )
    if not previous.checksums:
        store.adopt_report_files()
    store.delete_files(deleted)
    for artifact_id in plan.cached_ids:
        store.move_to_feature_cache(artifact_id, previous.stored[artifact_id].key, plan.outdated_ids[artifact_id])


def _choose_engine(plan: Plan, engines: Engines) -> tuple[Engine, float, int, int]:
    """Return the engine, and the estimated seconds with the CPU and GPU counts that they assume."""
    featurized, trained = (
        [x for x in plan.methods if plan.will_build(stage, x.name)] for stage in ("features", "classifier")
    )
    estimate_seconds = partial(
        CorpusSize.from_corpus(plan.corpus).estimate_seconds, featurized, trained, new_share=plan.new_share
    )
    placement, models = plan.request.spec.placement, list(group_by_model(featurized))
    uses_gpus = placement.gpus_per_actor != 0 and placement.device != "cpu" and any(x.is_neural for x in models)
    cpus, gpus = engines.local.cpus, engines.local.count_usable_gpus(models) * uses_gpus
    local_seconds = estimate_seconds(cpus, min(gpus, 1))
    engine = engines.choose_engine(placement, local_seconds, estimate_seconds(cpus, gpus, on_ray=True))
    if engine is engines.local:
        return engine, local_seconds, cpus, min(gpus, 1)
    if joins_cluster() and plan.unfinished_methods:
        nodes = engine.list_nodes()
        cpus, gpus = max(sum(node.cpus for node in nodes), 1), sum(node.gpus for node in nodes) * uses_gpus
    return engine, estimate_seconds(cpus, gpus, on_ray=True), cpus, gpus
