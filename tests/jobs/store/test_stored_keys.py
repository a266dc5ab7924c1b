"""The keys below are the stored format. Most are field names of dataclasses, so a rename must not change them."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support.commands import run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.transformers import write_tiny_bert

METRICS = "accuracy precision recall f1 macro_f1 balanced_accuracy"
SCORES = f"{METRICS} log_loss roc_auc"
COST = "featurize_seconds train_seconds texts_per_second dimensions bytes work model_bytes"
QUALITY = {
    "validation": SCORES,
    "intervals": SCORES,
    "all_test_rows": f"{SCORES} intervals",
    "training": "C converged score_scale offsets balanced learning_curve",
    "automation": "promises curve",
    "automation.promises": "min_precision threshold share precision interval weakest_class weakest_class_missed "
    "contradicted class_shares",
    "out_of_distribution": "basis test_share",
}
STACK_TRAINING = "C converged weights offsets balanced learning_curve"
METADATA = "format key classes training cost test intervals all_test_rows validation validation_interval acceptance "
METADATA += "class_acceptance distribution_check drift_reference out_of_distribution label_separator"
JSON_KEYS = {
    "models/tfidf.json": {
        "": f"{METADATA} automation model",
        "test": SCORES,
        "cost": f"{COST} counts",
        "acceptance": "thresholds rows mistakes independent_rows test_upper_bounds",
        "class_acceptance": "thresholds rows mistakes independent_rows test_upper_bounds",
        "distribution_check": "distance_weights length_weight max_distance min_top_logit term_methods",
        "drift_reference": "class_counts out_of_distribution_count confidence_sum confidence_square_sum",
        **QUALITY,
    },
    "models/stack.json": {"": f"{METADATA} automation members", "training": STACK_TRAINING},
    "explanations/tfidf.json": {"": "words texts scores"},
    "explanations/mistakes.json": {
        "": "key mistakes",
        "mistakes": "split row id group_id label predicted confidence text terms",
    },
    "results.json": {
        "": "format checksum recommendation metric methods floor notices data settings command versions stage_seconds "
        "failures left_out word_importance suspect_labels time update history",
        "history": "rows method score",
        "recommendation": "method leader reason sentence",
        "floor": f"class training_share {METRICS}",
        "data": "source columns rows words classes test_only_labels positive_class test_texts_in_training notices "
        "fingerprint split_strategy label_separator",
        "data.rows": "train test validation",
        "settings": "recipe tolerance seed refit",
        "word_importance": "classes strongest pairs texts",
        "word_importance.pairs": "methods words spearman overlap overlap_of disagreements",
        "word_importance.pairs.disagreements": "word class percentiles",
        "methods.*": f"{SCORES} name model model_name pooling summary members all_test_rows validation intervals "
        "validation_interval per_class confusion automation out_of_distribution cost training weights versus_leader",
        "methods.*.per_class": "precision recall f1 rows missed wrong",
        "methods.*.confusion": "actual predicted rows",
        "methods.*.cost": f"{COST} predict_bytes",
        "methods.*.versus_leader": "difference p_value p_corrected",
        **{f"methods.tfidf.{path}": keys for path, keys in QUALITY.items()},
    },
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory, (texts, labels) = tmp_path_factory.mktemp("keys"), generate_tickets(200)
    data = write_csv(directory / "data.csv", text=texts, label=labels)
    options = ["--methods", "tfidf,transformer,stack", "--transformer", write_tiny_bert(directory / "encoder")]
    run_embedpool("compare", data, *options, "--engine", "local", "--out", directory / "run")
    return directory / "run"


def collect_keys(value, path):
    """Return the union of the keys at `path`, over all list items, and over all values for "*"."""
    if isinstance(value, list):
        return set().union(*(collect_keys(item, path) for item in value))
    if not path:
        return set(value)
    name, _, rest = path.partition(".")
    return collect_keys(list(value.values()) if name == "*" else value.get(name, []), rest)


@pytest.mark.parametrize("file", JSON_KEYS)
def test_a_json_file_has_the_declared_keys(run, file):
    content = json.loads((run / file).read_text())
    actual = {path: collect_keys(content, path) for path in JSON_KEYS[file]}
    assert actual == {path: set(keys.split()) for path, keys in JSON_KEYS[file].items()}


def test_an_npz_file_has_the_declared_keys(run):
    assert set(np.load(run / "models/tfidf.npz")) == {"coef", "intercept", "offsets"}
    dense_keys = set(np.load(run / "models/transformer.npz")) - {"offsets"}
    assert dense_keys == {"coef", "intercept", "centre", "mean", "whitening"}
    expected = {"validation", "test", "validation_predicted", "test_predicted", "test_probability", "fit_on_64"}
    assert set(np.load(run / "scores/tfidf.npz")) == expected | {"validation_distance", "test_distance"}


def test_the_history_has_the_declared_keys(run):
    schema = pq.read_schema(run / "scores/history.parquet")
    assert schema.names == ["text", "key", "labels", "role", "predicted"]
    expected = {"hash_modulus", "options", "split_strategy", "methods", "scores", "update"}
    assert set(json.loads(schema.metadata[b"embedpool"])) == expected
