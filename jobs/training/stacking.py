"""Select the members, the weights and the decision rule of a stack. Calibration is a stack with one member."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from featurizers.prediction.decision_rule import DecisionRule, Targets
from featurizers.prediction.linear import Linear
from jobs.splitting.splitter import Fold
from jobs.tasks.metrics import MetricConfig
from jobs.tasks.task import Blend, Task
from jobs.training.fits import run_fits

_DOUBLING_PENALTY = 0.005
"""The fraction of the log loss that members must save for each doubling of the stack's work."""
_MEMBER_PENALTY = 1.0
"""In the summed log loss: Akaike's penalty for one more parameter."""
_MAX_CONCURRENT_VALUES = 2**25
"""The member scores of all folds that are fitted at once, which bounds the memory of their temporary arrays."""


@dataclass(frozen=True)
class ModelCost:
    """The work of a model's pass over the texts, which all of its methods share."""

    model: str
    work: float


class Predictions(NamedTuple):
    scores: np.ndarray
    predicted: Targets


@dataclass(frozen=True)
class Stack:
    members: list[int]
    """The indices of the selected members."""
    blend: Blend
    rule: DecisionRule

    def to_linear(self) -> Linear:
        """Return the classifier of the members' scores, including the rule."""
        return Linear(self.blend.weights[:, None], self.blend.intercept, offsets=self.rule.offsets)


@dataclass(frozen=True)
class Stacker:
    """`member_scores` are out-of-fold scores [members, validation rows, scores].

    Given each member's entry in `costs`, only members whose gain exceeds their penalty are selected.
    """

    task: Task
    metrics: MetricConfig
    targets: Targets
    """Of the validation rows."""
    folds: Sequence[Fold]
    """`FoldSet.calibration_folds`"""
    prior: np.ndarray
    """Of all training rows."""
    threads: int = 1

    def fit_stack(
        self, member_scores: np.ndarray, costs: Sequence[ModelCost] = (), rows: np.ndarray | None = None
    ) -> Stack:
        """Fit on the indices `rows`, by default on all validation rows."""
        rows = np.arange(self.targets.shape[0]) if rows is None else rows
        scores, targets = member_scores[:, rows], self.targets[rows]
        members, blend = self._select_stack_members(scores, targets, costs)
        rule = self.task.fit_decision_rule(blend.compute_scores(scores[members]), targets, self.prior, self.metrics)
        return Stack(members, blend, rule)

    def predict_out_of_fold(self, member_scores: np.ndarray, costs: Sequence[ModelCost] = ()) -> Predictions:
        """Apply to each fold a stack fitted on its training rows."""

        def predict_fold(fold: Fold) -> Targets:
            rows, stack = fold.validation_indices, self.fit_stack(member_scores, costs, fold.train_indices)
            scores[rows] = stack.blend.compute_scores(member_scores[:, rows][stack.members])
            return stack.rule.predict_labels(scores[rows])

        scores = np.empty_like(member_scores[0])
        predicted = run_fits(predict_fold, self.folds, min(self.threads, _MAX_CONCURRENT_VALUES // member_scores.size))
        order = np.argsort(np.concatenate([fold.validation_indices for fold in self.folds]))
        return Predictions(scores, sparse.vstack(predicted, format="csr")[order])

    def _select_stack_members(
        self, member_scores: np.ndarray, targets: Targets, costs: Sequence[ModelCost]
    ) -> tuple[list[int], Blend]:
        """Eliminate one member, or all members of one model, for as long as the penalized loss does not increase."""
        members, blend = list(range(len(member_scores))), self.task.fit_blend(member_scores, targets, self.prior)
        doubling_penalty = _DOUBLING_PENALTY * blend.loss

        def remove_members(indices: list[int]) -> list[int]:
            return [member for index, member in enumerate(members) if index not in indices]

        def compute_penalty(selected: list[int]) -> float:
            work = sum(cost.work for cost in {costs[member] for member in selected})
            return _MEMBER_PENALTY * len(selected) + doubling_penalty * float(np.log2(max(work, 1e-9)))

        while costs and len(members) > 1:
            singles = [[index] for index in range(len(members))]
            by_model = [[index for index, other in enumerate(members) if costs[other] == costs[x]] for x in members]
            candidates = [indices for indices in singles + by_model if len(indices) < len(members)]
            removed = min(candidates, key=lambda x: blend.estimate_loss_without(x) + compute_penalty(remove_members(x)))
            remaining, start = remove_members(removed), np.delete(blend.parameters, removed)
            refitted = self.task.fit_blend(member_scores[remaining], targets, self.prior, start)
            if refitted.loss + compute_penalty(remaining) > blend.loss + compute_penalty(members):
                break
            members, blend = remaining, refitted
        return members, blend
