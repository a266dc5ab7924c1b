"""Measure the out-of-distribution check, the drift notice and --per-class, for docs/verdict.md.

    python benchmarks/out_of_distribution.py SUITE DIRECTORY [--sets banking77 trec sst2 banking77-partial]

SUITE has one subdirectory for each set, with train.parquet and test.parquet and the columns text and label.
DIRECTORY keeps the `compare --quick` runs and the encoded texts, so that a second invocation is fast.
SET-partial is SET without a random fifth of its classes, whose test texts are then the off-topic ones.
"""

import argparse
import json
import shelve
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from featurizers import load, read_features
from featurizers.prediction.decision_rule import create_targets
from jobs.evaluation.automation import fit_acceptance_curve, fit_acceptance_rule
from jobs.evaluation.evaluation import ScoredRows

TARGET = 0.9
OFF_TOPIC_ROWS = 200
"""From each other set."""
MAX_CHARACTERS = 200
BATCH_SIZES = (100, 500, 2_000, 10_000)
RESAMPLES = 100


def prepare_set(suite, directory, name):
    """Return the directory of the data, and the off-topic texts."""
    if (base := name.removesuffix("-partial")) == name:
        others = (pd.read_parquet(x / "test.parquet")["text"] for x in sorted(suite.iterdir()) if x.name != name)
        return suite / name, pd.concat(x.sample(OFF_TOPIC_ROWS, random_state=0) for x in others).str[:MAX_CHARACTERS]
    (data := directory / f"{name}-data").mkdir(parents=True, exist_ok=True)
    train, test = (pd.read_parquet(suite / base / f"{split}.parquet") for split in ("train", "test"))
    left_out = train["label"].drop_duplicates().sort_values().sample(frac=0.2, random_state=0)
    for split, rows in (("train", train), ("test", test)):
        rows[~rows["label"].isin(left_out)].to_parquet(data / f"{split}.parquet", index=False)
    return data, test["text"][test["label"].isin(left_out)]


def load_with_cache(run, method, vectors):
    """Return the classifier, whose transformer encodes only the texts that are missing from `vectors`."""

    def encode_texts(texts):
        if missing := [text for text in texts.to_pylist() if text not in vectors]:
            vectors.update(zip(missing, encode(pa.array(missing, texts.type))["transformer"], strict=True))
        return {"transformer": np.array([vectors[text] for text in texts.to_pylist()])}

    classifier = load(run, method)
    for member in classifier._members:
        if member.model.is_neural:
            encode, member.encoder.encode_texts = member.encoder.encode_texts, encode_texts
    return classifier


def sample_statistics(decisions, row_count, random):
    rows = random.integers(len(decisions.scores), size=row_count)
    arrays = {name: getattr(decisions, name)[rows] for name in ("scores", "is_empty", "is_out_of_distribution")}
    return replace(decisions, **arrays).compute_statistics()


def measure_drift(classifier, own, off_topic):
    """Batches are drawn with replacement from the test texts."""
    random, describe_drift = np.random.default_rng(0), classifier.calibration.describe_drift

    def count_notices(own_count, off_topic_count):
        batches = (
            sample_statistics(own, own_count, random) + sample_statistics(off_topic, off_topic_count, random)
            for _ in range(RESAMPLES)
        )
        return sum(describe_drift(batch) is not None for batch in batches)

    return {"false notices": max(count_notices(size, 0) for size in BATCH_SIZES), "notices": count_notices(400, 100)}


def read_validation_rows(run, method, classifier, train):
    """Return the labels and the stored out-of-fold scores. In these sets every training row is a validation row."""
    scores = np.load(run / f"scores/{method}.npz")["validation"]
    assert len(scores) == len(train)
    return pd.Index(classifier.run_classes).get_indexer(train["label"]), scores


def create_rows(labels, scores, classifier):
    rule, targets = classifier.decision_rule, create_targets(labels, len(classifier.run_classes))
    return ScoredRows(targets, scores, rule.predict_labels(scores), np.arange(len(labels)), rule)


def measure_classes(rows):
    """Treat `rows` as the population: fit on a bootstrap sample, and compute each class's precision on all of them."""
    random, classes, class_count = np.random.default_rng(0), rows.predicted.indices, rows.predicted.shape[1]
    (confidence, is_correct, _), misses, shares, overall_misses = rows.list_predicted_labels(), 0, [], 0
    for _ in range(RESAMPLES):
        sample = replace(rows.select_rows(random.integers(len(classes), size=len(classes))), group_ids=rows.group_ids)
        rule = fit_acceptance_rule(sample, sample)
        accepted = confidence >= rule.find_thresholds(TARGET, True, class_count)[classes]
        misses += np.bincount(classes, accepted * (is_correct - TARGET), class_count) < -1e-9
        shares.append(accepted.mean())
        accepted = confidence >= rule.find_thresholds(TARGET, False, class_count)[classes]
        overall_misses += accepted.any() and is_correct[accepted].mean() < TARGET
    return {
        "worst class met": RESAMPLES - misses.max(),
        "mean class met": RESAMPLES - misses.mean(),
        "per class accepted": 100 * np.mean(shares),
        "default met": RESAMPLES - overall_misses,
    }


def measure_set(suite, directory, name, vectors):
    (data, off_topic_texts), run = prepare_set(suite, directory, name), directory / name
    command = [
        sys.executable,
        "-m",
        "jobs",
        "compare",
        data,
        "--quick",
        "--overwrite",
        "--engine",
        "local",
        "--out",
        run,
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    results = json.loads((run / "results.json").read_text())
    train, test = (pd.read_parquet(data / f"{split}.parquet") for split in ("train", "test"))
    vectors.update(zip(test["text"], read_features(run, "transformer", "test")[1], strict=True))
    for method in results["methods"]:
        classifier, is_recommended = (
            load_with_cache(run, method, vectors),
            method == results["recommendation"]["method"],
        )
        own, off_topic = (classifier.compute_decisions(x, TARGET) for x in (test["text"], off_topic_texts))
        rows = create_rows(*read_validation_rows(run, method, classifier, train), classifier)
        plain_threshold = fit_acceptance_curve(*rows.list_predicted_labels()).find_threshold(TARGET) or np.inf
        shares = {
            "off-topic, confidence alone": off_topic.confidence >= plain_threshold,
            "off-topic": off_topic.accepted,
            "own, confidence alone": own.confidence >= plain_threshold,
            "own": own.accepted,
            "own flagged": own.is_out_of_distribution,
            "precision": (own.predicted == test["label"].to_numpy())[own.accepted],
        }
        yield (
            {"set": name, "method": method + " *" * is_recommended}
            | {key: 100 * mask.mean() for key, mask in shares.items()}
            | measure_drift(classifier, own, off_topic)
            | (measure_classes(rows) if is_recommended else {})
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sets", nargs="+", default=["banking77", "trec", "sst2", "banking77-partial"])
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    with shelve.open(options.directory / "vectors") as vectors:
        for name in options.sets:
            table = pd.DataFrame(measure_set(options.suite, options.directory, name, vectors))
            print(table.round(1).to_string(index=False, na_rep=""), flush=True)


if __name__ == "__main__":
    main()
