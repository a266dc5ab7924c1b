"""`embedpool featurize`"""

from functools import partial

from featurizers.errors import InputError
from jobs import terminal
from jobs.corpus.builder import build_unlabelled_corpus
from jobs.engines.choice import Engines
from jobs.inputs.hub import DownloadRequiredError
from jobs.pipeline.run import Run
from jobs.pipeline.start import choose_reading_engine, open_run, plan_run
from jobs.planning.announcing import announce_from_hub
from jobs.planning.request import create_request
from jobs.spec import RunSpec


def featurize_texts(spec: RunSpec, engines: Engines) -> bool:
    """Write the features of each method, and return whether all methods succeeded."""
    request = create_request(spec)
    if request.has_stack:
        raise InputError("stack combines classifiers, and has no vectors of its own.")
    spec, text_columns = request.spec, request.reused.columns["text"] if request.reused else ()
    try:
        corpus = build_unlabelled_corpus(spec.data, spec.recipe, choose_reading_engine(request, engines), text_columns)
    except DownloadRequiredError as data:
        announce_from_hub(data, request, spec.data.limit, engines)
        return True
    description = f"{corpus.columns.describe_roles()}; {len(corpus.fitting_split):,} rows"
    terminal.print_message(f"Data: {corpus.source}, {description}.")
    for message in corpus.notices:
        terminal.print_notice(message)
    plan = plan_run(request, corpus, engines)
    if spec.data.dry_run:
        return True
    with open_run(plan) as run:
        for _, finish_model in run.schedule_models(partial(_featurize_model, run)):
            finish_model()
        run.store.delete_stages(["corpus"])
    for method in (method for method in run.list_methods() if method.name not in run.failures):
        suffix = " (untrained weights)" * (method.model.description.origin == "untrained")
        terminal.print_message(f"Wrote {run.store.directory.get_features_directory(method.name)}/all{suffix}")
    return not run.failures


def _featurize_model(run: Run, model: str) -> None:
    with run.record_failures([method.name for method in run.plan.unfinished_methods if method.model.name == model]):
        run.compute_features(model)
