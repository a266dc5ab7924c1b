from dataclasses import replace

import pytest

from featurizers.models.model import TextSize
from featurizers.models.registry import MODEL_TYPES
from jobs.engines.choice import Engines
from jobs.engines.placement import place_models
from jobs.engines.resources import Node
from jobs.planning.footprints import CorpusSize
from jobs.spec import Placement

GB = 2**30
HEAD, CPUS, GPUS = Node(0, 0, GB, "head"), Node(8, 0, 32 * GB, "a"), Node(8, 2, 32 * GB, "b")


@pytest.mark.parametrize(
    ("model", "requested", "nodes", "cpus", "threads", "gpus", "actors"),
    [
        ("fasttext", Placement(), [CPUS, GPUS], 1, 0, 0, 16),
        ("fasttext", Placement(), [HEAD, replace(CPUS, id=""), replace(GPUS, id="")], 1, 0, 0, 8),
        ("elmo", Placement(), [Node(1, 0, 2 * GB, "a")], 1, 0, 0, 1),
        ("elmo", Placement(), [Node(2, 0, 16 * GB, "a")], 2, 0, 0, 1),
        ("elmo", Placement(), [Node(64, 0, 16 * GB, "a")], 4, 0, 0, 5),
        ("elmo", Placement(), [HEAD, CPUS, GPUS, replace(GPUS, id="")], 0, 4, 1, 4),
        ("elmo", Placement(gpus_per_actor=0.5), [GPUS], 0, 2, 0.5, 4),
        ("elmo", Placement(3, 1), [HEAD], 0, 1, 1, 3),
        ("transformer", Placement(), [Node(16, 1, 32 * GB, "a")], 0, 16, 1, 1),
        ("transformer", Placement(2, 0), [Node(2, 1, 32 * GB, "a")], 1, 0, 0, 2),
    ],
)
def test_placement(model, requested, nodes, cpus, threads, gpus, actors):
    pool = place_models([MODEL_TYPES[model](model)], requested, nodes)
    assert (pool.needs.cpus, pool.needs.threads, pool.needs.gpus, pool.actors) == (cpus, threads, gpus, actors)


@pytest.mark.parametrize(
    ("requested", "work", "address", "engine"),
    [
        (Placement(), 5, "", "local"),
        (Placement(gpus_per_actor=0), 5, "", "local"),
        (Placement(), 1e6, "", "Ray"),
        (Placement(), 5, "head:6379", "Ray"),
        (Placement(actors=2), 5, "", "Ray"),
        (Placement(engine="ray"), 5, "", "Ray"),
        (Placement(engine="local"), 1e6, "head:6379", "local"),
    ],
)
def test_only_a_small_job_outside_a_cluster_is_local(monkeypatch, requested, work, address, engine):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with Engines() as engines:
        assert engines.choose_engine(requested, work).name == engine


@pytest.mark.parametrize(
    ("gpu_problem", "requested", "expected_gpus"),
    [(None, Placement(), 1), ("JAX cannot use it.", Placement(), 0), (None, Placement(gpus_per_actor=0), 0)],
)
def test_the_local_engine_uses_a_gpu_that_is_present_and_usable(monkeypatch, gpu_problem, requested, expected_gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("featurizers.models.elmo.model_type.ElmoRuntime.find_gpu_problem", lambda self: gpu_problem)
    with Engines() as engines:
        engines.local.gpu_count = 1
        assert engines.local.place_models([MODEL_TYPES["elmo"]("elmo")], requested).needs.gpus == expected_gpus
        assert engines.local.place_models([MODEL_TYPES["fasttext"]("fasttext")], requested).needs.gpus == 0


def test_gpus_shorten_the_estimate_of_neural_models_only():
    size = TextSize(50_000, 12_000_000, 2_000)
    elmo, tfidf = (
        MODEL_TYPES["elmo"]("elmo", "untrained").list_methods(["native"]),
        MODEL_TYPES["tfidf"]("tfidf").list_methods(),
    )
    estimate_seconds = CorpusSize(size, size).estimate_seconds
    assert estimate_seconds(elmo, [], 16, 8) < estimate_seconds(elmo, [], 16, 1) < estimate_seconds(elmo, [], 16) / 10
    assert estimate_seconds(tfidf, tfidf, 16, 1) == estimate_seconds(tfidf, tfidf, 16)
