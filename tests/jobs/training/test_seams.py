"""Training with a task and with folds other than the built-in ones."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from featurizers.prediction.decision_rule import create_targets
from jobs.splitting.splitter import Fold
from jobs.tasks.losses import SigmoidLoss
from jobs.tasks.single_label.task import SingleLabelTask
from jobs.training.fits import Fit, Problem
from jobs.training.tuning import tune_classifier
from tests.support.matrices import create_features, create_terms

ALL_ROWS = Fold(np.arange(1000), np.arange(0))
FORWARD_FOLDS = [Fold(np.arange(start), np.arange(start, start + 100)) for start in (0, 100, 200)]


def create_multi_label_problem(recipe):
    """The labels range from common to rare, and many rows have none."""
    features, dense, _ = create_features("sparse", 2, rows=1000)
    random = np.random.default_rng(0)
    targets = dense[:, :4] * 0.1 + random.random((1000, 4)) > [0.5, 0.9, 1.0, 1.08]
    task = SimpleNamespace(
        score_count=4,
        compute_prior=lambda _: 0,
        create_loss=lambda x: SigmoidLoss(x.astype(np.float32).toarray(order="F")),
    )
    return Problem(features, create_terms(features), task, sparse.csr_array(targets), recipe), dense, targets


@pytest.mark.parametrize(("recipe", "tolerance", "max_error"), [("tuned", 1e-9, 0.02), ("plain", 1e-4, 1e-3)])
def test_the_sigmoid_loss_gives_one_versus_rest_scores_also_for_rare_labels(recipe, tolerance, max_error):
    problem, dense, targets = create_multi_label_problem(recipe)
    linear = Fit(problem, ALL_ROWS).optimize_parameters(1, 1e-6).get_linear()
    expected = OneVsRestClassifier(LogisticRegression(tol=tolerance)).fit(dense, targets).decision_function(dense)
    np.testing.assert_allclose(linear.compute_scores(problem.matrix), expected, atol=max_error)


def test_a_label_without_rows_converges_and_does_not_change_the_others():
    problem, _, targets = create_multi_label_problem("tuned")
    emptied = replace(problem, targets=sparse.csr_array(targets & [True, True, True, False]))
    first, second = (Fit(each, ALL_ROWS).optimize_parameters(1, 1e-6) for each in (problem, emptied))
    expected, actual = (fit.get_linear().compute_scores(problem.matrix) for fit in (first, second))
    assert second.converged
    assert actual[:, 3].max() < -7
    np.testing.assert_allclose(actual[:, :3], expected[:, :3], atol=0.02)


def test_tuning_fits_only_the_training_rows_of_a_fold():
    features, dense, labels = create_features("sparse", 2)
    problem = Problem(features, None, SingleLabelTask(2), create_targets(labels, 2), "plain")
    (scores,) = tune_classifier(problem, FORWARD_FOLDS[1:]).scores.values()
    for end in (100, 200):
        expected = LogisticRegression().fit(dense[:end], labels[:end]).decision_function(dense[end : end + 100])
        np.testing.assert_allclose(scores[end - 100 : end, 0], expected, atol=0.02)
