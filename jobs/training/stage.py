"""Start a training task for each method whose classifier is missing or out of date."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from rich.filesize import decimal

from featurizers.models.model import Method
from featurizers.text.vocabulary import WORD_PAIRS
from jobs import terminal
from jobs.corpus.corpus import Corpus
from jobs.engines import data_parallel
from jobs.engines.engine import Engine, run_in_background
from jobs.engines.resources import ResourceRequest
from jobs.planning.footprints import CorpusSize, get_max_node_memory, get_task_memory_limit
from jobs.solver.labelled import LabelledShards
from jobs.store.artifacts import Artifact
from jobs.store.store import Store
from jobs.store.training_hashes import write_training_hashes
from jobs.tasks.metrics import MetricConfig
from jobs.training.refit import Refit
from jobs.training.worker import TrainingTask

_TASK_BYTES = 2**29
_MAX_THREADS = 8
_BYTES_PER_THREAD = 3 * 2**30
"""Each thread holds one block, and the largest block is a shard of concatenated contextual vectors."""


@dataclass(frozen=True)
class Trainer:
    corpus: Corpus
    metrics: MetricConfig
    store: Store
    engine: Engine
    task_memory: float | None
    """--task-memory, in GB."""

    def start_methods(self, methods: Sequence[Method]) -> Iterator[tuple[str, Callable[[], None]]]:
        """Yield each method's name, and a function that blocks until its classifier is saved."""
        self._store_training_hashes()
        # The slowest come last in `methods`, and should start first.
        started = [(method.name, self._start_method(method, len(methods))) for method in reversed(methods)]
        with terminal.show_progress("Training", len(methods), "classifiers") as advance:
            for each in reversed(started):
                yield each
                advance(1)

    def train_stack(self, candidates: Sequence[Method]) -> None:
        artifact = self.store.settings.get_stack_artifact(candidates)
        task = replace(self._create_task(None, artifact), members=[method.name for method in candidates])
        self._start_task(artifact, task, 0, 1)()

    @cached_property
    def _refit(self) -> Refit | None:
        return Refit.from_corpus(self.corpus) if self.store.settings.refits else None

    def _store_training_hashes(self) -> None:
        artifact = self.store.settings.get_training_hashes_artifact()
        if not self.store.settings.no_texts and not self.store.has_artifact(artifact):
            self.store.begin_artifacts(artifact)
            splits = list(self.corpus.splits.values())[: 1 + self.store.settings.refits]
            write_training_hashes(self.store.directory, np.concatenate([x.records["normalized"] for x in splits]))
            self.store.finish_artifact(artifact)

    def _start_method(self, method: Method, task_count: int) -> Callable[[], None]:
        artifact, records = self.store.settings.get_classifier_artifact(method), self.store.manifest.stored
        matrix_bytes = CorpusSize.from_corpus(self.corpus).estimate_matrix_bytes(
            records[self.store.settings.get_features_artifact(method).id].bytes or 0
        )
        return self._start_task(artifact, self._create_task(method, artifact), matrix_bytes, task_count)

    def _create_task(self, method: Method | None, artifact: Artifact) -> TrainingTask:
        corpus, settings = self.corpus, self.store.settings
        train, test = corpus.splits["train"], corpus.splits["test"]
        return TrainingTask(
            method=method,
            key=artifact.key,
            directory=self.store.directory,
            train=LabelledShards.from_split(train, corpus.get_targets(train)),
            fold_set=corpus.fold_set,
            distinct_mask=corpus.list_counted_rows(settings.counts_test_texts(WORD_PAIRS))[1],
            test=LabelledShards.from_split(test, corpus.get_targets(test)),
            headline_mask=corpus.headline_mask,
            byte_counts={
                "validation": train.records["bytes"][corpus.fold_set.validation_indices],
                "test": test.records["bytes"].copy(),
            },
            classes=corpus.classes,
            test_only_labels=corpus.unseen,
            label_separator=corpus.label_separator,
            task=corpus.task,
            refit=self._refit,
            metrics=self.metrics,
            fit_seconds=sum(map(self.store.get_fitting_seconds, settings.list_fitted_artifacts(method)))
            if method
            else 0,
            size=CorpusSize.from_corpus(corpus).whole,
            learning_curve=settings.learning_curves and method is not None,
        )

    def _start_task(
        self, artifact: Artifact, task: TrainingTask, matrix_bytes: int, task_count: int
    ) -> Callable[[], None]:
        self.store.begin_artifacts(artifact)
        wait = self._submit_task(task, matrix_bytes, task_count)

        def finish_task() -> None:
            wait()
            self.store.finish_artifact(artifact)

        return finish_task

    def _submit_task(self, task: TrainingTask, matrix_bytes: int, task_count: int) -> Callable[[], None]:
        """Train in one task's memory if the matrix fits. Otherwise stream shards in one task, or distribute them."""
        engine, nodes = self.engine, self.engine.list_nodes()
        max_bytes, solver_bytes = (
            get_task_memory_limit(self.task_memory, nodes),
            CorpusSize.from_corpus(self.corpus).solver_memory,
        )

        def request_resources(cpus: int, data_bytes: int) -> ResourceRequest:
            memory = min(_TASK_BYTES + solver_bytes + data_bytes, get_max_node_memory(nodes))
            return ResourceRequest(max(min(cpus, _MAX_THREADS), 1), memory=memory)

        if matrix_bytes <= max_bytes:
            request = request_resources(engine.get_task_cpus(task_count), matrix_bytes)
            return engine.submit_task(replace(task, threads=request.cpus), request)
        sizes = f"it needs about {decimal(matrix_bytes)}, and has {decimal(max_bytes)}"
        terminal.print_message(f"Training {task.name} in shards: {sizes}.")
        running = [node for node in nodes if node.id and node.cpus]
        if (worker_count := min(len(running), len(task.train.names), -(-matrix_bytes // max_bytes))) < 2:
            streaming = request_resources(min(engine.get_task_cpus(), max_bytes // _BYTES_PER_THREAD), max_bytes)
            return engine.submit_task(partial(data_parallel.run_locally, task, streaming.cpus), streaming)
        # Half of the smallest node, so that a lost node's worker can be rescheduled on another.
        request = request_resources(min(engine.get_task_cpus(), *(node.cpus for node in running)) // 2, max_bytes)
        request = replace(request, memory=min(request.memory, *(node.memory // 2 for node in running)))
        scratch = self.store.directory.work_directory / f"train-{task.name}"
        return run_in_background(partial(data_parallel.run_on_ray_train, task, request, worker_count, scratch))
