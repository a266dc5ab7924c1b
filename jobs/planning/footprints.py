"""Estimate the disk space, memory and time of a method before its features exist."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from featurizers.models.model import Method, TextSize
from featurizers.models.registry import group_by_model
from jobs.corpus.corpus import Corpus, Split
from jobs.engines.resources import Node
from jobs.engines.speed import measure_neural_slowdown, measure_scalar_slowdown
from jobs.splitting.random_splitter import FOLD_COUNT

MEMORY_SHARE = 0.4
"""The fraction of a node's memory for one training task. Ray, a second task and other programs need the rest."""
_BYTES_PER_SCORE = 40
"""The solver holds about ten arrays of [rows, classes]."""
_MEMORY_FACTORS = {False: 4, True: 8}
"""The ratio of a matrix's memory during tuning to its stored bytes, without and with cross-validation."""
_TRAINED_BYTES_PER_SECOND, _TRAINED_SCORES_PER_SECOND = 50e6, 1e6
"""For one fold on one core: stored bytes times the square root of the classes, and rows times classes."""
_START_SECONDS, _RAY_START_SECONDS = 2, 8
"""For the imports and the report, and to start and stop a private Ray."""
_NEURAL_START_SECONDS = 5
"""For one model on CPUs: loading and compiling it, and the sample for its explanations."""
_CORES_PER_GPU = 600
"""The CPU cores with the throughput of one GPU on a neural model: about half of the value for an H100."""
_GPU_START_SECONDS = 10
"""For one model: importing its library, loading, checking and compiling it."""


@dataclass(frozen=True)
class CorpusSize:
    whole: TextSize
    training: TextSize
    class_count: int = 2
    is_cross_validated: bool = False

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> Self:
        sizes = _measure_splits(list(corpus.splits.values())), _measure_splits([corpus.fitting_split])
        return cls(*sizes, len(corpus.classes), is_cross_validated=len(corpus.fold_set.folds) > 1)

    @property
    def solver_memory(self) -> int:
        """The bytes that one training task needs, even if the matrix is sharded."""
        return _BYTES_PER_SCORE * self.training.texts * self.class_count

    def estimate_matrix_bytes(self, stored_bytes: int) -> int:
        """Return the memory of the training matrix and its copies, given the `stored_bytes` of all splits."""
        return _MEMORY_FACTORS[self.is_cross_validated] * stored_bytes * self.training.texts // self.whole.texts

    def estimate_seconds(
        self,
        featurized: Sequence[Method],
        trained: Sequence[Method],
        cpus: int,
        gpus: int = 0,
        new_share: float = 1,
        on_ray: bool = False,
    ) -> float:
        """Return this machine's time for these methods' features and classifiers, with neural models on any `gpus`.

        `new_share` is the fraction of the texts that pretrained models must still encode.
        """
        matrix_bytes = sum(method.model.cost.estimate_feature_bytes(method, self.training) for method in trained)
        training_seconds = matrix_bytes * self.class_count**0.5 / _TRAINED_BYTES_PER_SECOND
        training_seconds += len(trained) * self.training.texts * self.class_count / _TRAINED_SCORES_PER_SECOND
        start_seconds, scalar_seconds, neural_seconds = _START_SECONDS + _RAY_START_SECONDS * on_ray, 0.0, 0.0
        for model in group_by_model(featurized):
            scalar_seconds += model.cost.estimate_fitting_seconds(self.training)
            seconds = model.cost.estimate_seconds(self.whole) * (new_share if model.is_pretrained else 1)
            if not model.is_neural:
                scalar_seconds += seconds
            elif gpus:
                neural_seconds += _GPU_START_SECONDS + seconds / (_CORES_PER_GPU * gpus)
            else:
                start_seconds += _NEURAL_START_SECONDS
                neural_seconds += seconds * measure_neural_slowdown(model.precision) / cpus
        # The local engine's threads share the interpreter lock. Only folds, which run side by side, use all its cores.
        speedup = cpus if on_ray else cpus**0.5
        training_seconds *= FOLD_COUNT / cpus if self.is_cross_validated else 1 / speedup
        other_seconds = start_seconds + scalar_seconds / speedup + training_seconds
        return neural_seconds + other_seconds * measure_scalar_slowdown()


def get_max_node_memory(nodes: Sequence[Node]) -> int:
    """Return the memory of the largest node that runs tasks."""
    return max(nodes, key=lambda node: (bool(node.cpus and node.memory), node.memory)).memory


def get_task_memory_limit(task_memory: float | None, nodes: Sequence[Node]) -> int:
    """Return the bytes above which a matrix is trained in shards. `task_memory` is the option, in GB."""
    return int(1e9 * task_memory if task_memory else MEMORY_SHARE * get_max_node_memory(nodes))


def _measure_splits(splits: Sequence[Split]) -> TextSize:
    words = [split.records["words"] for split in splits]
    return TextSize(sum(map(len, words)), sum(int(x.sum()) for x in words), max(int(x.max(initial=0)) for x in words))
