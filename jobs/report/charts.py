"""The report's charts. They contain method names and numbers, and no text from the data.

They are SVG templates: importing a plotting library would take longer than a small job's training.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle

from jobs.report.formatting import format_metric_title, format_rate, load_template
from jobs.report.results import Results
from jobs.tasks.metrics import METRIC_NAMES

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b4619a", "#444444", "#b07d00", "#3d9bd1", "#7a4fbf")
_LABEL_WIDTH, _LABEL_HEIGHT, _LABEL_POSITIONS = 15, 11, range(64, 433)
_MAX_STEPS = 5
_MIN_SPAN = 4
"""On a shorter axis, a tenth of a point would look like a large difference."""


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: dict[float, str]
    """Ascending. The first and the last are the axis's ends."""
    logarithmic: bool = False

    @classmethod
    def create_linear(cls, title: str, values: Iterable[float], scale: int = 1) -> Axis:
        """The labels show the values times `scale`, which is 100 for shares in per cent."""
        scaled = [value * scale for value in values]
        low, high = min(*scaled, max(max(scaled) - _MIN_SPAN, 0)), max(*scaled, _MIN_SPAN)
        power = 10.0 ** math.floor(math.log10((high - low) / _MAX_STEPS))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * _MAX_STEPS >= high - low)
        steps = range(math.floor(round(low / step, 6)), math.ceil(round(high / step, 6)) + 1)
        return cls(title, {n * step / scale: f"{n * step:,.10g}" for n in steps})

    @classmethod
    def create_logarithmic(cls, title: str, values: Iterable[float]) -> Axis:
        exponents = [math.log10(value) for value in values]
        powers = range(math.floor(min(exponents)), math.floor(max(exponents)) + 2)
        return cls(title, {10.0**n: format_rate(10.0**n) for n in powers}, logarithmic=True)

    def compute_coordinate(self, value: float, start: float, end: float) -> float:
        """Return the coordinate of `value`, if the axis is drawn from `start` to `end`."""
        low, high, value = map(math.log if self.logarithmic else float, (min(self.ticks), max(self.ticks), value))
        return round(start + (end - start) * (value - low) / (high - low), 1)


@dataclass(frozen=True)
class _Series:
    name: str
    colour: str
    points: Sequence[Sequence[float]]
    """Joined by a line. The last one carries the series' number in the legend."""


def draw_charts(results: Results) -> dict[str, str]:
    """Return SVG documents by name."""
    if not results.methods:
        return {}
    methods, metric = results.methods.values(), format_metric_title(results.metric)
    colours = dict(zip(dict.fromkeys(method.model for method in methods), cycle(_COLOURS)))
    charts = {key: _draw_scores(results, key, colours) for key in results.headline_metrics}

    speeds = []
    for method in methods:
        name = method.name if method.has_known_cost else f"{method.name} (vectors not timed)"
        speeds.append(_Series(name, colours[method.model], [(method.texts_per_second, method.test[results.metric])]))
    axis = Axis.create_logarithmic(
        "Texts a second, one worker (right is cheaper)", (x.texts_per_second for x in methods)
    )
    charts["cost"] = _draw_plot("Quality against cost", axis, f"{metric} on test rows, %", speeds)

    if curves := [_Series(x.name, colours[x.model], x.learning_curve) for x in methods if x.learning_curve]:
        axis = Axis.create_linear("Training rows", [0, *(rows for curve in curves for rows, _ in curve.points)])
        charts["learning"] = _draw_plot("Learning curves", axis, f"{metric} on validation rows, %", curves)

    if len(results.history) > 1:
        points = [(number, entry["score"]) for number, entry in enumerate(results.history)]
        axis, line = (
            Axis.create_linear("Update", [0, len(points) - 1]),
            _Series("recommended method", _COLOURS[0], points),
        )
        charts["updates"] = _draw_plot("The score over the updates", axis, f"{metric} on test rows, %", [line])

    if (recommended := results.recommended_method).automation.curve:
        axis, curve = (
            Axis.create_linear("Share of test predictions accepted, %", [0, 1], 100),
            recommended.automation.curve,
        )
        series = _Series(recommended.name, colours[recommended.model], curve)
        charts["automation"] = _draw_plot("Share against precision", axis, "Accepted ones that are right, %", [series])
    return charts


def convert_to_png(svg: str) -> bytes:
    import font_roboto
    import resvg_py

    # A server may have no fonts, so one is bundled. System fonts are slow to list, and only other scripts need them.
    fonts = [font_roboto.font_files[name] for name in ("Roboto", "RobotoBold")]
    return resvg_py.svg_to_bytes(svg, zoom=2, font_files=fonts, skip_system_fonts=svg.isascii())


def _draw_scores(results: Results, key: str, colours: dict[str, str]) -> str:
    methods = results.methods.values()
    macro = key != results.headline_metrics[0] and results.data.positive_class is None
    return load_template("scores.svg").render(
        title=f"Macro {METRIC_NAMES[key]}" if macro else format_metric_title(key),
        x=Axis.create_linear(
            "% on test rows, with 95% interval", (x for each in methods for x in each.intervals[key]), 100
        ),
        rows=[(each.name, colours[each.model], each.test[key], each.intervals[key]) for each in methods],
    )


def _draw_plot(title: str, x: Axis, y_title: str, series: list[_Series]) -> str:
    y = Axis.create_linear(y_title, (score for each in series for _, score in each.points), 100)
    return load_template("plot.svg").render(title=title, x=x, y=y, series=series, position_label=_position_label)


def _position_label(occupied: list[tuple[float, float]], point_x: float, point_y: float, ends_line: bool) -> float:
    """Return the nearest free x for a point's label, off its line if possible, and append it to `occupied`."""
    near = [x for x, y in occupied if abs(y - point_y) < _LABEL_HEIGHT]
    free = [x for x in _LABEL_POSITIONS if all(abs(x - other) >= _LABEL_WIDTH for other in near)]
    label_x = min(free, key=lambda x: (ends_line and x < point_x, abs(x - point_x - 1)), default=point_x)
    occupied.append((label_x, point_y))
    return label_x
