"""The second step of `sif`: remove the training vectors' first singular vector from every vector."""

from functools import partial

import numpy as np

from featurizers.models.model import Method
from featurizers.pooling.poolings import compute_common_component, subtract_component
from featurizers.saved.layout import read_array, write_array
from featurizers.saved.shards import read_full_shard, read_shard, read_shard_metadata, write_shard
from featurizers.storage.location import Location
from jobs.corpus.corpus import Corpus
from jobs.engines.engine import Engine
from jobs.store.store import Store


def has_component(method: Method, store: Store) -> bool:
    return bool(store.settings.reused_key) or store.has_artifact(store.settings.get_component_artifact(method))


def remove_component(method: Method, corpus: Corpus, store: Store, engine: Engine) -> None:
    """Fit the component if it is missing, and convert the uncentred shards of `method` into final shards."""
    uncentred = store.directory.get_uncentred_directory(method.name)
    final = store.directory.get_features_directory(method.name)
    component = store.fitted_files.get_component_path(method.name)
    if not has_component(method, store):
        store.begin_artifacts(artifact := store.settings.get_component_artifact(method))
        fitting_shards = [uncentred / shard.name for shard in corpus.fitting_split.shards]
        gram = np.asarray(sum(engine.map_tasks(_compute_gram_matrix, fitting_shards)))
        write_array(component, compute_common_component(gram))
        store.finish_artifact(artifact)
    shard_names = [shard.name for shard in corpus.shards if (uncentred / shard.name).exists()]
    list(engine.map_tasks(partial(_centre_shard, uncentred, final, component), shard_names))


def _compute_gram_matrix(shard: Location) -> np.ndarray:
    vectors = np.asarray(read_shard(shard)[1], np.float64)
    return vectors.T @ vectors


def _centre_shard(uncentred: Location, final: Location, component: Location, name: str) -> None:
    if read_shard_metadata(uncentred / name):  # it is missing if a finished task is retried
        shard = read_full_shard(uncentred / name)
        vectors = subtract_component(np.asarray(shard.features), read_array(component))
        write_shard(final / name, *shard._replace(features=vectors))
        (uncentred / name).remove_file()
