"""Estimate the scores that a random split would have reported. This uses only training rows, and selects nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from featurizers.features import stack_rows
from featurizers.models.model import Method
from featurizers.text.vocabulary import WORD_PAIRS
from jobs.engines.resources import ResourceRequest
from jobs.planning.footprints import CorpusSize, get_max_node_memory, get_task_memory_limit
from jobs.solver.basis import create_dense_basis
from jobs.solver.labelled import LabelledShards
from jobs.splitting.random_splitter import RandomSplitter
from jobs.splitting.rows import ADDED, NEW
from jobs.splitting.splitter import FoldSet, create_folds
from jobs.store.directory import RunDirectory
from jobs.tasks.metrics import MetricConfig, compute_all_metrics
from jobs.tasks.task import Task
from jobs.training.fits import Fit, Problem
from jobs.training.stacking import Stacker
from jobs.training.stage import Trainer
from jobs.training.tuning import VALIDATION_TOLERANCE
from jobs.training.worker import read_terms


def estimate_random_split(trainer: Trainer, members: Sequence[Method], seed: int) -> dict[str, float] | None:
    """Validate the blend of `members` on random folds. Return None if a matrix is deleted or too large for a task."""
    corpus, store, nodes = trainer.corpus, trainer.store, trainer.engine.list_nodes()
    records = [store.manifest.get_record(store.settings.get_features_artifact(method).id) for method in members]
    if not all(stored_bytes := [record.bytes or 0 for record in records]):
        return None
    size = CorpusSize.from_corpus(corpus)
    if (matrix_bytes := size.estimate_matrix_bytes(max(stored_bytes))) > get_task_memory_limit(
        trainer.task_memory, nodes
    ):
        return None
    roles = np.where((train := corpus.splits["train"]).records["role"] == ADDED, ADDED, NEW)
    fold_set = create_folds(RandomSplitter(seed), replace(corpus.get_row_metadata(train), previous_roles=roles))
    if len(fold_set.calibration_folds) < 2:
        return None
    shards = LabelledShards.from_split(train, corpus.get_targets(train))
    distinct_mask = corpus.list_counted_rows(store.settings.counts_test_texts(WORD_PAIRS))[1]
    task = _RandomSplitTask(members, store.directory, shards, distinct_mask, fold_set, corpus.task, trainer.metrics)
    memory = min(size.solver_memory + matrix_bytes, get_max_node_memory(nodes))
    return trainer.engine.submit_task(task, ResourceRequest(trainer.engine.get_task_cpus(), memory=memory))()


@dataclass(frozen=True)
class _RandomSplitTask:
    members: Sequence[Method]
    directory: RunDirectory
    train: LabelledShards
    distinct_mask: np.ndarray
    fold_set: FoldSet
    task: Task
    metrics: MetricConfig

    def __call__(self) -> dict[str, float]:
        scores = np.stack([self._score_validation_rows(method) for method in self.members])
        targets, prior = (
            self.train.targets[self.fold_set.validation_indices],
            self.task.compute_prior(self.train.targets),
        )
        if len(self.members) == 1 and self.members[0].model.recipe == "plain":
            predicted = self.task.default_rule.predict_labels(scores[0])
        else:
            stacker = Stacker(self.task, self.metrics, targets, self.fold_set.calibration_folds, prior)
            predicted = stacker.predict_out_of_fold(scores).predicted
        return compute_all_metrics(self.metrics, targets, predicted)

    def _score_validation_rows(self, method: Method) -> np.ndarray:
        """With the `C` and the calibration scale that the run selected."""
        problem, folds = self._read_problem(method), self.fold_set.folds
        training = self.directory.get_metadata_path(method.name).read_json()["training"]
        fits = (Fit(problem, fold).optimize_parameters(training["C"], VALIDATION_TOLERANCE) for fold in folds)
        scores = np.concatenate([fit.score_validation_rows() for fit in fits]) * training.get("score_scale", 1)
        return scores[np.argsort(np.concatenate([fold.validation_indices for fold in folds]))]

    def _read_problem(self, method: Method) -> Problem:
        model = method.model
        matrix = stack_rows([*self.train.read_shards(self.directory.get_features_directory(method.name))])
        if not (terms := read_terms(model, self.directory, self.distinct_mask)):
            matrix = create_dense_basis(matrix, model.recipe).matrix
        return Problem(matrix, terms, self.task, self.train.targets, model.recipe)
