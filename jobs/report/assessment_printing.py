"""Print the result of `evaluate` in the terminal."""

from collections.abc import Iterator

from rich.table import Table

from jobs import terminal
from jobs.report.assessment import Assessment, PrecisionCheck
from jobs.report.formatting import format_interval, format_metric_title, format_percent, format_share
from jobs.report.printing import create_table
from jobs.tasks.metrics import METRIC_NAMES

_MAX_CLASS_ROWS, _MAX_NAMED_LABELS = 30, 10


def print_assessment(result: Assessment) -> None:
    terminal.print_message(f"\n{result.method} on {result.rows:,} newly labelled rows, in %:", "bold")
    terminal.console.print(_build_metric_table(result), "", _build_class_table(result), "", soft_wrap=False)
    for sentence in _list_findings(result):
        terminal.print_message(sentence)


def _build_metric_table(result: Assessment) -> Table:
    table = create_table("Metric", "These rows", "95% int.", "Run's test", "95% int.")
    for key in filter(result.scores.__contains__, METRIC_NAMES):
        title = format_metric_title(key)
        if key in ("precision", "recall", "f1") and result.positive_class is not None:
            title += terminal.sanitize_text(f" of {result.positive_class!r}")
        elif key in ("f1", "accuracy" if "exact_match" in result.scores else "recall"):  # another metric equals it
            continue
        cells = [format_percent(result.scores[key] or 0), format_interval(result.intervals[key])]
        if key in result.run:
            cells += [format_percent(result.run[key]), format_interval(result.run["intervals"][key])]
        table.add_row(title, *cells)
    return table


def _build_class_table(result: Assessment) -> Table:
    labels = [terminal.sanitize_text(label) for label in result.classes + result.unknown_labels]
    scores, check, confusions = result.per_class, result.precision_check, result.confusion.find_most_frequent()
    table = create_table("Class", "Rows", "Prec.", "Rec.", *(["Accepted", "Right"] if check else []))
    table.add_column("Most often taken for")
    order = scores.rank_classes()
    for index in order[:_MAX_CLASS_ROWS]:
        cells = [f"{scores.rows[index]:,}", *(format_percent(x[index]) for x in (scores.precision, scores.recall))]
        if check and index < len(check.classes) and (precision := check.classes[index].precision) is not None:
            cells += [format_percent(check.classes[index].share), format_percent(precision)]
        elif check:
            cells += ["", ""]
        other, count = confusions.get(index, (index, 0))
        table.add_row(labels[index], *cells, f"{labels[other]} ({count:,})" if count else "")
    if len(order) > _MAX_CLASS_ROWS:
        table.caption = f"The {_MAX_CLASS_ROWS} classes with the lowest F1. --json writes all {len(order):,}."
    return table


def _list_findings(result: Assessment) -> Iterator[str]:
    if result.precision_check:
        yield "Accepted is a share of the rows predicted as the class, and Right a share of the accepted ones."
    if result.training_rows:
        yield f"Rows left out because the classifier was trained on their texts: {result.training_rows:,}."
    if counts := result.per_class.rows[len(result.classes) :]:
        names = _join_first_names(
            [f"{x!r} ({count:,})" for x, count in zip(result.unknown_labels, counts, strict=True) if count]
        )
        yield f"Unknown labels, whose rows count as errors: {names}. To learn them, add them to the training data."
    for key in ("accuracy", "macro_f1"):
        if result.intervals[key][1] < result.run["intervals"][key][0]:
            yield f"The {METRIC_NAMES[key]} is clearly lower than in the run's test."
    if result.precision_check:
        yield from _describe_precision(result, result.precision_check)


def _describe_precision(result: Assessment, check: PrecisionCheck) -> Iterator[str]:
    overall, target = check.overall, f"The precision target of {check.min_precision:g}"
    if overall.precision is None or overall.interval is None:
        yield f"{target} cannot be checked, because no prediction was accepted."
        return
    outcome = (
        "held" if overall.held else "did not hold" if overall.contradicted else "was missed, within sampling error"
    )
    yield (
        f"{target} {outcome}: {overall.precision:.1%} of the {overall.rows:,} accepted predictions were right "
        f"(95% interval {format_interval(overall.interval)}). {format_share(overall.share)} of all were accepted."
    )
    if failed := [repr(label) for label, each in zip(result.classes, check.classes, strict=True) if each.contradicted]:
        advice = "" if check.per_class else " --per-class applies it to each class."
        yield f"It did not hold for the rows predicted as {_join_first_names(failed)}.{advice}"


def _join_first_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_NAMED_LABELS
    return ", ".join(names[:_MAX_NAMED_LABELS]) + f" and {omitted_count:,} more" * (omitted_count > 0)
