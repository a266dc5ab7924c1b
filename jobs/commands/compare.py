"""`embedpool compare`"""

from functools import partial

from jobs import terminal
from jobs.corpus.builder import build_labelled_corpus
from jobs.corpus.corpus import Corpus, format_date_range
from jobs.engines.choice import Engines
from jobs.inputs.hub import DownloadRequiredError
from jobs.pipeline.comparison import (
    add_time_scores,
    compare_with_history,
    evaluate_methods,
    find_examples,
    train_model,
    train_stack,
    write_report,
)
from jobs.pipeline.start import choose_reading_engine, open_run, plan_run
from jobs.planning.announcing import announce_from_hub
from jobs.planning.request import create_request
from jobs.spec import RunSpec
from jobs.tasks.metrics import MetricConfig
from jobs.training.stage import Trainer


def compare_methods(spec: RunSpec, engines: Engines) -> bool:
    """Train a classifier for each method, and recommend one. Return whether every method succeeded."""
    request = create_request(spec)
    try:
        engine, additions = choose_reading_engine(request, engines), request.directory.additions_directory
        corpus = build_labelled_corpus(request.spec.data, spec.recipe, engine, request.split_history, additions)
    except DownloadRequiredError as data:
        announce_from_hub(data, request, spec.data.limit, engines)
        return True
    metrics = corpus.task.configure_metrics(spec.judging, corpus.classes, corpus.get_targets(corpus.splits["train"]))
    _print_corpus(corpus, metrics)
    plan = plan_run(request, corpus, engines, metric_key=f"{spec.judging.metric} {metrics.positive_class}")
    if spec.data.dry_run:
        return True
    with open_run(plan) as run:
        trainer = Trainer(corpus, metrics, run.store, run.engine, spec.task_memory)
        for model, finish_model in run.schedule_models(partial(train_model, run, trainer)):  # cheapest first
            if run.list_trained_methods() and run.is_slow(model):
                write_report(run, evaluate_methods(run, metrics))
            finish_model()
        train_stack(run, trainer)
        results = add_time_scores(run, trainer, evaluate_methods(run, metrics))
        results, examples = find_examples(run, compare_with_history(run, metrics, results))
        if not run.spec.judging.show_texts:
            run.store.delete_text_artifacts()
        write_report(run, results, examples)
    return not run.failures


def _print_corpus(corpus: Corpus, metrics: MetricConfig) -> None:
    train, test = corpus.splits["train"], corpus.splits["test"]
    terminal.print_message(f"Data: {corpus.source}, {corpus.columns.describe_roles()}.")
    index = metrics.positive_class
    positive = "" if index is None else f"; the positive one is {corpus.classes[index]!r}"
    row_counts = f"{len(train):,} training and {len(test):,} test rows"
    classes = (
        f"with any number of {len(corpus.classes)} labels"
        if corpus.label_separator
        else f"in {len(corpus.classes)} classes"
    )
    terminal.print_message(f"{row_counts} {classes}{positive}.")
    if corpus.split_strategy == "time":
        terminal.print_message(
            f"Split by time on {corpus.columns.date!r}: the test rows are the latest, {format_date_range(test.dates)}. "
            "For a random split, pass --split-by random."
        )
    elif corpus.columns.date:
        terminal.print_message(f"Validation runs forward in time on {corpus.columns.date!r}.")
    for message in corpus.notices:
        terminal.print_notice(message)
