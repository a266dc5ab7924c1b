"""Compute the missing feature shards of one model's methods: one pass encodes the texts that are not cached."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from featurizers.models.model import Method
from featurizers.saved.shards import read_shard_metadata
from featurizers.storage.location import Location
from jobs import terminal
from jobs.corpus.corpus import Corpus, Shard
from jobs.engines.engine import Engine
from jobs.engines.resources import ActorPool
from jobs.features.batching import Span, create_batches
from jobs.features.cache import CopyTask, FeatureCache
from jobs.features.common_component import has_component, remove_component
from jobs.features.worker import Piece, Worker, join_pieces
from jobs.store.store import Store


@dataclass(frozen=True)
class _EncodingTask:
    """The texts to encode of one corpus shard. `shard.rows` and `word_counts` cover only those at `indices`."""

    shard: Shard
    indices: range | np.ndarray
    word_counts: np.ndarray
    outputs: dict[str, Location]


def write_features(methods: Sequence[Method], corpus: Corpus, store: Store, engine: Engine, pool: ActorPool) -> None:
    """`methods` share one model, and their fitted state is stored."""
    settings, scratch_directory = store.settings, store.directory.work_directory / f"pieces/{methods[0].model.name}"
    store.begin_artifacts(*map(settings.get_features_artifact, methods))
    caches = {
        method.name: FeatureCache(store.directory.feature_cache / method.name, settings.get_encoder_key(method), engine)
        for method in methods
    }
    encoding_tasks, copy_tasks = _plan_tasks(methods, corpus, store, caches)
    if encoding_tasks:
        _encode_texts(methods, encoding_tasks, scratch_directory, store, engine, pool)
    for method in methods:
        artifact = settings.get_features_artifact(method)
        if tasks := copy_tasks[method.name]:
            caches[method.name].copy_features(tasks, artifact.key, scratch_directory)
        if method.model.factory.removes_component(method):  # a projection, so it leaves cached vectors unchanged
            remove_component(method, corpus, store, engine)
        store.finish_artifact(artifact)
        caches[method.name].directory.remove_directory()


def _plan_tasks(
    methods: Sequence[Method], corpus: Corpus, store: Store, caches: dict[str, FeatureCache]
) -> tuple[list[_EncodingTask], dict[str, list[CopyTask]]]:
    """A shard without cached texts is written directly. For any other, the new texts are encoded into the caches."""
    text_hashes = np.concatenate([split.records["text"] for split in corpus.splits.values()])
    word_counts = np.concatenate([split.records["words"] for split in corpus.splits.values()])
    is_missing = {name: cache.find_missing(text_hashes) for name, cache in caches.items()}
    encoding_tasks, copy_tasks, cached_count, stop = [], defaultdict(list), 0, 0
    for shard in corpus.shards:
        span = slice(stop, stop := stop + len(shard.rows))
        if not (outputs := dict(_find_missing_outputs(methods, shard, store))):
            continue
        indices = np.flatnonzero(np.any([is_missing[name][span] for name in outputs], axis=0))
        if len(indices) == len(shard.rows):
            encoding_tasks.append(_EncodingTask(shard, range(len(indices)), word_counts[span], outputs))
            continue
        cached_count += len(shard.rows) - len(indices)
        for name, output in outputs.items():
            copy_tasks[name].append(CopyTask(output, text_hashes[span], store.directory.corpus_directory / shard.name))
        if len(indices):
            outputs = {name: caches[name].allocate_shard(shard.name) for name in outputs}
            subset = replace(shard, rows=shard.rows[indices])
            encoding_tasks.append(_EncodingTask(subset, indices, word_counts[span][indices], outputs))
    if cached_count:
        terminal.print_message(f"Reusing the {methods[0].model.name} features of {cached_count:,} texts.")
    return encoding_tasks, copy_tasks


def _find_missing_outputs(methods: Sequence[Method], shard: Shard, store: Store) -> Iterator[tuple[str, Location]]:
    """Yield the name of each method that lacks `shard`, with the file to write."""
    for method in methods:
        output = final = store.directory.get_features_directory(method.name) / shard.name
        candidates = [final]
        if method.model.factory.removes_component(method):
            output = store.directory.get_uncentred_directory(method.name) / shard.name
            candidates = [output, final] if has_component(method, store) else [output]
        stored_keys = (metadata.key for metadata in map(read_shard_metadata, candidates) if metadata)
        if store.settings.get_features_artifact(method).key not in stored_keys:
            yield method.name, output


def _encode_texts(
    methods: Sequence[Method],
    tasks: Sequence[_EncodingTask],
    scratch_directory: Location,
    store: Store,
    engine: Engine,
    pool: ActorPool,
) -> None:
    model, tasks_by_shard = methods[0].model, {task.shard.name: task for task in tasks}
    piece_files: dict[tuple[str, str], list[Location]] = defaultdict(list)

    def create_piece(span: Span) -> Piece:
        task = tasks_by_shard[name := span.shard.name]
        outputs = task.outputs
        if not span.is_whole:
            outputs = {method: scratch_directory / f"{method}/{span.start:05}/{name}" for method in outputs}
            for method, output in outputs.items():
                piece_files[name, method].append(output)
        indices = task.indices[span.start : span.stop]
        return Piece(str(span), store.directory.corpus_directory / name, indices, span.word_count, outputs)

    spans = create_batches([task.shard for task in tasks], [task.word_counts for task in tasks], pool)
    batches = [list(map(create_piece, batch)) for batch in spans]
    methods = [method for method in methods if any(method.name in task.outputs for task in tasks)]
    total_word_count = sum(piece.word_count for batch in batches for piece in batch)
    with (
        terminal.show_progress(f"Featurizing ({model.name})", total_word_count, "words") as advance,
        engine.relay_progress(advance) if model.is_neural else nullcontext() as relay,  # one batch can take minutes
    ):
        worker = Worker(methods, store.settings, store.fitted_files, pool.needs, relay)
        if model.source:
            word_counts = engine.map_actors(worker, batches, pool, _describe_batch)
        else:  # a vocabulary loads faster than an actor starts
            word_counts = engine.map_tasks(worker, batches, _describe_batch)
        for word_count in word_counts:
            advance(0 if relay else word_count)
    joins = [(tasks_by_shard[name].outputs[method], sorted(x, key=str)) for (name, method), x in piece_files.items()]
    if joins:
        list(engine.map_tasks(join_pieces, joins, lambda join: str(join[0])))
        scratch_directory.remove_directory()


def _describe_batch(batch: Sequence[Piece]) -> str:
    return " and ".join(piece.name for piece in batch)
