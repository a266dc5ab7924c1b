"""The steps of `compare`. Each records its failure in the run, which then continues."""

from dataclasses import asdict, replace

from featurizers.models.registry import STACK
from jobs.corpus.history import REMEMBERED_OPTIONS, History
from jobs.evaluation.periods import TimeScores, score_periods
from jobs.evaluation.update import Update, compare_classifiers
from jobs.explanation.examples import Examples, add_texts, find_suspects, select_shown_examples
from jobs.explanation.explaining import Explainer
from jobs.explanation.importance import compare_importance
from jobs.pipeline.run import Run
from jobs.report.gathering import gather_results
from jobs.report.outputs import write_outputs, write_suspects
from jobs.report.printing import print_progress, print_results
from jobs.report.results import Results, Settings
from jobs.report.summary import is_usable
from jobs.tasks.metrics import MetricConfig
from jobs.training.random_split import estimate_random_split
from jobs.training.stage import Trainer


def train_model(run: Run, trainer: Trainer, model: str) -> None:
    """Compute one model's features, train its methods' classifiers, and compute their word importance."""
    untrained = [method.name for method in run.list_methods(model) if run.plan.will_build("classifier", method.name)]
    with run.record_failures(untrained or [f"the features of {model}"]):
        run.compute_features(model)
        with run.record_duration(f"{model}: train"):
            for name, wait in trainer.start_methods([x for x in run.list_methods(model) if x.name in untrained]):
                with run.record_failures([name]):
                    wait()
        trained = [method for method in run.list_trained_methods() if method.model.name == model]
        if pending := [method for method in trained if run.plan.will_build("words", method.name)]:
            with run.record_failures([f"the word importance of {model}"]), run.record_duration(f"{model}: explain"):
                _create_explainer(run).compute_word_importance(pending)


def train_stack(run: Run, trainer: Trainer) -> None:
    candidates = run.list_trained_methods()
    if run.plan.has_stack and len(candidates) > 1 and not _has_current_stack(run):
        with run.record_failures([STACK]), run.record_duration(f"{STACK}: train"):
            run.stage_texts()
            trainer.train_stack(candidates)


def evaluate_methods(run: Run, metrics: MetricConfig) -> Results:
    """Return the scores and the recommendation for the methods that are trained so far."""
    store, spec, trained = run.store, run.spec, run.list_trained_methods()
    names = [method.name for method in trained] + [STACK] * _has_current_stack(run)
    explained = [x.name for x in trained if store.has_artifact(store.settings.get_importance_artifact(x))]
    settings = Settings(spec.recipe, spec.judging.tolerance, spec.data.seed, store.settings.refits)
    results = gather_results(store.directory, run.corpus, names, metrics, settings)
    return replace(results, word_importance=compare_importance(store.directory, run.corpus, explained))


def add_time_scores(run: Run, trainer: Trainer, results: Results) -> Results:
    """With a date column, add the recommended method's scores by period and under a random split."""
    if not (results.recommendation and run.corpus.columns.date):
        return results
    name, directory, manifest = results.recommendation.method, run.store.directory, run.store.manifest
    if (key := manifest.get_record(f"classifier/{name}").key) not in manifest.random_split:
        members = [x for x in run.list_trained_methods() if x.name in (name, *results.recommended_method.members)]
        with run.record_failures(["the estimate for a random split"]), run.record_duration("random split"):
            if scores := estimate_random_split(trainer, members, run.spec.data.seed):
                manifest.random_split = {key: scores}
    periods = list(score_periods(run.corpus, directory, name, trainer.metrics))
    return replace(results, time=TimeScores(periods, manifest.random_split.get(key)))


def compare_with_history(run: Run, metrics: MetricConfig, results: Results) -> Results:
    """Add the comparison with the previous data's classifier, and the scores of all updates. Record this run's rows."""
    if not results.recommendation:
        return results
    corpus, directory, previous = run.corpus, run.store.directory, run.plan.request.history
    method, recommended = results.recommendation.method, results.recommended_method
    predicted = corpus.task.encode_labels(directory.read_scores(method, "test_predicted"))
    scores = previous.scores[:-1] if previous else []
    update = Update(**previous.update) if previous and previous.update else None
    if previous and any(previous.count_changes(corpus)):
        scores, update = previous.scores, compare_classifiers(previous, corpus, predicted, metrics)
    elif previous and run.spec.update:
        update = update or compare_classifiers(previous, corpus, predicted, metrics)
    score = {"rows": sum(map(len, corpus.splits.values())), "method": method, "score": recommended.test[results.metric]}
    history = History.from_corpus(
        corpus,
        predicted,
        run.store.settings.no_texts,
        options={name: getattr(run.spec.data, name) for name in REMEMBERED_OPTIONS},
        methods=list(results.methods),
        scores=[*scores, score],
        update=update and asdict(update),
    )
    if not (run.failures and previous):  # the previous classifiers may stay in use
        history.write_file(directory.history_file)
    return replace(results, update=update, history=history.scores)


def find_examples(run: Run, results: Results) -> tuple[Results, Examples]:
    """Write the suspect labels. Return `results` with their count, and the rows that the report quotes."""
    directory, examples = run.store.directory, Examples()
    if recommendation := results.recommendation:
        with run.record_failures(["the suspect labels and the mistakes"]), run.record_duration("examples"):
            if run.corpus.columns.id or run.spec.judging.show_texts:
                run.stage_texts()
            suspects = find_suspects(directory, run.corpus, recommendation.leader) if is_usable(results) else []
            if run.spec.judging.show_texts:
                suspects = add_texts(suspects, directory, run.corpus)
                mistakes = _create_explainer(run).explain_mistakes(recommendation.method, run.spec.update)
                examples = Examples(select_shown_examples(suspects), mistakes)
            write_suspects(run.store, suspects)
            results = replace(results, suspect_labels=len(suspects))
    return results, examples


def write_report(run: Run, results: Results, examples: Examples | None = None) -> None:
    """Write results.json and the report, and print the ranking. Without `examples`, the run is still in progress."""
    # These are copied, because other models' threads may be adding to them.
    seconds, failures, left_out = dict(run.stage_seconds), dict(run.failures), dict(run.left_out)
    results = replace(results, stage_seconds=seconds, failures=failures, left_out=left_out)
    write_outputs(run.store, results, examples)
    if examples:
        print_results(results, run.store.directory.root)
    else:
        print_progress(results, [method.name for method in run.pop_newly_trained_methods()])


def _has_current_stack(run: Run) -> bool:
    return run.store.has_artifact(run.store.settings.get_stack_artifact(run.list_trained_methods()))


def _create_explainer(run: Run) -> Explainer:
    run.stage_texts()
    return Explainer(run.corpus, run.store, run.engine, run.spec.placement, run.spec.data.seed)
