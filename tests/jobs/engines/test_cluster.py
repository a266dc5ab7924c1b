"""Jobs on a real head and two worker nodes, each of which has a logical GPU."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from featurizers import FastText, read_features
from featurizers.saved.shards import read_shard_metadata
from featurizers.storage.location import Location
from jobs import terminal
from tests.support.clusters import CAN_MOUNT, STORE_BYTES, start_autoscaling_cluster
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.counting import pop_encoded_texts, register_recording_model
from tests.support.s3 import DENIED, create_barrier_hook
from tests.support.transformers import write_tiny_bert

ELMO = ["--elmo", "untrained:tiny", "--precision", "float32"]
VISIBLE_GPUS = """
import os
from featurizers.models.registry import MODEL_TYPES
from jobs.engines.placement import place_models
from jobs.engines.ray.engine import RayEngine
from jobs.spec import Placement
with RayEngine() as engine:
    for name in ("fasttext", "elmo"):
        pool = place_models([MODEL_TYPES[name](name)], Placement(), engine.list_nodes())
        print("sees", name, repr(*engine.map_actors(os.getenv, ["CUDA_VISIBLE_DEVICES"], pool)))
"""


def list_workers(run, method):
    shards = (read_shard_metadata(Location.from_path(file)) for file in (run / "features" / method).glob("*/*.parquet"))
    return {(node, gpus) for metadata in shards for node, gpus, _ in metadata.workers}


def widen_console():
    terminal.console.width = 120


def test_a_submitted_job_on_s3_matches_a_local_run(cluster, s3, fasttext_model, tmp_path):
    texts, labels = generate_tickets(400, ("billing", "delivery", "account"))
    data = write_csv(cluster.head_only / "data.csv", text=texts, label=labels)
    s3.put_object("models/model.bin", fasttext_model.read_bytes())
    command = ["compare", data, "--methods", "tfidf,fasttext-idf,elmo-native,stack", *ELMO]
    # The barrier opens only if two ELMo actors and a fastText actor run concurrently.
    with s3.install_hook(
        hook := create_barrier_hook("elmo-native/00000/train", "elmo-native/test", "fasttext-idf/train")
    ):
        remote = ["--fasttext", "s3://bucket/models/model.bin", "--device", "cpu", "--out", "s3://bucket/submitted"]
        succeeded, output = cluster.submit_job(*command, *remote)
    assert succeeded, output
    assert hook.is_open
    run_embedpool(*command, "--fasttext", fasttext_model, "--out", local := tmp_path / "local")
    run = s3.download_prefix("submitted", tmp_path / "run")
    for name, method in read_results(local)["methods"].items():
        assert read_results(run)["methods"][name]["accuracy"] == method["accuracy"]
        assert read_results(run)["methods"][name]["log_loss"] == pytest.approx(method["log_loss"], abs=1e-4)
        if name != "stack":
            assert abs(read_features(run, name)[1] - read_features(local, name)[1]).max() < 1e-5
    assert read_results(run)["recommendation"] == read_results(local)["recommendation"]
    names = {key: node["Labels"]["name"] for key, node in cluster.list_nodes().items()}
    assert {(names[node], gpus) for node, gpus in list_workers(run, "elmo-native")} == {("a", "71"), ("b", "72")}
    fasttext_workers = {(names[node], gpus) for node, gpus in list_workers(run, "fasttext-idf")}
    assert fasttext_workers <= {("a", ""), ("b", "")}
    for node, _ in fasttext_workers:
        assert len(list((cluster.directory / node / "downloads").glob("*/model.bin"))) == 1


def test_changed_data_on_s3_is_encoded_only_where_it_is_new(cluster, s3, fasttext_model, tmp_path):
    texts, model = generate_tickets(120)[0], shutil.copy(fasttext_model, tmp_path / "model.bin")
    options = ["--methods", "fasttext-concat", "--fasttext", model, "--out", "s3://bucket/cached", "--overwrite"]
    for data, environment, new_texts in [
        (texts[:100], s3.environment, texts[:100]),
        (texts[::-1], cluster.environment, texts[100:]),
    ]:
        path = write_csv(tmp_path / "data.csv", text=data)
        run_embedpool("featurize", path, *options, env=environment, before=register_recording_model)
        assert pop_encoded_texts(model) == sorted(new_texts)
    features = read_features(s3.download_prefix("cached", tmp_path / "run"), "fasttext-concat", "all")[1]
    np.testing.assert_allclose(features, FastText(model, "concat").fit_transform(texts[::-1]), atol=1e-6)
    assert not s3.list_keys("cached/work")


def test_an_actor_sees_only_its_reserved_gpu(cluster):
    output = subprocess.check_output([sys.executable, "-c", VISIBLE_GPUS], env=cluster.environment, text=True)
    assert "sees fasttext ''" in output
    assert re.search(r"sees elmo '7[12]'", output)


def test_check_tries_both_models_on_every_gpu_and_fails_on_one_that_cannot_be_used(cluster, tmp_path):
    models = [*ELMO, "--transformer", write_tiny_bert(tmp_path / "model")]
    output = run_embedpool("check", *models, "--device", "cpu", env=cluster.environment, before=widen_console)
    passed = re.findall(r"GPU (\d+) \(on CPU\) +(\w+) +float32 +\S+ +[\d,]+ +ok", output)
    assert sorted(passed) == [(gpu, model) for gpu in ("71", "72") for model in ("elmo", "transformer")]
    output = run_embedpool("check", *models, env=cluster.environment, status=1)
    assert sorted(re.findall(r"(\w+) failed on .* given a GPU, but", output)) == ["elmo"] * 2 + ["transformer"] * 2


def test_paths_that_only_the_driver_can_access_are_refused_before_any_work(cluster, fasttext_model, tmp_path):
    if not CAN_MOUNT:
        pytest.skip("needs the right to mount")
    texts, labels = generate_tickets(60)
    command = ["compare", write_csv(tmp_path / "data.csv", text=texts, label=labels), "--methods", "fasttext-mean"]
    model = shutil.copy(fasttext_model, cluster.head_only / "model.bin")
    for source, out, message in [
        (model, tmp_path / "run", f"does not have the fasttext model {model}"),
        (fasttext_model, cluster.head_only / "run", "does not see what the driver writes"),
    ]:
        assert message in run_embedpool(*command, "--fasttext", source, "--out", out, env=cluster.environment, status=2)
        assert not list(out.iterdir())


def test_an_output_that_workers_cannot_write_is_refused(cluster, s3, tmp_path):
    texts, labels = generate_tickets(60)
    data, written = write_csv(tmp_path / "data.csv", text=texts, label=labels), []

    def deny_later_writers(method, key):
        written.extend([key] * (method in ("PUT", "POST") and ".reach" in key))
        return DENIED if method in ("PUT", "POST") and ".reach" in key and key != written[0] else None

    with s3.install_hook(deny_later_writers):
        options = ["--methods", "tfidf", "--out", "s3://bucket/denied"]
        output = run_embedpool("compare", data, *options, env=cluster.environment, status=2)
    assert re.search("The node .* cannot write to s3://bucket/denied", output)
    assert not s3.list_keys("denied")


def test_a_matrix_in_shards_is_trained_across_nodes(cluster, tmp_path):
    texts, labels = generate_tickets(3000, ("billing", "delivery", "account"))
    rows = range(26_000)
    table = {"text": [f"{texts[n % 3000]} code{n}" for n in rows], "label": [labels[n % 3000] for n in rows]}
    pq.write_table(pa.table(table), data := tmp_path / "data.parquet")
    command = ["compare", data, "--methods", "tfidf", "--recipe", "plain", "--no-texts"]
    run_embedpool(*command, "--out", tmp_path / "whole")
    output = run_embedpool(*command, "--task-memory", 0.001, "--out", tmp_path / "sharded", env=cluster.environment)
    assert "Training tfidf in shards" in output
    whole, sharded = (read_results(tmp_path / name)["methods"]["tfidf"] for name in ("whole", "sharded"))
    assert len(set(sharded["training"]["sharded_over"])) == 2
    assert sharded["log_loss"] == pytest.approx(whole["log_loss"], abs=1e-3)
    first, second = (pq.read_table(tmp_path / x / "predictions/tfidf.parquet") for x in ("whole", "sharded"))
    assert np.mean(first["predicted"].to_numpy() == second["predicted"].to_numpy()) >= 0.999
    assert not list((tmp_path / "sharded/work").glob("train-*"))


def test_gpu_workers_are_added_from_zero_and_used(s3, tmp_path):
    resources = {"CPU": 1, "GPU": 1, "object_store_memory": STORE_BYTES}
    workers = {"gpu": {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": 2}}
    texts, labels = generate_tickets(100)
    data = write_csv(tmp_path / "data.csv", text=texts, label=labels)
    with start_autoscaling_cluster(tmp_path, s3.environment, workers) as cluster:
        assert len(cluster.list_nodes()) == 1
        with s3.install_hook(hook := create_barrier_hook("transformer/train", "transformer/test")):
            options = ["--methods", "transformer", "--transformer", write_tiny_bert(tmp_path / "model", pooling="cls")]
            options += ["--precision", "float32", "--device", "cpu"]
            run_embedpool("compare", data, *options, "--out", "s3://bucket/scaled", env=cluster.environment)
        launched = {key for key, node in cluster.list_nodes().items() if node["Resources"].get("GPU")}
    assert hook.is_open
    assert list_workers(s3.download_prefix("scaled", tmp_path / "run"), "transformer") == {
        (node, "0") for node in launched
    }
    assert len(launched) == 2
    assert json.loads(s3.get_object("scaled/results.json"))["failures"] == {}
