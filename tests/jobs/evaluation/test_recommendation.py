import numpy as np
import pytest

from benchmarks.verdict import BEHIND, simulate_verdict
from featurizers.prediction.decision_rule import create_targets
from jobs.evaluation.recommendation import Candidate, recommend_method
from jobs.tasks.single_label.metrics import SingleLabelMetricConfig

METRICS = SingleLabelMetricConfig("macro_f1", 1)
WORK = {"words": 1, "pairs": 1.2, "vectors": 5, "network": 100, "both": 101}


def recommend_for_errors(rows, errors, tolerance=1, copies=1):
    group_ids = np.arange(rows) // copies
    labels, draws = group_ids % 2, np.random.default_rng(3).random(rows)[group_ids]
    candidates = {
        name: Candidate(name, create_targets(labels ^ (draws < share), 2), WORK[name]) for name, share in errors.items()
    }
    return recommend_method(create_targets(labels, 2), group_ids, candidates, METRICS, tolerance)


@pytest.mark.parametrize(
    ("rows", "errors", "tolerance", "method", "reason"),
    [
        (50_000, {"words": 0.13, "vectors": 0.104, "network": 0.1}, 1, "vectors", "cheaper"),
        (50_000, {"words": 0.13, "vectors": 0.104, "network": 0.1}, 5, "words", "cheaper"),
        (50_000, {"words": 0.105, "pairs": 0.103, "network": 0.1}, 1, "pairs", "cheaper"),
        (50_000, {"words": 0.13, "network": 0.1}, 1, "network", "best"),
        (50_000, {"words": 0.104, "pairs": 0.1, "both": 0.2}, 1, "pairs", "best"),
        (50_000, {"network": 0.101, "both": 0.1}, 1, "both", "best"),
        (200, {"words": 0.11, "network": 0.1}, 1, "network", "too-small"),
        (200, {"words": 0.1, "network": 0.099}, 1, "words", "best"),
        (30, {"words": 0.0, "network": 0.0}, 1, "words", "too-small"),
        (2_000, {"words": 0.53, "network": 0.5}, 1, "words", "no-signal"),
    ],
)
def test_recommendation(rows, errors, tolerance, method, reason):
    verdict = recommend_for_errors(rows, errors, tolerance)
    assert (verdict.method, verdict.reason) == (method, reason)


def test_a_single_method_is_not_called_the_best():
    sentence = recommend_for_errors(500, {"words": 0.1}).sentence
    assert "nothing else was compared" in sentence
    assert "best" not in sentence


def test_copies_do_not_make_data_large_enough():
    assert recommend_for_errors(3_000, {"words": 0.1}, copies=100).reason == "too-small"


@pytest.mark.parametrize(("cheaper", "copies", "disagreement"), [(1, 1, 0), (6, 1, 0.06), (1, 10, 0.06)])
def test_methods_just_beyond_the_tolerance_are_seldom_called_within_it(cheaper, copies, disagreement):
    random = np.random.default_rng(0)
    verdicts = [simulate_verdict(random, 3_000, copies, [BEHIND] * cheaper, disagreement) for _ in range(100)]
    assert sum(verdict.reason == "cheaper" for verdict in verdicts) <= 6


def test_an_equal_cheaper_method_is_picked_however_many_are_far_behind():
    random = np.random.default_rng(0)
    verdicts = [simulate_verdict(random, 10_000, 1, [0] + [0.05] * 8, 0.1) for _ in range(30)]
    assert sum(verdict.method == "cheap 0" for verdict in verdicts) >= 24


@pytest.mark.parametrize(
    ("positives", "roc_auc", "reason"), [(20, 0.8, "weak"), (2, 0.8, "too-small"), (200, 0.52, "no-signal")]
)
def test_no_signal_is_declared_only_if_the_scores_do_not_sort_the_texts_either(positives, roc_auc, reason):
    labels = (np.arange(500 * positives) < positives).astype(int)
    candidates = {
        name: Candidate(name, create_targets(0 * labels, 2), WORK[name], roc_auc) for name in ("words", "network")
    }
    verdict = recommend_method(create_targets(labels, 2), np.arange(len(labels)), candidates, METRICS, 1)
    assert verdict.reason == reason
    assert ("check the labels" in verdict.sentence) == (reason == "no-signal")


def test_ten_rows_of_the_rare_class_are_too_few_for_macro_f1():
    labels, predicted = (np.arange(5_000) < 10).astype(int), create_targets(np.arange(5_000) < 6, 2)
    verdict = recommend_method(
        create_targets(labels, 2), np.arange(5_000), {"words": Candidate("words", predicted, 1, 0.9)}, METRICS, 1
    )
    assert (verdict.reason, "the rarest has 10" in verdict.sentence) == ("too-small", True)
