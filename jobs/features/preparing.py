"""Prepare a model for its pass: download and pin it or learn its weights, and resolve its precision."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from featurizers.models.encoder import FittedState
from featurizers.models.model import Model
from featurizers.storage.checksums import compute_checksum
from jobs import terminal
from jobs.corpus.corpus import Split
from jobs.corpus.staging import read_texts
from jobs.engines.engine import Engine
from jobs.engines.placement import claim_resources
from jobs.engines.resources import ResourceRequest
from jobs.spec import Placement
from jobs.store.directory import RunDirectory
from jobs.store.store import Store

_MAX_LEARNING_THREADS = 12


def fetch_with_progress(model: Model) -> None:
    if (source := model.files.locate_source()).needs_download:
        megabytes = source.get_download_size() / 1e6
        with terminal.show_progress(f"Downloading {model.description.title}", megabytes, "MB") as advance:
            source.fetch_files(lambda size: advance(size / 1e6))


def prepare_model(model: Model, is_recorded: bool, engine: Engine, placement: Placement) -> Model:
    """Return `model` pinned and with its precision resolved. A model that `is_recorded` in a manifest has both."""
    fetch_with_progress(model)
    if not is_recorded and not model.learns_weights:
        if not model.digest:
            (model := model.files.pin_model()).files.validate_model()
        if model.runtime.needs_precision_check:
            pool = engine.place_models([model], placement)
            with model.files.open_pinned_path():  # a damaged file may kill the worker instead of raising an error
                model = engine.submit_to_pool(partial(_resolve_precision, model, pool.needs), pool)()
    for notice in model.description.list_notices():
        terminal.print_notice(notice)
    return model


def _resolve_precision(model: Model, resources: ResourceRequest) -> Model:
    with claim_resources([model], resources):
        return model.runtime.resolve_precision()


def learn_weights(model: Model, split: Split, store: Store, engine: Engine) -> Model:
    """Train `model` on `split` unless its weights are stored, and return it with their digest."""
    if store.has_artifact(artifact := store.settings.get_weights_artifact(model)):
        return model
    terminal.print_message(f"Training {model.name} on the training texts.")
    store.begin_artifacts(artifact)
    task = partial(_write_weights, model, [shard.name for shard in split.shards], store.directory)
    digest, seconds = engine.submit_task(task, ResourceRequest(min(engine.get_task_cpus(), _MAX_LEARNING_THREADS)))()
    store.record_model(model := replace(model, digest=digest))
    store.finish_artifact(artifact, seconds)
    return model


def _write_weights(model: Model, shard_names: list[str], directory: RunDirectory) -> tuple[str, float]:
    start, shuffled_names = time.perf_counter(), np.random.default_rng(0).permutation(shard_names)
    fitted = FittedState(directory.read_vocabularies(model.factory.list_vocabularies([])))
    batches = (read_texts(directory.corpus_directory / name)[1] for name in shuffled_names)
    weights = model.factory.learn_weights(batches, fitted)
    directory.get_weights_path(model.name).write_bytes(weights.data)
    return compute_checksum(weights.data), time.perf_counter() - start
