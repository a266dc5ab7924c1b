"""Print a plan before it is executed."""

from collections.abc import Mapping, Sequence

from rich.filesize import decimal

from featurizers.models.model import Method, TextSize
from featurizers.models.registry import STACK, group_by_model
from featurizers.sources.source import DownloadError
from jobs.corpus.corpus import BYTES_PER_WORD
from jobs.engines.choice import Engines
from jobs.inputs.hub import DownloadRequiredError
from jobs.planning.feasibility import DiskBudget, check_download
from jobs.planning.footprints import CorpusSize
from jobs.planning.plan import Plan
from jobs.planning.request import Request
from jobs.terminal import format_duration, print_message, print_notice

_STAGE_TITLES = {
    "classifier": "classifiers",
    "features": "features",
    "learned": "trained models",
    "vocabulary": "vocabularies",
}


def announce_left_out(left_out: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        print_notice(f"Left out {', '.join(names)}: {'it' if len(names) == 1 else 'each'} {reason}.")


def announce_plan(plan: Plan, seconds: float, cpus: int, gpus: int) -> None:
    deleted = sorted(name.split("/") for name, files in plan.outdated_files.items() if files)
    names_by_title = {title: [name for x, name in deleted if x == stage] for stage, title in _STAGE_TITLES.items()}
    if description := "; ".join(f"the {title} {', '.join(names)}" for title, names in names_by_title.items() if names):
        size = sum(plan.file_sizes[file.path] for files in plan.outdated_files.values() for file in files)
        reason = "no longer matching" if plan.conflict_reason else "outdated"
        print_message(f"To delete, as {reason}: {description} ({decimal(size)}).")
    if plan.unfinished_methods or plan.will_build("classifier", STACK):
        _announce_work(plan.unfinished_methods, plan.will_build("classifier", STACK), seconds, cpus, gpus)


def announce_from_hub(data: DownloadRequiredError, request: Request, limit: int | None, engines: Engines) -> None:
    """Print the plan of a dry run on a dataset that has not been downloaded."""
    methods, disk_budget = request.methods, DiskBudget()
    for model, group in group_by_model(methods).items():
        try:
            check_download(model, disk_budget, offline=False)
        except DownloadError as error:
            if any(method.name not in request.optional_methods for method in group):
                raise
            announce_left_out({method.name: error.reason for method in group})
            methods = [method for method in methods if method not in group]
    if not data.texts:
        print_message("The hub does not say how large this dataset is, so only a real run can estimate its time.")
        return
    texts = {split: min(count, limit or count) for split, count in data.texts.items()}
    words = sum(data.text_bytes[split] * count // data.texts[split] for split, count in texts.items()) // BYTES_PER_WORD
    size = CorpusSize(TextSize(sum(texts.values()), words), TextSize(max(texts.values()), words // len(texts)))
    cpus, gpus = engines.local.cpus, engines.local.count_usable_gpus(list(group_by_model(methods)))
    _announce_work(methods, request.has_stack, size.estimate_seconds(methods, methods, cpus, gpus), cpus, gpus)


def _announce_work(methods: Sequence[Method], has_stack: bool, seconds: float, cpus: int, gpus: int) -> None:
    groups = [
        ", ".join(method.name for method in group)
        + (f" ({model.description.title})" if model.description.title not in ("", model.name) else "")
        for model, group in group_by_model(methods).items()
    ]
    print_message(f"To do: {', '.join(groups + [STACK] * has_stack)}.")
    hardware = f"{cpus} CPU cores" + f" and {gpus} GPU{'s' * (gpus > 1)}" * bool(gpus)
    print_message(f"That takes roughly {format_duration(seconds)} on {hardware}, downloads apart.")
