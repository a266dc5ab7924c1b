import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from featurizers.prediction.decision_rule import SingleLabelRule, compute_log_softmax, create_targets
from jobs.evaluation.evaluation import ScoredRows, evaluate_rows
from jobs.evaluation.resampling import apply_holm_correction, compute_paired_p_value
from jobs.tasks.single_label.metrics import SingleLabelMetricConfig


def create_scores(classes, rows=600):
    random = np.random.default_rng(0)
    labels = random.choice(classes, rows, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    scores = 1.5 * np.eye(classes)[labels] + random.normal(size=(rows, classes))
    scores = scores[:, 1:] - scores[:, :1] if classes == 2 else scores
    return labels, scores, np.exp(compute_log_softmax(scores))


def evaluate_scores(labels, scores, config, group_ids=None, offsets=None):
    group_ids, rule = np.arange(len(labels)) if group_ids is None else group_ids, SingleLabelRule(offsets)
    rows = ScoredRows(
        create_targets(labels, max(scores.shape[1], 2)), scores, rule.predict_labels(scores), group_ids, rule
    )
    return evaluate_rows(rows, config)


def compare_predictions(labels, group_ids, first, second, config):
    targets, first, second = (create_targets(each, 4) for each in (labels, first, second))
    return compute_paired_p_value(targets, group_ids, first, second, config)


def compute_macro_f1(labels, predicted):
    both = np.bincount(labels, minlength=4) + np.bincount(predicted, minlength=4)
    return np.mean((2 * np.bincount(labels[labels == predicted], minlength=4))[both > 0] / both[both > 0])


@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (4, None)])
def test_metrics_are_scikit_learns(classes, positive):
    labels, scores, probabilities = create_scores(classes)
    predicted = probabilities.argmax(axis=1)
    options = {"average": "macro"} if positive is None else {"average": "binary", "pos_label": positive}
    expected = dict(
        zip(
            ("precision", "recall", "f1"),
            metrics.precision_recall_fscore_support(labels, predicted, **options),
            strict=False,
        )
    )
    expected |= {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "log_loss": metrics.log_loss(labels, probabilities),
        "roc_auc": metrics.roc_auc_score(
            labels, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr"
        ),
    }
    assert evaluate_scores(labels, scores, SingleLabelMetricConfig("accuracy", positive))[0] == pytest.approx(expected)


def test_intervals_of_proportions_and_of_the_loss():
    labels, scores, probabilities = create_scores(2)
    is_correct, losses = probabilities.argmax(axis=1) == labels, -np.log(probabilities[np.arange(len(labels)), labels])
    _, intervals = evaluate_scores(labels, scores, SingleLabelMetricConfig("accuracy", 1))
    for name, rows in {
        "accuracy": is_correct,
        "recall": is_correct[labels == 1],
        "precision": is_correct[scores[:, 0] > 0],
    }.items():
        assert intervals[name] == pytest.approx(proportion_confint(rows.sum(), len(rows), method="wilson"))
    assert intervals["log_loss"] == pytest.approx(tuple(stats.ttest_1samp(losses, 0).confidence_interval()))


@pytest.mark.parametrize("classes", [2, 4])
def test_other_intervals_agree_with_scipys_bootstrap(classes):
    labels, scores, probabilities = create_scores(classes)

    def compute_auc(rows):
        inside = [labels[rows] == label for label in range(classes)]
        tests = [
            stats.rankdata(probabilities[rows, label])[x].mean() - (x.sum() + 1) / 2 for label, x in enumerate(inside)
        ]
        return np.mean([wins / (~x).sum() for wins, x in zip(tests, inside, strict=True)])

    _, intervals = evaluate_scores(labels, scores, SingleLabelMetricConfig("accuracy", None))
    for name, statistic in {
        "macro_f1": lambda rows: compute_macro_f1(labels[rows], probabilities[rows].argmax(axis=1)),
        "roc_auc": compute_auc,
    }.items():
        reference = stats.bootstrap(
            [np.arange(len(labels))], statistic, n_resamples=1500, method="percentile", vectorized=False, rng=0
        )
        assert intervals[name] == pytest.approx(tuple(reference.confidence_interval), abs=0.005)


def test_the_order_of_the_rows_changes_nothing():
    labels, scores, _ = create_scores(4)
    config = SingleLabelMetricConfig("macro_f1", None)
    assert evaluate_scores(labels[::-1], scores[::-1], config) == evaluate_scores(labels, scores, config)


def test_the_given_predictions_are_evaluated_and_tied_scores_count_half():
    labels, scores, _ = create_scores(2)
    scores, predicted = scores.round(), (scores[:, 0] > 1.5).astype(int)
    actual, _ = evaluate_scores(labels, scores, SingleLabelMetricConfig("f1", 1), offsets=np.array([1.5, 0]))
    assert actual["f1"] == pytest.approx(metrics.f1_score(labels, predicted))
    assert actual["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, scores[:, 0]))


@pytest.mark.parametrize(("classes", "positive"), [(2, 1), (4, None)])
def test_repeating_every_row_leaves_every_interval_as_wide(classes, positive):
    labels, scores, _ = create_scores(classes, 300)
    config, copies = (
        SingleLabelMetricConfig("macro_f1", positive),
        np.random.default_rng(0).permutation(12 * 300) // 12,
    )
    once, repeated = (
        evaluate_scores(labels, scores, config)[1],
        evaluate_scores(labels[copies], scores[copies], config, copies)[1],
    )
    assert len(once) == 8
    for name, bounds in once.items():
        assert np.ptp(repeated[name]) == pytest.approx(np.ptp(bounds), rel=0.06), name


def test_intervals_cover_the_truth_when_groups_differ_in_size_and_difficulty():
    random, config = np.random.default_rng(0), SingleLabelMetricConfig("macro_f1", 1)

    def draw_rows(groups):
        group_ids = np.repeat(np.arange(groups), random.geometric(0.2, groups))
        labels = random.integers(2, size=groups)[group_ids]
        scores = 2 * labels - 1 + random.normal(size=groups)[group_ids] + 0.5 * random.normal(size=len(group_ids))
        return labels, scores[:, None], group_ids

    labels, scores, _ = draw_rows(40_000)
    exact = evaluate_scores(labels, scores, config)[0]
    actual = [
        evaluate_scores(labels, scores, config, group_ids)[1]
        for labels, scores, group_ids in map(draw_rows, [200] * 150)
    ]
    for name, value in exact.items():
        assert 0.88 < np.mean([each[name][0] <= value <= each[name][1] for each in actual]) < 1, name


def test_never_predicting_the_rare_class_keeps_macro_f1_near_a_half():
    labels = (np.arange(500) < 2).astype(int)
    _, intervals = evaluate_scores(labels, np.full((500, 1), -5.0), SingleLabelMetricConfig("macro_f1", 1))
    assert intervals["macro_f1"][1] <= 0.5


def test_an_error_free_result_on_few_rows_has_a_wide_interval():
    labels = np.arange(30) % 3
    _, intervals = evaluate_scores(labels, 9 * np.eye(3)[labels], SingleLabelMetricConfig("macro_f1", None))
    assert intervals["macro_f1"] == pytest.approx(proportion_confint(30, 30, method="beta"), abs=0.02)


def test_with_hundreds_of_tiny_classes_the_interval_contains_its_estimate():
    labels = np.arange(900) % 300
    scores = 3 * np.eye(300)[labels] + np.random.default_rng(0).normal(size=(900, 300))
    actual, intervals = evaluate_scores(labels, scores, SingleLabelMetricConfig("macro_f1", None))
    assert all(low < actual[name] < high for name, (low, high) in intervals.items())


def add_errors(labels, share, seed):
    return np.where(np.random.default_rng(seed).random(len(labels)) < share, (labels + 1) % (labels.max() + 1), labels)


def test_paired_tests():
    labels = create_scores(4)[0]
    first, second = add_errors(labels, 0.2, 1), add_errors(labels, 0.23, 2)
    group_ids = np.arange(len(labels))
    table = metrics.confusion_matrix(first == labels, second == labels)
    assert compare_predictions(
        labels, group_ids, first, second, SingleLabelMetricConfig("accuracy", None)
    ) == pytest.approx(mcnemar(table).pvalue)
    reference = stats.permutation_test(
        [first, second],
        lambda a, b: compute_macro_f1(labels, a) - compute_macro_f1(labels, b),
        permutation_type="samples",
        n_resamples=4000,
        rng=0,
    )
    assert compare_predictions(
        labels, group_ids, first, second, SingleLabelMetricConfig("macro_f1", None)
    ) == pytest.approx(reference.pvalue, abs=0.03)
    assert {
        compare_predictions(labels, group_ids, first, first, SingleLabelMetricConfig(metric, None))
        for metric in ("accuracy", "macro_f1")
    } == {1}


def test_holm():
    p_values = dict(zip("abcde", [0.04, 0.001, 0.6, 0.03, 0.7], strict=True))
    assert [apply_holm_correction(p_values)[name] for name in p_values] == pytest.approx(
        multipletests(list(p_values.values()), method="holm")[1]
    )


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_copies_add_no_evidence_to_a_paired_test(metric):
    labels, config = create_scores(4)[0], SingleLabelMetricConfig(metric, None)
    first, second, copies = add_errors(labels, 0.2, 1), add_errors(labels, 0.23, 2), np.arange(12 * len(labels)) // 12
    once = compare_predictions(labels, np.arange(len(labels)), first, second, config)
    assert compare_predictions(labels[copies], copies, first[copies], second[copies], config) == pytest.approx(
        once, abs=0.03
    )


def test_unequal_groups_are_swapped_whole():
    labels = create_scores(4)[0]
    first, second, group_ids = (
        add_errors(labels, 0.2, 1),
        add_errors(labels, 0.23, 2),
        np.sqrt(np.arange(600)).astype(int),
    )
    margins = np.bincount(group_ids, 1 * (first == labels) - (second == labels))
    reference = stats.permutation_test([margins], np.sum, permutation_type="samples", rng=0).pvalue
    assert compare_predictions(
        labels, group_ids, first, second, SingleLabelMetricConfig("accuracy", None)
    ) == pytest.approx(reference, abs=0.03)
