"""A run in progress: it schedules the stages of each model, and records their durations and failures."""

import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from featurizers.errors import InputError
from featurizers.models.model import Method, Model
from featurizers.models.registry import group_by_model
from featurizers.sources.source import DownloadError
from jobs import terminal
from jobs.corpus.staging import stage_corpus
from jobs.engines.engine import run_in_background
from jobs.engines.resources import ActorPool
from jobs.features.preparing import learn_weights, prepare_model
from jobs.features.stage import write_features
from jobs.features.vocabularies import fit_vocabularies
from jobs.planning.announcing import announce_left_out
from jobs.planning.footprints import CorpusSize
from jobs.planning.plan import Plan
from jobs.store.store import Store

_SLOW_SECONDS = 40
"""On one core. A model that must still be downloaded or trained also counts as slow."""


class Run:
    def __init__(self, plan: Plan, store: Store) -> None:
        self.plan, self.store = plan, store
        self.spec, self.corpus, self.engine = plan.request.spec, plan.corpus, plan.engine
        self.left_out = dict(plan.request.left_out)
        self.failures: dict[str, str] = {}
        self.stage_seconds: dict[str, float] = {}
        self._reported_methods: set[str] = set()
        self._gpu_models: set[str] = set()
        self._staging_lock, self._is_staged = threading.Lock(), False

    def list_methods(self, model: str | None = None) -> list[Method]:
        """Return the plan's methods, or those of `model`, with each model as the manifest records it."""
        models, planned = self.store.manifest.models, self.plan.methods
        return [replace(x, model=models.get(x.model.name, x.model)) for x in planned if model in (None, x.model.name)]

    def list_trained_methods(self) -> list[Method]:
        return [
            x for x in self.list_methods() if self.store.has_artifact(self.store.settings.get_classifier_artifact(x))
        ]

    def pop_newly_trained_methods(self) -> list[Method]:
        """Return the methods that were trained since the last call."""
        trained = [method for method in self.list_trained_methods() if self.plan.will_build("classifier", method.name)]
        unreported = [method for method in trained if method.name not in self._reported_methods]
        self._reported_methods |= {method.name for method in unreported}
        return unreported

    def is_slow(self, model: str) -> bool:
        """Return whether a partial report should be written before waiting for `model`."""
        resolved_model, finished = self.list_methods(model)[0].model, self.list_trained_methods()
        featurized, trained = (
            [method for method in self._list_methods_to_build(model, stage) if method not in finished]
            for stage in ("features", "classifier")
        )
        seconds = CorpusSize.from_corpus(self.corpus).estimate_seconds(
            featurized, trained, 1, int(model in self._gpu_models), new_share=self.plan.new_share
        )
        return seconds > _SLOW_SECONDS or bool(resolved_model.source and not resolved_model.digest)

    def _place_actors(self, *models: Model) -> ActorPool:
        return self.engine.place_models(models, self.spec.placement)

    def schedule_models(self, process: Callable[[str], None]) -> list[tuple[str, Callable[[], None]]]:
        """Return the unfinished models' names, cheapest first, each with a function that completes `process` for it.

        Models on GPUs start at once, and so do the other cheap models if there are enough CPUs. A neural model on
        CPUs would occupy them all, so it starts when its function is called.
        """

        def process_on_gpus(model: Model) -> None:
            with suppress(Exception):  # the placement then fails again in `process`, which records the failure
                if self._place_actors(model).needs.gpus:
                    self._gpu_models.add(model.name)
            if model.name in self._gpu_models:
                process(model.name)

        def finish_neural_model(name: str, wait_for_gpus: Callable[[], None]) -> None:
            wait_for_gpus()
            if name not in self._gpu_models:
                process(name)

        def schedule_model(model: Model) -> Callable[[], None]:
            if model.is_neural:
                return partial(finish_neural_model, model.name, run_in_background(partial(process_on_gpus, model)))
            return run_in_background(partial(process, model.name)) if overlaps else partial(process, model.name)

        models = list(group_by_model(self.plan.unfinished_methods))
        overlaps = bool(models) and self.engine.overlaps_cpu_models  # this starts Ray, which needs the main thread
        return [(model.name, schedule_model(model)) for model in models]

    def compute_features(self, model: str) -> None:
        """Fit and prepare `model`, and compute the missing features of its methods."""
        if model in self._gpu_models:
            wait_for_model = run_in_background(partial(self._prepare_model, model))
            self._fit_vocabularies(model)
            wait_for_model()
        else:
            self._fit_vocabularies(model)
            self._prepare_model(model)
        if methods := self._list_methods_to_build(model, "features", "component"):
            with self.record_duration(f"{model}: featurize"):
                write_features(methods, self.corpus, self.store, self.engine, self._place_actors(methods[0].model))

    def stage_texts(self) -> None:
        with self._staging_lock:
            if not self._is_staged:
                self.store.begin_artifacts(artifact := self.store.settings.get_corpus_artifact())
                stage_corpus(self.corpus, self.store.directory.corpus_directory, self.engine)
                self.store.finish_artifact(artifact)
                self._is_staged = True

    @contextmanager
    def record_duration(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.stage_seconds[name] = round(self.stage_seconds.get(name, 0) + time.perf_counter() - start, 2)

    @contextmanager
    def record_failures(self, names: Sequence[str]) -> Iterator[None]:
        """Suppress an error in the block, and record it as the failure of the methods `names`."""
        try:
            yield
        except Exception as error:
            if isinstance(error, DownloadError) and self.plan.request.optional_methods >= set(names):
                self.left_out |= (left_out := dict.fromkeys(names, error.reason))
                announce_left_out(left_out)
            else:
                self.failures |= dict.fromkeys(names, reason := describe_failure(error))
                terminal.print_message(f"Failed: {', '.join(names)}: {reason}", "red")

    def _list_methods_to_build(self, model: str, *stages: str) -> list[Method]:
        return [x for x in self.list_methods(model) if any(self.plan.will_build(each, x.name) for each in stages)]

    def _fit_vocabularies(self, model: str) -> None:
        with self.record_duration(f"{model}: fit"):
            self.stage_texts()
            if not self.spec.reuse:
                fit_vocabularies(self.list_methods(model), self.corpus, self.store, self.engine)

    def _prepare_model(self, name: str) -> None:
        with self.record_duration(f"{name}: prepare"):
            model, store = self.list_methods(name)[0].model, self.store
            if model.learns_weights and not self.spec.reuse:
                model = learn_weights(model, self.corpus.fitting_split, store, self.engine)
            is_recorded = bool(self.spec.reuse) or name in store.manifest.models
            store.record_model(prepare_model(model, is_recorded, self.engine, self.spec.placement))


def describe_failure(error: Exception) -> str:
    """Return a one-line message. For an unexpected error, also print the traceback to the log."""
    if isinstance(error, InputError | OSError):
        return str(error)
    traceback.print_exception(error)
    cause = getattr(error, "cause", None) or error  # Ray wraps what a worker raised
    lines = str(cause).strip().splitlines() or [""]
    return f"{type(cause).__name__}: {lines[0][:300]} (details in run.log)"
