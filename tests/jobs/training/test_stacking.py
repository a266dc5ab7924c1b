"""Calibration, the decision rule and the stack, on scores whose true probabilities are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score

from featurizers.prediction.decision_rule import compute_log_softmax, create_targets
from jobs.splitting.random_splitter import create_fold_set
from jobs.tasks.single_label.metrics import SingleLabelMetricConfig
from jobs.tasks.single_label.task import SingleLabelTask
from jobs.training.stacking import ModelCost, Stacker
from tests.support.matrices import predict_classes


def create_stacker(labels, metric="macro_f1"):
    class_count = labels.max() + 1
    folds = create_fold_set(np.argsort(np.argsort(labels, kind="stable")) % 5, True).calibration_folds
    task, targets = SingleLabelTask(class_count), create_targets(labels, class_count)
    metrics = SingleLabelMetricConfig(metric, 1 if class_count == 2 else None)
    return Stacker(task, metrics, targets, folds, task.compute_prior(targets))


def create_scores(rows, one_in, gap, members=1):
    """Labels, and scores [members, rows, 1] that lie `gap` standard deviations apart for the two classes."""
    labels = (np.arange(rows) % one_in == 0).astype(int)
    return labels, (gap * labels[:, None] + np.random.default_rng(rows).normal(size=(members, rows, 1))).astype("f")


@pytest.mark.parametrize(("one_in", "rows"), [(20, 6_000), (500, 30_000)])
def test_a_rare_class_is_found_and_its_probability_is_its_rate(one_in, rows):
    (labels, scores), (new_labels, new) = create_scores(rows, one_in, 1.5), create_scores(100_000, one_in, 1.5)
    stack = create_stacker(labels).fit_stack(scores)
    linear = stack.to_linear()
    platt = LogisticRegression(C=np.inf).fit(scores[0], labels)
    assert linear.coef[0, 0] == pytest.approx(platt.coef_[0, 0], rel=0.05)
    assert expit(linear.compute_scores(new[0])).mean() == pytest.approx(1 / one_in, rel=0.1)
    best = max(f1_score(new_labels, new[0, :, 0] > threshold, average="macro") for threshold in np.arange(1.5, 4, 0.3))
    by_rule, likeliest = (
        f1_score(new_labels, predict_classes(linear.compute_scores(new[0]), offsets), average="macro")
        for offsets in (linear.offsets, None)
    )
    assert by_rule > max(best - 0.01, likeliest + 0.02)


@pytest.mark.parametrize(("metric", "threshold"), [("accuracy", 0.5), ("balanced_accuracy", 0.05)])
def test_the_threshold_is_the_best_one_for_the_metric(metric, threshold):
    labels, scores = create_scores(20_000, 20, 2)
    offsets = create_stacker(labels, metric).fit_stack(scores).rule.offsets
    assert expit(offsets[0] - offsets[1]) == pytest.approx(threshold, rel=0.25)


def test_many_unbalanced_classes():
    random, shares = np.random.default_rng(0), np.array([0.7, 0.2, 0.07, 0.03])
    labels = random.choice(4, 10_000, p=shares)
    evidence = np.eye(4)[labels] + random.normal(size=(10_000, 4))
    result = create_stacker(labels, "balanced_accuracy").predict_out_of_fold((evidence / 3).astype(np.float32)[None])
    probabilities = np.exp(compute_log_softmax(result.scores))
    assert np.abs(probabilities - softmax(evidence + np.log(shares), axis=1)).mean() < 0.01
    best = balanced_accuracy_score(labels, evidence.argmax(axis=1))
    assert balanced_accuracy_score(labels, result.predicted.indices) == pytest.approx(best, abs=0.01)


def test_a_folds_labels_do_not_affect_its_scores_or_predictions():
    labels, scores = create_scores(1_000, 10, 1, members=3)
    stacker, costs = create_stacker(labels), [ModelCost(name, 1) for name in "abc"]
    is_first_fold = np.isin(np.arange(1_000), stacker.folds[0].validation_indices)
    other = replace(stacker, targets=create_targets(labels ^ is_first_fold, 2))
    first, second = (each.predict_out_of_fold(scores, costs) for each in (stacker, other))
    assert np.array_equal(first.scores[is_first_fold], second.scores[is_first_fold])
    assert np.array_equal(first.predicted.indices[is_first_fold], second.predicted.indices[is_first_fold])
    assert not np.allclose(first.scores[~is_first_fold], second.scores[~is_first_fold])


def test_scores_that_are_anticorrelated_with_the_labels_are_not_inverted():
    labels, scores = create_scores(400, 2, -0.5)
    assert np.mean(create_stacker(labels).predict_out_of_fold(scores).predicted.indices == labels) <= 0.52


def test_error_free_validation_rows_give_probabilities_below_one():
    labels, scores = create_scores(100, 2, 40)
    assert 0.95 < np.median(expit(np.abs(create_stacker(labels).predict_out_of_fold(scores - 20).scores))) < 0.999


def test_stack_combines_and_is_evaluated_out_of_fold():
    labels, members = create_scores(1_000, 2, 1, members=4)
    stacker = create_stacker(labels, "accuracy")
    assert np.mean(stacker.predict_out_of_fold(members - 0.5).predicted.indices == labels) > 0.8  # each: 0.69
    assert (
        np.mean(stacker.predict_out_of_fold(create_scores(1_000, 2, 0, members=100)[1]).predicted.indices == labels)
        < 0.55
    )


@pytest.mark.parametrize(
    ("costs", "expected"),
    [
        ([("a", 1), ("b", 1), ("c", 1)], [0, 1]),
        ([("a", 1), ("b", 1_000), ("c", 1)], [0]),
        ([("b", 1_000), ("b", 1_000), ("c", 1)], [0, 1]),
    ],
)
def test_a_member_that_adds_little_is_kept_only_if_it_costs_little(costs, expected):
    labels, noise = create_scores(8_000, 2, 0, members=3)
    members = noise + np.array([2, 0.4, 0], np.float32)[:, None, None] * (labels[:, None] - 0.5).astype(np.float32)
    assert create_stacker(labels).fit_stack(members, [ModelCost(*each) for each in costs]).members == expected


def test_members_may_be_the_same():
    labels, scores = create_scores(20_000, 2, 1)
    stack = create_stacker(labels).fit_stack(np.concatenate([100 * scores] * 3), [ModelCost("a", 1)] * 3)
    assert len(stack.members) == 1
    assert stack.blend.weights[0] == pytest.approx(0.01, rel=0.1)


def test_balanced_classes_get_no_offsets():
    labels, scores = create_scores(10_000, 2, 2)
    assert not create_stacker(labels).fit_stack(scores).rule.offsets.any()
