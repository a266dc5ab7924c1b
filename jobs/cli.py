"""The command line. It imports nothing heavy until a command runs, so that --help answers at once."""

import signal
import sys
import traceback
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import click

from jobs.spec import DEFAULT_DATA, DataSpec, Judging, Placement, PredictSpec, RunSpec

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
Job = tuple[str, *tuple[Any, ...]]
"""What a command returns: the arguments of `execute_command`."""


def _combine_options(*decorators: Decorator) -> Decorator:
    def apply_options(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_options


def _create_choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def _create_source_option(option: str, forms: str) -> Decorator:
    return click.option(option, multiple=True, metavar="[NAME=]SOURCE", help=f"{forms} Can be repeated.")


_MODEL_OPTIONS = ("fasttext", "elmo", "transformer", "vectors")
_ELMO_SOURCES = "A TF-Hub handle, a model directory, small, medium, original, 5.5b or untrained[:size]."
# fmt: off
_reading = _combine_options(
    click.option("--text-column", "text_columns", multiple=True, metavar="C", help="Repeat to join several columns."),
    click.option("--truncate", type=click.IntRange(1), metavar="N", help="Keep each text's first N characters."),
    click.option("--no-header", is_flag=True, help="The first row is data. The columns are named 1, 2 and so on."),
    click.option("--encoding", metavar="NAME", help="Of text files, where detection goes wrong."),
    click.option("--sheet", metavar="NAME", help="Of a workbook that has several."),
    click.option("--config", metavar="NAME", help="Of a hub dataset that has several."),
)
_device = click.option("--device", type=_create_choice("auto", "cpu"), default="auto",
                       help="cpu reserves GPUs without using them, to rehearse on logical ones.")
_precision = click.option("--precision", type=_create_choice("auto", "float32", "bfloat16"), default="auto",
                          help="Of ELMo and the transformers.")
_sources = _combine_options(
    _create_source_option("--fasttext", "A hub repo, a file of word vectors, or 'train'."),
    _create_source_option("--elmo", _ELMO_SOURCES),
    _create_source_option("--transformer", "A sentence-transformers model's name or directory."),
)
_models = _combine_options(
    _sources,
    click.option("--engine", type=_create_choice("auto", "ray", "local"), default="auto",
                 help="auto runs small jobs in this process, and all others on Ray."),
    click.option("--actors", type=click.IntRange(1), metavar="N",
                 help="For ELMo and the transformers.  [default: what the cluster has room for]"),
    click.option("--gpus-per-actor", type=click.FloatRange(0, 1), metavar="SHARE",
                 help="0 for CPUs.  [default: 1 where there are GPUs]"),
    _device,
)
_featurizing = _combine_options(
    click.option("--recipe", type=_create_choice("tuned", "plain"), default="tuned", help="plain is the textbook way."),
    _precision,
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Take a stratified sample of each split."),
    click.option("--language", metavar="CODE", help="Such as de. It picks the default models.  [default: detected]"),
    click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For samples and splits."),
    click.option("--id-column", metavar="C", help="Follows each row into every output."),
    click.option("--dry-run", is_flag=True, help="Print the plan and stop."),
    click.option("--overwrite", is_flag=True, help="Replace what the directory holds from other data or settings."),
    _reading,
    _models,
)
_labelling = _combine_options(
    click.option("--label-column", "label_columns", multiple=True, metavar="C", help="Repeat for several columns."),
    click.option("--label-separator", metavar="S", help="Between a text's labels in one cell.  [default: detected]"),
)
_split = click.option("--split", "train_split", metavar="NAME", help="Of a hub dataset.  [default: train]")
# fmt: on


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110})
@click.version_option(package_name="embedpool")
def cli() -> None:
    """Find which text representation is good enough for your labelled data, and at what cost."""


@cli.command()
@click.option("--out", default="runs/demo", metavar="DIR")
@click.option("--offline", is_flag=True, help="Download nothing. ELMo is then an untrained control.")
@click.option("--overwrite", is_flag=True, help="Replace what the directory holds from other data or settings.")
def demo(out: str, offline: bool, overwrite: bool) -> Job:
    """Compare all default methods on as many movie reviews as this machine can do in 3 minutes."""
    return "demo:run_demo", out, offline, overwrite


@cli.command()
@click.argument("data", default=DEFAULT_DATA)
@click.option("--test", metavar="DATA", help="[default: the data's own test split, else a fifth of its rows]")
@click.option("--out", metavar="DIR", help="A directory or URI.  [default: runs/<name of DATA>]")
@click.option(
    "--methods",
    metavar="A,B,...",
    help="tfidf, nb, chars, transformer, stack, elmo-native, and fasttext- or elmo- with mean, idf, sif, max, "
    "pmeans, median or concat.  [default: all but sif, max and pmeans]",
)
@click.option("--quick", is_flag=True, help="Only tfidf, nb, chars, the transformers and stack: no large download.")
@click.option("--vectors", multiple=True, metavar="COLUMN", help="Also compare the vectors in this column.")
@click.option("--title", hidden=True)
@click.option("--update", is_flag=True, help="Take changed data into the run in --out, and compare new with old.")
@click.option("--add", "added", multiple=True, metavar="FILE", help="Update with these labelled rows. Can be repeated.")
@click.option("--refit/--no-refit", default=None, help="Finally train on the held-out rows too.  [default: refit]")
@_labelling
@click.option("--multi-label/--single-label", default=None, help="Whether a text can have several labels.")
@click.option("--group-column", metavar="C", help="Rows that share a value stay on one side of every split.")
@click.option(
    "--split-by",
    type=_create_choice("auto", "random", "time"),
    default="auto",
    help="time tests on the latest rows. auto does so if the data has one date column.",
)
@click.option("--date-column", metavar="C", help="Split by time, with the dates in this column.")
@click.option("--date-format", metavar="FORMAT", help="Of the dates, such as %d/%m/%Y.  [default: detected]")
@click.option(
    "--similar-labels", type=_create_choice("merge", "keep"), help="Whether Spam and spam are one class or two."
)
@click.option("--metric", type=_create_choice("macro-f1", "accuracy", "balanced-accuracy", "f1"), default="macro-f1")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 100),
    default=1.0,
    metavar="POINTS",
    help="What a cheaper method may lose to the best.",
)
@click.option("--positive-class", metavar="LABEL", help="Of two classes.")
@click.option("--learning-curves", is_flag=True, help="Also train on parts of the data.")
@click.option("--texts/--no-texts", "show_texts", default=None, help="Quote the worst mistakes in the report.")
@click.option(
    "--task-memory",
    type=click.FloatRange(0, min_open=True),
    metavar="GB",
    help="A training matrix that needs more is trained in shards.  [default: 40% of a node's memory]",
)
@click.option("--train-split", metavar="NAME", help="Of a hub dataset.")
@click.option("--test-split", metavar="NAME", help="Of a hub dataset.")
@_featurizing
def compare(data: str, **options: Any) -> Job:
    """Train a classifier on each representation, and recommend one.

    DATA is a Hugging Face dataset id (by default IMDB), a file, a glob, a directory or a URI.
    """
    return "compare:compare_methods", create_run_spec(data, options)


@cli.command()
@click.argument("data")
@click.option("--methods", required=True, metavar="A,B,...", help="As for compare, without stack.")
@click.option("--out", required=True, metavar="DIR", help="A directory or URI.")
@click.option("--reuse", metavar="DIR", help="Use what this run fitted, so that the vectors share its space.")
@_split
@_featurizing
def featurize(data: str, **options: Any) -> Job:
    """Write vectors to Parquet. No labels are needed."""
    return "featurize:featurize_texts", create_run_spec(data, options)


@cli.command()
@click.argument("run", metavar="DIR")
@click.argument("data")
@click.option("--out", required=True, metavar="FILE", help="A .csv, .tsv, .jsonl, .parquet or .xlsx file.")
@click.option("--method", metavar="M", help="[default: the recommended one]")
@click.option("--explain", is_flag=True, help="Add the words behind each prediction.")
@click.option("--min-precision", type=float, metavar="P", help="Mark the rows that are right this often, such as 0.97.")
@click.option("--per-class", is_flag=True, help="Guarantee --min-precision for each predicted class.")
@click.option("--top-k", type=click.IntRange(1), default=1, metavar="N", help="Give the N likeliest classes.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@_split
@_reading
@_models
def predict(data: str, **options: Any) -> Job:
    """Label new texts with a classifier of the run in DIR."""
    return "predict:predict_file", _build_dataclass(PredictSpec, options | _build_shared_fields(data, options))


@cli.command()
@click.argument("run", metavar="DIR")
@click.argument("data")
@click.option("--method", metavar="M", help="[default: the recommended one]")
@_labelling
@click.option("--min-precision", type=float, metavar="P", help="Check that the accepted rows are right this often.")
@click.option("--per-class", is_flag=True, help="Apply --min-precision to each predicted class.")
@click.option("--json", "out", default="", metavar="FILE", help="Also write the results to this file.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--title", hidden=True)
@_split
@_reading
@_models
def evaluate(data: str, **options: Any) -> Job:
    """Score a classifier of the run or export in DIR on newly labelled rows."""
    return "evaluate:evaluate_classifier", _build_dataclass(PredictSpec, options | _build_shared_fields(data, options))


@cli.command()
@click.argument("run", metavar="DIR")
@click.argument("data")
@click.option("--out", required=True, metavar="FILE", help="A .xlsx, .csv, .tsv, .jsonl or .parquet file.")
@click.option("--count", type=click.IntRange(1, 20_000), default=200, metavar="N", help="Of texts to select.")
@click.option("--title", hidden=True)
@click.option("--method", metavar="M", help="[default: the recommended one]")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@_split
@_reading
@_models
def suggest(data: str, **options: Any) -> Job:
    """Select the texts that are most worth labelling. `compare --add` takes the file back."""
    return "suggest:suggest_texts", _build_dataclass(PredictSpec, options | _build_shared_fields(data, options))


@cli.command()
@click.argument("run", metavar="DIR")
@click.option("--out", required=True, metavar="DIRECTORY", help="A new or empty directory.")
@click.option("--method", metavar="M", help="[default: the recommended one]")
@_sources
def export(run: str, out: str, method: str | None, **sources: tuple[str, ...]) -> Job:
    """Write one classifier of the run in DIR, with all that it needs, for a service."""
    return "export:export_classifier", run, out, method, sources


@cli.command()
@click.option("--elmo", metavar="SOURCE", default="untrained", help=_ELMO_SOURCES)
@click.option("--transformer", metavar="SOURCE", help="[default: the default model for English]")
@_precision
@_device
def check(precision: str, device: Any, **sources: str | None) -> Job:
    """Run ELMo and the transformer on every node and GPU: compare their values with float32 on a CPU, and time them.

    The default ELMo is untrained and of full size, so only the transformer is downloaded.
    """
    return (
        "check:check_devices",
        {type_name: [source] for type_name, source in sources.items() if source},
        precision,
        Placement(device=device),
    )


def _build_dataclass(dataclass_type: Any, options: dict[str, Any]) -> Any:
    """Options are named like the fields that they fill."""
    fields = dataclass_type.__dataclass_fields__
    return dataclass_type(**{name: value for name, value in options.items() if name in fields})


def _build_shared_fields(data: str, options: dict[str, Any]) -> dict[str, Any]:
    label, *others = options.get("label_columns") or [None]
    derived = {"source": data, "label_column": label, "other_label_columns": tuple(others)}
    return {
        "data": _build_dataclass(DataSpec, options | derived),
        "placement": _build_dataclass(Placement, options),
        "sources": {type_name: options[type_name] for type_name in _MODEL_OPTIONS if options.get(type_name)},
    }


def create_run_spec(data: str, options: dict[str, Any]) -> Any:
    name = data.rstrip("/").rpartition("/")[2].partition(".")[0].strip("*?") or "run"
    methods = None if options["methods"] is None else tuple(options["methods"].split(","))
    derived = {
        "out": options["out"] or f"runs/{name}",
        "methods": methods,
        "update": bool(options.get("update") or options.get("added")),
        "judging": _build_dataclass(Judging, options),
    }
    return _build_dataclass(RunSpec, options | _build_shared_fields(data, options) | derived)


def execute_command(command: str, *arguments: Any) -> bool:
    """Run the `module:function` that `command` names. SIGTERM and SIGHUP raise `KeyboardInterrupt`, for cleanup."""
    from jobs import terminal
    from jobs.engines.choice import Engines

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with terminal.capture_library_output(), Engines() as engines:
        return resolve_name(f"jobs.commands.{command}")(*arguments, engines)


@cli.result_callback()
def _run_and_exit(job: Job) -> None:
    from featurizers.errors import InputError
    from jobs import terminal

    try:
        succeeded = execute_command(*job)
    except (InputError, OSError) as error:
        click.echo(f"Error: {terminal.sanitize_text(error)}", err=True)
        sys.exit(2)
    except KeyboardInterrupt:
        click.echo("Stopped. The same command takes the work up again.", err=True)
        sys.exit(130)
    sys.exit(0 if succeeded else 1)


def main() -> None:
    try:
        cli(prog_name="embedpool")
    except Exception:
        traceback.print_exc()
        sys.exit(3)  # Python's own status, 1, would say that the other methods' results are written
