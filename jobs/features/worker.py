"""The worker of a model's pass: it encodes a batch of texts, and writes one file per method and piece."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from featurizers.features import Features, Sequences, stack_rows
from featurizers.hashing import hash_strings, hash_vectors
from featurizers.models.encoder import Encoder, get_encoder_counts
from featurizers.models.model import Method
from featurizers.saved.layout import RunFiles
from featurizers.saved.shards import FeatureShard, ShardMetadata, read_full_shard, write_shard
from featurizers.storage.location import Location
from jobs.engines.engine import ProgressCallback
from jobs.engines.placement import claim_resources
from jobs.engines.ray.worker import get_assigned_gpus, get_node_id
from jobs.engines.resources import ResourceRequest
from jobs.store.artifacts import Settings


@dataclass(frozen=True)
class Piece:
    """The texts at `indices` of a corpus shard, and the output file of each method that lacks their features."""

    name: str
    corpus_shard: Location
    indices: range | np.ndarray
    word_count: int
    outputs: dict[str, Location]


@dataclass
class Worker:
    """Encodes for `methods`, which share one model. It loads the model with its first batch."""

    methods: Sequence[Method]
    settings: Settings
    fitted_files: RunFiles
    resources: ResourceRequest
    report_progress: ProgressCallback | None
    """Receives word counts during a batch."""

    @cached_property
    def encoder(self) -> Encoder:
        with claim_resources([model := self.methods[0].model], self.resources):
            fitted = self.fitted_files.read_fitted(model, self.methods, components=False)
            return model.factory.open_encoder(self.methods, fitted)

    def __call__(self, batch: Sequence[Piece]) -> int:
        """Return the word count of `batch`."""
        encoder, model, start = self.encoder, self.methods[0].model, time.perf_counter()
        tables = [x.corpus_shard.read_table(["row", "id", model.column]).take(np.asarray(x.indices)) for x in batch]
        inputs = pa.concat_arrays([table[model.column].combine_chunks() for table in tables])
        word_count = sum(piece.word_count for piece in batch)
        features = encoder.encode_texts(inputs, lambda x: self.report_progress and self.report_progress(x * word_count))
        seconds, counts, offset = time.perf_counter() - start, get_encoder_counts(encoder), 0
        text_hashes = hash_vectors(inputs) if model.vector_column else hash_strings(inputs)
        for piece, table in zip(batch, tables, strict=True):
            fraction = (piece.word_count + len(table)) / (word_count + len(inputs))
            ids = table["id"].combine_chunks() if "id" in table.column_names else None
            rows, indices = table["row"].to_numpy(), np.arange(offset, offset + len(table))
            for method in (method for method in self.methods if method.name in piece.outputs):
                block = select_rows(features[method.name], indices) if len(batch) > 1 else features[method.name]
                metadata = ShardMetadata(
                    key=self.settings.get_features_artifact(method).key,
                    encoder_key=self.settings.get_encoder_key(method).digest,
                    seconds=seconds * fraction,
                    dimensions=block.shape[1],
                    counts=counts,
                    workers=[(get_node_id(), get_assigned_gpus(), len(table))],
                )
                block = model.factory.round_features(method, block)
                write_shard(piece.outputs[method.name], rows, block, metadata, ids, text_hashes[indices])
            counts, offset = {}, offset + len(table)
        return word_count


def select_rows(features: Features, indices: np.ndarray) -> Features:
    selected = features[indices]
    return selected.drop_unused_vectors() if isinstance(selected, Sequences) else selected


def concatenate_shards(shards: Sequence[FeatureShard]) -> FeatureShard:
    rows, blocks, metadata, ids, text_hashes = zip(*shards, strict=True)
    total = replace(
        metadata[0],
        seconds=sum(part.seconds for part in metadata),
        counts=dict(sum((Counter(part.counts) for part in metadata), Counter())),
        workers=[worker for part in metadata for worker in part.workers],
    )
    all_ids = None if ids[0] is None else pa.concat_arrays(ids)
    return FeatureShard(np.concatenate(rows), stack_rows(blocks), total, all_ids, np.concatenate(text_hashes))


def join_pieces(task: tuple[Location, list[Location]]) -> None:
    output, pieces = task
    write_shard(output, *concatenate_shards(list(map(read_full_shard, pieces))))
