"""Print the results in the terminal."""

from collections.abc import Iterable

from rich import box
from rich.table import Table

from featurizers.storage.location import Location
from jobs import terminal
from jobs.report import summary
from jobs.report.formatting import format_interval, format_percent, format_rate
from jobs.report.results import Results
from jobs.tasks.metrics import METRIC_NAMES

_SHORT_TITLES = {"accuracy": "Acc.", "precision": "Prec.", "recall": "Rec.", "f1": "F1"}
_SHORT_TITLES |= {"micro_f1": "Micro F1", "exact_match": "Exact"}


def print_progress(results: Results, finished: Iterable[str]) -> None:
    for method in filter(None, map(results.methods.get, finished)):
        terminal.print_message(
            f"Done: {method.name}, test {METRIC_NAMES[results.metric]} {method.test[results.metric]:.1%}"
        )


def print_results(results: Results, directory: Location) -> None:
    if not results.recommendation:
        return
    terminal.console.print("", _build_table(results), "", soft_wrap=False)
    positive = results.data.positive_class
    averaging = "means over the classes" if positive is None else f"for the class {positive!r}"
    exclusion = ", without copies of training rows" if results.data.test_texts_in_training else ""
    terminal.print_message(
        f"Valid. and Test are {METRIC_NAMES[results.metric]} in %; the other scores are on the test rows{exclusion}. "
        f"Precision and recall are {averaging}. "
        + " ".join(f"{x.model_name}: {x.summary}." for x in {x.model: x for x in results.methods.values()}.values()),
        "dim",
    )
    for message in results.notices:
        terminal.print_notice(message)
    terminal.print_message(f"\n{results.recommendation.sentence}", "bold")
    for question, answer in summary.compose_answers(results, str(directory)).items():
        terminal.print_message(f"- {question}: {answer}")
    terminal.print_message(f"\nReport: {directory / 'report.html'}")


def create_table(name_title: str, *number_titles: str) -> Table:
    table = Table(name_title, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for title in number_titles:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _build_table(results: Results) -> Table:
    metric, *others = results.shown_metrics
    table = create_table("Method", "Valid.", "Test", "95% int.", *map(_SHORT_TITLES.__getitem__, others), "Texts/s")
    for method in results.methods.values():
        table.add_row(
            terminal.sanitize_text(method.name),
            format_percent(method.validation[metric]),
            format_percent(method.test[metric]),
            format_interval(method.intervals[metric]),
            *(format_percent(method.test[key]) for key in others),
            format_rate(method.texts_per_second) if method.has_known_cost else "unknown",
            style="bold" if method is results.recommended_method else None,
        )
    baseline = [format_percent(results.floor[key]) for key in results.shown_metrics]
    table.add_row("always the largest class", "", baseline[0], "", *baseline[1:], style="dim")
    return table
