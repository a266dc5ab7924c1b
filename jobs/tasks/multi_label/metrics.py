"""The metrics of predicted sets of labels."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from featurizers.prediction.decision_rule import Targets
from jobs.tasks.metrics import Counts, match_columns


@dataclass(frozen=True)
class MultiLabelMetricConfig:
    labels_per_row: float = 1
    """The mean, from which `compute_chance_counts` infers the row count."""

    ranking_key = "macro_f1"
    positive_class = None

    @property
    def keys(self) -> list[str]:
        return ["precision", "recall", "f1", "macro_f1", "micro_f1"]

    @property
    def row_keys(self) -> list[str]:
        return ["accuracy", "exact_match"]  # scikit-learn's accuracy is also the share of exact matches

    def compute_metric(self, counts: Counts, key: str | None = None) -> np.ndarray:
        if key == "micro_f1":
            return Counts(*(x.sum(axis=-1) for x in (counts.correct, counts.predicted, counts.actual))).f1
        return counts.average_labels((key or self.ranking_key).removeprefix("macro_"))

    def compute_chance_counts(self, counts: Counts) -> Counts:
        shares = counts.actual * self.labels_per_row / counts.actual.sum(axis=-1, keepdims=True).clip(1e-9)
        return Counts(counts.predicted * shares, counts.predicted, counts.actual)

    def compute_log_losses(self, log_probabilities: np.ndarray, targets: Targets) -> np.ndarray:
        log_complements = np.log(-np.expm1(np.minimum(log_probabilities, -1e-30)))
        is_present = targets[:, : log_probabilities.shape[1]].toarray()
        return -np.where(is_present, log_probabilities, log_complements).sum(axis=1, dtype=np.float64)

    def find_correct_rows(self, targets: Targets, predicted: Targets) -> np.ndarray:
        return (targets != match_columns(predicted, targets)).sum(axis=1) == 0

    def tabulate_outcomes(self, targets: Targets, predicted: Targets) -> sparse.csr_array:
        predicted = match_columns(predicted, targets)
        return sparse.hstack([targets.multiply(predicted), predicted, targets], format="csr", dtype=np.int64)

    def compute_outcome_ids(self, targets: Targets, *predictions: Targets) -> np.ndarray:
        outcomes = sparse.hstack([targets, *predictions], format="csr", dtype=np.uint64)
        return outcomes @ np.random.default_rng(0).integers(2**64, size=outcomes.shape[1], dtype=np.uint64)
