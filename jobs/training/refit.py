"""Fit the classifier that is handed over on the training and the test rows, with the choices of the held-out fit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from featurizers.features import Features
from featurizers.prediction.linear import Linear, expand_binary_scores
from featurizers.text.tokenizing import Recipe
from featurizers.text.words import compute_offsets
from jobs.corpus.corpus import Corpus
from jobs.solver.basis import Basis, create_dense_basis
from jobs.solver.labelled import LabelledShards
from jobs.solver.sharded import ShardedMatrix
from jobs.solver.terms import Terms
from jobs.splitting.splitter import Fold
from jobs.tasks.task import Task
from jobs.training.fits import Fit, Problem
from jobs.training.tuning import FINAL_TOLERANCE, TuningResult, scale_strength


@dataclass(frozen=True)
class Refit:
    rows: LabelledShards
    task: Task
    """It also has the labels that only test rows have, such as a new topic under a split by time."""
    source_classes: np.ndarray
    """For each label, the validated class whose calibration it gets: itself, or else the nearest in size."""

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> Self:
        shards, class_count = corpus.shards, len(corpus.classes)
        targets = corpus.label_sets[np.concatenate([split.records["label"] for split in corpus.splits.values()])]
        starts = compute_offsets(np.array([len(shard.rows) for shard in shards])).tolist()
        rows = LabelledShards(
            [x.name for x in shards], starts, np.concatenate([x.rows for x in shards]), targets, np.arange(0)
        )
        sizes = targets.sum(axis=0)
        nearest = np.abs(sizes[class_count:, None] - sizes[:class_count]).argmin(axis=1)
        return cls(rows, corpus.create_task(len(sizes)), np.append(np.arange(class_count), nearest))

    def fit_linear(
        self,
        features: Features | ShardedMatrix,
        terms: Terms | None,
        recipe: Recipe,
        held_out: TuningResult,
        threads: int,
    ) -> Linear:
        """`features` are those of `rows`. The result is not calibrated."""
        basis = Basis(features, Linear) if terms else create_dense_basis(features, recipe)
        problem = Problem(basis.matrix, terms, self.task, self.rows.targets, recipe, threads)
        has_same_shape = terms and len(held_out.linear.intercept) == self.task.score_count
        fit = Fit(
            problem, Fold(np.arange(len(self.rows.rows)), np.arange(0)), [held_out.linear] if has_same_shape else []
        )
        C = scale_strength(held_out.C, held_out.row_count, len(self.rows.rows)) if recipe == "tuned" else held_out.C
        linear = fit.optimize_parameters(C, FINAL_TOLERANCE).get_linear()
        return linear if terms else basis.restore(linear.coef, linear.intercept)

    def extend_blend(self, blend: Linear) -> Linear:
        """Return the classifier of a calibration or a stack, for all labels."""
        if self.task.score_count == len(blend.intercept):
            return blend
        intercept = expand_binary_scores(blend.intercept[None])[0] / (2 if len(blend.intercept) == 1 else 1)
        # A blend scales the scores around the prior, and a new class's prior differs from its source class's.
        prior = self.task.compute_prior(self.rows.targets)
        intercept = intercept[self.source_classes] + (1 - blend.coef.sum()) * (prior - prior[self.source_classes])
        offsets = None if blend.offsets is None else blend.offsets[self.source_classes]
        return replace(blend, intercept=intercept, offsets=offsets)
