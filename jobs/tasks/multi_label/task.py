"""One binary logistic regression for each label, all fitted in the same passes over the features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from featurizers.errors import InputError
from featurizers.prediction.decision_rule import MultiLabelRule, Targets
from jobs.spec import Judging
from jobs.tasks.losses import Loss, SigmoidLoss
from jobs.tasks.metrics import MetricConfig
from jobs.tasks.multi_label.calibration import fit_blend, fit_decision_rule
from jobs.tasks.multi_label.metrics import MultiLabelMetricConfig
from jobs.tasks.task import Label


@dataclass(frozen=True)
class MultiLabelTask:
    score_count: int

    default_rule = MultiLabelRule()
    fit_blend = staticmethod(fit_blend)
    fit_decision_rule = staticmethod(fit_decision_rule)

    def encode_labels(self, stored_labels: np.ndarray) -> Targets:
        return sparse.csr_array(stored_labels)

    def decode_labels(self, targets: Targets) -> np.ndarray:
        return targets.toarray()

    def compute_strata(self, targets: Targets) -> np.ndarray:
        """A row's stratum is its rarest label, so that splits spread the rare labels most evenly."""
        order = np.argsort(targets.sum(axis=0), kind="stable")
        ranks, (rows, labels) = np.full(targets.shape[0], len(order)), targets.nonzero()
        np.minimum.at(ranks, rows, np.argsort(order)[labels])
        return np.append(order, len(order))[ranks]

    def configure_metrics(self, options: Judging, classes: Sequence[Label], train_targets: Targets) -> MetricConfig:
        if options.positive_class is not None or options.metric != "macro-f1":
            raise InputError("Texts with several labels are ranked by macro F1. Omit --metric and --positive-class.")
        return MultiLabelMetricConfig(train_targets.nnz / train_targets.shape[0])

    def compute_prior(self, targets: Targets) -> np.ndarray:
        counts = np.clip(targets.sum(axis=0), 0.5, targets.shape[0] - 0.5)
        return np.log(counts / (targets.shape[0] - counts)).astype(np.float32)

    def create_loss(self, targets: Targets) -> Loss:
        return SigmoidLoss(targets.astype(np.float32).toarray(order="F"))

    def find_suspects(
        self, log_probabilities: np.ndarray, targets: Targets, predicted: Targets
    ) -> tuple[np.ndarray, Targets, np.ndarray]:
        """A label is missing or wrong if the prediction contradicts it, with a probability above one half."""
        is_present, probabilities = targets.toarray(), np.exp(log_probabilities)
        doubts = np.where(is_present, 1 - probabilities, probabilities) * (is_present != predicted.toarray())
        confidence = doubts.max(axis=1).astype(np.float64)
        indices = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence > 0.5)]
        return indices, sparse.csr_array(is_present[indices] ^ (doubts[indices] > 0.5)), confidence[indices]
