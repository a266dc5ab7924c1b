"""A job on a private Ray instance."""

import json
import os

import numpy as np

from featurizers import Elmo, Transformer, read_features
from tests.support.clusters import CHECKOUT
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.transformers import write_tiny_bert


def test_a_gpu_actor_loads_each_model_once_in_a_whole_job_and_its_death_loses_nothing(tmp_path):
    texts, labels = generate_tickets(300)
    command = ["compare", write_csv(tmp_path / "data.csv", text=texts, label=labels), "--elmo", "untrained:tiny"]
    command += ["--methods", "transformer,elmo-mean,stack", "--transformer", write_tiny_bert(tmp_path / "model")]
    (long_directory := tmp_path / ("long" * 30)).mkdir()  # too long for the paths of Ray's sockets
    environment = {
        "TMPDIR": str(long_directory),
        "RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 2, "GPU": 1}),
        "PYTHONPATH": os.pathsep.join([str(CHECKOUT / "tests/support/tracing"), str(CHECKOUT)]),
        "TRACE_DIRECTORY": str(tmp_path),
    }
    output = run_embedpool(*command, "--device", "cpu", "--out", tmp_path / "ray", env=environment)
    assert "Started a local Ray instance" in (tmp_path / "ray/run.log").read_text()
    assert "Ray" not in output
    assert (tmp_path / "killed").exists()
    loads = [line.split() for line in (tmp_path / "loads").read_text().splitlines()]
    loads_by_process = {pid: sorted(name for other, name in loads if other == pid) for pid, _ in loads}
    killed, restarted = loads_by_process.values()
    assert len(killed) == len(set(killed))
    assert restarted == ["Bert.__init__", "read_weights"]
    results = read_results(tmp_path / "ray")
    assert {"transformer: explain", "elmo: explain", "examples"} <= results["stage_seconds"].keys()
    for method, featurizer in {
        "transformer": Transformer(tmp_path / "model"),
        "elmo-mean": Elmo("untrained:tiny", "mean"),
    }.items():
        rows, features = read_features(tmp_path / "ray", method)
        np.testing.assert_allclose(features, featurizer.fit_transform(np.array(texts)[rows]), atol=1e-4)
