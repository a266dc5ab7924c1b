"""The Hugging Face hub and S3, served on loopback."""

import io
from collections import Counter

import pandas as pd

from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets
from tests.support.s3 import SLOW_DOWN

CARD = b"""---
dataset_info:
- config_name: short
  features:
  - {name: sentence, dtype: string}
  - name: label
    dtype: {class_label: {names: {'0': billing, '1': delivery}}}
  download_size: 9000
  splits:
  - {name: train, num_bytes: 9000, num_examples: 80}
  - {name: validation, num_bytes: 3000, num_examples: 30}
  - {name: test, num_bytes: 1000, num_examples: 10}
configs:
- config_name: short
  data_files:
  - {split: train, path: short/train-*}
  - {split: validation, path: short/validation-*}
  - {split: test, path: short/test-*}
- config_name: other
  data_files: [{split: train, path: short/test-*}]
---
"""


def create_frame(count, seed, unlabelled):
    texts, labels = generate_tickets(count, seed=seed)
    return pd.DataFrame(
        {"sentence": texts, "label": [-1] * unlabelled + [int(x == "delivery") for x in labels[unlabelled:]]}
    )


def test_a_hub_dataset_with_a_config_class_names_and_hidden_test_labels(server, tmp_path):
    splits = {"train": create_frame(80, 0, 3), "validation": create_frame(30, 1, 0), "test": create_frame(10, 2, 10)}
    server.repos["shop/tickets"] = {"README.md": CARD} | {
        f"short/{name}-0.parquet": x.to_parquet() for name, x in splits.items()
    }
    environment = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}
    command = ["compare", "shop/tickets", "--methods", "tfidf", "--out", tmp_path / "run"]
    assert "['short', 'other']" in run_embedpool(*command, "--config", "long", status=2, env=environment)
    output = run_embedpool(*command, "--dry-run", env=environment)
    assert "Using the config 'short'" in output
    assert "To download: the dataset shop/tickets (9.0 kB)" in output
    assert not [request for request in server.requests if request.startswith("GET") and request.endswith(".parquet")]
    output = run_embedpool(*command, "--config", "short", env=environment)
    assert "validation split is the test set" in output
    assert "Left out 3 rows without a label" in output
    data = read_results(tmp_path / "run")["data"]
    assert (data["classes"], data["rows"]["train"], data["rows"]["test"]) == (["billing", "delivery"], 77, 30)
    assert "Cannot load shop/gone" in run_embedpool(
        "compare", "shop/gone", "--methods", "tfidf", status=2, env=environment
    )


def test_data_model_run_and_predictions_on_a_throttled_s3(s3, fasttext_model):
    for part in range(2):
        s3.put_object(f"throttled/in/part-{part}.csv", create_frame(50, part, 0).to_csv(index=False).encode())
    s3.put_object("throttled/model.bin", fasttext_model.read_bytes())
    refusals = Counter()

    def throttle_requests(method, key):
        """Throttle 4 consecutive requests, which exceeds pyarrow's default of 3 attempts."""
        if key.endswith(("part-1.csv", "train/00000.parquet")) and refusals[method, key] < 4:
            refusals[method, key] += 1
            return SLOW_DOWN
        return None

    data, run = "s3://bucket/throttled/in", "s3://bucket/throttled/run"
    with s3.install_hook(throttle_requests):
        model = ["--methods", "fasttext-mean", "--fasttext", "s3://bucket/throttled/model.bin"]
        run_embedpool("compare", f"{data}/*.csv", *model, "--out", run, env=s3.environment)
    assert refusals["PUT", "throttled/run/features/fasttext-mean/train/00000.parquet"] == 4
    run_embedpool("predict", run, data, "--out", "s3://bucket/throttled/out.parquet", env=s3.environment)
    written = pd.read_parquet(io.BytesIO(s3.get_object("throttled/out.parquet")))
    assert len(written) == 100
    assert (written["predicted"] == written["label"].astype(int)).mean() > 0.7

    s3.put_object("throttled/in/part-2.csv", create_frame(50, 2, 0).to_csv(index=False).encode())
    output = run_embedpool("compare", f"{data}/*.csv", *model, "--out", run, env=s3.environment, status=2)
    assert "holds a run with other texts" in output
