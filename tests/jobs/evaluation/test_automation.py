import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from featurizers import InputError
from featurizers.prediction.acceptance import AcceptanceRule
from featurizers.prediction.decision_rule import SingleLabelRule, compute_log_softmax, create_targets
from jobs.evaluation.automation import fit_acceptance_curve, fit_acceptance_rule, measure_automation
from jobs.evaluation.evaluation import ScoredRows
from jobs.tasks.single_label.task import SingleLabelTask


def fit_curve(confidence, is_correct):
    return fit_acceptance_curve(confidence, is_correct, np.arange(len(is_correct)))


@pytest.mark.parametrize("copies", [1, 10])
def test_the_guarantee_holds_for_an_overconfident_classifier(copies):
    """A row of confidence c is right with probability 0.8 + 0.2c, so those above t are with 0.9 + 0.1t."""
    random, group_ids, thresholds = np.random.default_rng(0), np.arange(2_000 * copies) // copies, []
    for _ in range(60):
        confidence = random.random(2_000)
        is_correct = random.random(2_000) < 0.8 + 0.2 * confidence
        thresholds.append(
            fit_acceptance_curve(confidence[group_ids], is_correct[group_ids], group_ids).find_threshold(0.95) or 1
        )
    assert sum(threshold < 0.5 for threshold in thresholds) <= 3
    assert np.median(thresholds) < 0.85


@pytest.mark.parametrize("rows", [50, 71, 72, 80])
def test_error_free_rows_guarantee_what_an_exact_binomial_interval_does(rows):
    exact = stats.binomtest(rows, rows).proportion_ci().low
    threshold = fit_curve(np.linspace(0.5, 1, rows), np.ones(rows, bool)).find_threshold(0.95)
    assert threshold == (0.5 if exact > 0.95 else None)


@pytest.mark.parametrize(("target", "row_count"), [(0.97, 160), (0.99, 640)])
def test_the_documented_row_counts_are_the_minimum(target, row_count):
    curves = (fit_curve(np.linspace(0.5, 1, count), np.ones(count, bool)) for count in (row_count - 1, row_count))
    assert [curve.find_threshold(target) for curve in curves] == [None, 0.5]


@given(st.integers(1, 3_000), st.integers(0, 2**16), st.floats(0, 0.3), st.floats(0, 0.1))
@example(row_count=400, seed=0, slope=0.1, noise=0.03)
def test_a_higher_precision_never_lowers_the_threshold(row_count, seed, slope, noise):
    confidence, draws = np.random.default_rng(seed).random((2, row_count))
    curve = fit_curve(confidence, draws > noise + slope * (1 - confidence))
    thresholds = [curve.find_threshold(target) for target in np.linspace(0.7, 0.995, 60)]
    thresholds = [np.inf if threshold is None else threshold for threshold in thresholds]
    assert thresholds == sorted(thresholds)


def test_a_few_confident_mistakes_do_not_end_the_search():
    assert fit_curve(np.linspace(1, 0.5, 5_000), np.arange(5_000) >= 10).find_threshold(0.97) == 0.5


def test_the_message_names_the_highest_guaranteed_precision():
    curve = fit_curve(np.full(1_000, 0.9), np.arange(1_000) >= 100)
    assert stats.binomtest(900, 1_000).proportion_ci().low == pytest.approx(0.8797, abs=1e-4)
    assert curve.find_threshold(0.97) is None
    assert curve.describe_guarantee(0.97).endswith("It can guarantee 0.87.")
    with pytest.raises(InputError, match="between 0 and 1"):
        curve.find_threshold(97)


def test_a_guarantee_that_the_large_class_alone_meets_names_the_small_one():
    targets, scores, rule = create_targets(np.arange(2_000) < 20, 2), np.full((2_000, 1), -5.0), SingleLabelRule()
    rows = ScoredRows(targets, scores, rule.predict_labels(scores), np.arange(2_000), rule)
    result = measure_automation(fit_acceptance_rule(rows, rows), rows, np.zeros(2_000, bool))
    strict, usual = result.promises[:2]
    assert (strict.threshold, strict.share) == (None, 0)
    assert (usual.share, usual.precision, usual.weakest_class, usual.weakest_class_missed) == (1, 0.99, 1, 1)


def fit_rule_with_a_weak_class(seed):
    """Class 0 is always right. A row of class 1 and confidence c is right with probability c. Class 2 has 5 rows."""
    random, classes = np.random.default_rng(seed), np.repeat([0, 1, 2], [4_000, 2_000, 5])
    confidence = random.uniform(0.5, 1, len(classes))
    is_correct = (classes != 1) | (random.random(len(classes)) < confidence)
    class_curves = [fit_curve(confidence[classes == index], is_correct[classes == index]) for index in range(3)]
    return AcceptanceRule(fit_curve(confidence, is_correct), class_curves)


def test_each_class_meets_the_target_or_accepts_nothing():
    """Class 1 has a precision of 0.9 from a threshold of 0.8."""
    thresholds = np.array([fit_rule_with_a_weak_class(seed).find_thresholds(0.9, True, 3) for seed in range(20)])
    assert np.all(thresholds[:, 0] < 0.51)
    assert np.sum(thresholds[:, 1] < 0.8) <= 1
    assert np.median(thresholds[:, 1]) < 0.9
    assert np.isinf(thresholds[:, 2]).all()


def test_only_a_weak_class_gets_a_stricter_default_threshold():
    rule = fit_rule_with_a_weak_class(0)
    assert rule.find_thresholds(0.9, False, 3) == pytest.approx([0.5, 0.8, 0.5], abs=0.04)
    assert "1 of 3 classes ('b')" in rule.describe_guarantee(0.9, False, np.array(list("abc")))


@pytest.mark.parametrize("per_class", [False, True])
def test_a_higher_precision_never_lowers_the_threshold_of_a_class(per_class):
    rule = fit_rule_with_a_weak_class(0)
    thresholds = np.array([rule.find_thresholds(target, per_class, 3) for target in np.linspace(0.6, 0.999, 80)])
    assert np.all(thresholds[1:] >= thresholds[:-1])


def test_changed_labels_come_first_among_the_suspects():
    random, truth = np.random.default_rng(0), np.arange(1_000) % 10
    scores = 6 * np.eye(10)[truth] + random.normal(size=(1_000, 10))
    labels = np.where(np.arange(1_000) < 40, (truth + 3) % 10, truth)
    targets, predicted = create_targets(labels, 10), create_targets(scores.argmax(axis=1), 10)
    indices, suggested, confidence = SingleLabelTask(10).find_suspects(compute_log_softmax(scores), targets, predicted)
    assert sorted(indices[:40]) == list(range(40))
    assert np.array_equal(suggested.indices[:40], truth[indices[:40]])
    assert np.all(np.diff(confidence) <= 0)
