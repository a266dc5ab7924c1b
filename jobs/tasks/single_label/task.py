"""Multinomial logistic regression, with a single score for two classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featurizers.errors import InputError
from featurizers.prediction.decision_rule import SingleLabelRule, Targets, create_targets
from jobs.spec import Judging
from jobs.tasks.losses import Loss, SoftmaxLoss
from jobs.tasks.metrics import MetricConfig
from jobs.tasks.single_label.calibration import encode_one_hot, fit_blend, fit_decision_rule
from jobs.tasks.single_label.metrics import SingleLabelMetricConfig, select_positive_class
from jobs.tasks.task import Label


@dataclass(frozen=True)
class SingleLabelTask:
    class_count: int

    default_rule = SingleLabelRule()
    fit_blend = staticmethod(fit_blend)
    fit_decision_rule = staticmethod(fit_decision_rule)

    @property
    def score_count(self) -> int:
        return 1 if self.class_count == 2 else self.class_count

    def encode_labels(self, stored_labels: np.ndarray) -> Targets:
        return create_targets(stored_labels, self.class_count)

    def decode_labels(self, targets: Targets) -> np.ndarray:
        return targets.indices.astype(np.int64)

    def compute_strata(self, targets: Targets) -> np.ndarray:
        return targets.indices

    def configure_metrics(self, options: Judging, classes: Sequence[Label], train_targets: Targets) -> MetricConfig:
        positive_class = None
        if len(classes) == 2:
            positive_class = select_positive_class(classes, train_targets.sum(axis=0), options.positive_class)
        elif options.positive_class is not None or options.metric == "f1":
            raise InputError(f"--positive-class and --metric f1 are for two classes, and the data has {len(classes)}.")
        return SingleLabelMetricConfig(options.metric.replace("-", "_"), positive_class)

    def compute_prior(self, targets: Targets) -> np.ndarray:
        log_counts = np.log(np.maximum(targets.sum(axis=0), 0.5)).astype(np.float32)
        return np.diff(log_counts) if self.score_count == 1 else log_counts - log_counts.mean()

    def create_loss(self, targets: Targets) -> Loss:
        return SoftmaxLoss(targets.indices, encode_one_hot(targets.indices, self.score_count))

    def find_suspects(
        self, log_probabilities: np.ndarray, targets: Targets, predicted: Targets
    ) -> tuple[np.ndarray, Targets, np.ndarray]:
        """A row is a suspect if another class is predicted, and its own class is not the most probable one."""
        own = log_probabilities[targets.nonzero()].astype(np.float64)
        indices = np.flatnonzero((predicted.indices != targets.indices) & (own < log_probabilities.max(axis=1)))
        indices = indices[np.argsort(own[indices], kind="stable")]
        return (
            indices,
            create_targets(log_probabilities[indices].argmax(axis=1), self.class_count),
            -np.expm1(own[indices]),
        )
