"""Format numbers and names for the terminal, the charts and the HTML page."""

from collections.abc import Sequence
from functools import cache

import jinja2
from rich.filesize import decimal

from jobs.tasks.metrics import METRIC_NAMES
from jobs.terminal import format_duration, sanitize_text


def format_metric_title(key: str) -> str:
    return METRIC_NAMES[key][0].upper() + METRIC_NAMES[key][1:]


def format_percent(value: float) -> str:
    return f"{100 * value:.1f}"


def format_share(value: float) -> str:
    """In whole per cent, but never rounded to 0% or 100%."""
    return f"{value:.0%}" if 0.01 <= value <= 0.99 or value in (0, 1) else f"{min(max(value, 0.001), 0.999):.1%}"


def format_interval(bounds: Sequence[float]) -> str:
    return "\u2013".join(map(format_percent, bounds))


def format_p_value(value: float) -> str:
    return "<0.01" if value < 0.01 else f"{value:.2f}"


def format_count(value: int) -> str:
    return f"{value:,}"


def format_rate(value: float) -> str:
    """Round to two significant digits."""
    return f"{float(f'{value:.2g}'):,.10g}"


def join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def load_template(name: str) -> jinja2.Template:
    """The template escapes every value."""
    return _create_environment().get_template(name)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jobs.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(metric_title=format_metric_title, percent=format_percent, share=format_share)
    environment.filters.update(interval=format_interval, p_value=format_p_value, count=format_count, rate=format_rate)
    environment.filters.update(duration=format_duration, printable=sanitize_text, size=decimal)
    return environment
