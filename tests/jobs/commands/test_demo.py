from pathlib import Path

import psutil
import pytest

from featurizers import load
from featurizers.models.registry import MODEL_TYPES
from jobs.commands import demo
from jobs.engines.local import LocalEngine
from jobs.spec import DataSpec, RunSpec
from tests.support.commands import read_results, run_embedpool


def shrink_models():
    demo._SAMPLES = [("rotten_tomatoes", 15)]
    MODEL_TYPES["elmo"].demo_sources = ("small", "untrained:tiny")
    MODEL_TYPES["elmo"].default_poolings, MODEL_TYPES["fasttext"].default_poolings = ("native",), ("concat",)


def test_the_demo_runs_on_ray_beside_a_gpu_that_it_cannot_use(tmp_path, no_downloads):
    (sessions := Path(f"/tmp/r{psutil.Process().pid}")).mkdir()  # short, as it holds sockets
    environment = no_downloads | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "71"}
    output = run_embedpool(
        "demo", "--out", tmp_path / "run", env=environment | {"RAY_TMPDIR": str(sessions)}, before=shrink_models
    )
    sessions.rmdir()  # which fails if Ray has left its session directory
    assert "elmo runs on CPUs. There is a GPU, but" in output
    assert "is a control with random weights" in output
    results = read_results(tmp_path / "run")
    assert {"tfidf", "fasttext-concat", "elmo-native", "stack"} <= set(results["methods"])
    assert list(results["left_out"]) == ["transformer"]
    assert "untrained" in results["methods"]["elmo-native"]["name"]
    assert "xla" in (tmp_path / "run/run.log").read_text().lower()
    assert load(tmp_path / "run", "tfidf").classes_.tolist() == ["negative", "positive"]


@pytest.mark.parametrize(
    ("slowdown", "cpus", "expected_source", "row_counts"),
    [(1, 16, "imdb", [1_500]), (12, 2, "rotten_tomatoes", range(500, 1_000)), (1_000, 1, "rotten_tomatoes", [250])],
)
def test_the_sample_fits_the_machine(monkeypatch, slowdown, cpus, expected_source, row_counts):
    monkeypatch.setattr("jobs.planning.footprints.measure_neural_slowdown", lambda precision: slowdown)
    monkeypatch.setattr("jobs.planning.footprints.measure_scalar_slowdown", lambda: 1.4)
    spec = RunSpec(DataSpec(""), "", sources={"fasttext": ["train"], "elmo": ["untrained:small"]})
    with LocalEngine() as engine:
        engine.cpus, engine.gpu_count = cpus, 0
        source, row_count = demo._choose_sample(spec, engine)
    assert source == expected_source
    assert row_count in row_counts
