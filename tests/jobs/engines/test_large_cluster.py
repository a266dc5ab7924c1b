"""Jobs on the shared cluster with a third worker node: 8 CPUs, which lets CPU models overlap, and 4 logical GPUs."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from featurizers import Transformer, load, read_features
from featurizers.saved.shards import read_shard_metadata
from featurizers.storage.location import Location
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.s3 import create_barrier_hook
from tests.support.transformers import write_tiny_bert


@pytest.fixture(scope="module", autouse=True)
def third_worker(shared_cluster):
    shared_cluster.start_worker("c", ["73", "74"], cpus=6)
    yield
    shared_cluster.remove_worker("c")


def test_overlapping_models_share_a_vocabulary_and_match_the_local_engine(cluster, s3, tmp_path, fasttext_model):
    texts, labels = generate_tickets(200)
    own = np.random.default_rng(0).normal(size=(200, 4)) + (np.array(labels) == "billing")[:, None]
    pd.DataFrame({"text": texts, "label": labels, "own": list(own)}).to_parquet(data := tmp_path / "data.parquet")
    (tmp_path / "words.vec").write_text("3 2\ninvoice 1 0\nparcel 0 1\nthe 1 1\n")
    command = ["compare", data, "--methods", "fasttext-idf,transformer,stack", "--vectors", "own"]
    command += ["--fasttext", f"a={fasttext_model}", "--fasttext", f"b={tmp_path / 'words.vec'}"]
    command += ["--transformer", write_tiny_bert(tmp_path / "first"), "--precision", "float32"]
    command += ["--transformer", write_tiny_bert(tmp_path / "second", 1, pooling="cls")]
    wait_at_barrier, vocabulary_uploads = create_barrier_hook("a-idf/train", "b-idf/train"), []

    def hook(method, key):
        if method == "PUT" and "/fitted/" in key:
            vocabulary_uploads.append(key)
        wait_at_barrier(method, key)

    with s3.install_hook(hook):
        options = ["--actors", 1, "--gpus-per-actor", 0, "--out", "s3://bucket/overlap"]
        run_embedpool(*command, *options, env=cluster.environment)
    assert wait_at_barrier.is_open
    assert len(vocabulary_uploads) == 1
    run_embedpool(*command, "--engine", "local", "--out", tmp_path / "local")
    assert "Ray" not in (tmp_path / "local/run.log").read_text()
    s3.download_prefix("overlap", tmp_path / "ray")
    on_ray, local = (read_results(tmp_path / engine)["methods"] for engine in ("ray", "local"))
    assert set(on_ray) == set(local) == {"a-idf", "b-idf", "first", "second", "own", "stack"}
    for method, scores in local.items():
        assert on_ray[method]["macro_f1"] == scores["macro_f1"]
        assert on_ray[method]["log_loss"] == pytest.approx(scores["log_loss"], abs=1e-4)
        run_embedpool(
            "predict", tmp_path / "ray", data, "--method", method, "--out", out := tmp_path / f"{method}.parquet"
        )
        expected = load(tmp_path / "local", method).predict_proba(pd.read_parquet(data))[:, 0]
        np.testing.assert_allclose(pd.read_parquet(out)["probability_billing"], expected, atol=1e-3)


def test_two_thousand_sentences_keep_four_gpus_busy(cluster, tmp_path):
    texts, model = generate_tickets(2000)[0], write_tiny_bert(tmp_path / "model")
    command = ["featurize", write_csv(tmp_path / "data.csv", text=texts, key=range(2000)), "--id-column", "key"]
    command += ["--methods", "transformer", "--transformer", model, "--precision", "float32", "--out", tmp_path / "run"]
    run_embedpool(*command, "--device", "cpu", env=cluster.environment)
    shares = Counter()
    for _, gpu, count in read_shard_metadata(
        Location.from_path(tmp_path / "run/features/transformer/all/00000.parquet")
    ).workers:
        shares[gpu] += count
    assert shares == pytest.approx(dict.fromkeys(["71", "72", "73", "74"], 500), rel=0.25)
    expected = Transformer(model, precision="float32").fit_transform(texts)
    np.testing.assert_allclose(read_features(tmp_path / "run", "transformer", "all")[1], expected, atol=1e-4)
    assert pd.read_parquet(tmp_path / "run/features/transformer/all")["id"].tolist() == list(map(str, range(2000)))
    assert not list(tmp_path.glob("run/work/pieces/*"))
