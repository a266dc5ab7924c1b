"""report.html: one self-contained page without scripts."""

import base64
from collections import Counter
from collections.abc import Mapping

import regex

from featurizers.text.tokenizing import UNSPACED
from jobs.explanation.examples import Example, Examples
from jobs.report import summary
from jobs.report.formatting import load_template
from jobs.report.results import Confusion, Results

_MAX_SHOWN_CHARACTERS = 1_500
_WORD = regex.compile(rf"(?V1)([\w--[{UNSPACED}]]+|[{UNSPACED}])")


def render_page(results: Results, directory: str, charts: Mapping[str, str], examples: Examples | None) -> str:
    """A run that is in progress has no `examples`."""
    pooled = {(x.model, x.pooling): x for x in results.methods.values() if x.pooling}
    return load_template("report.html").render(
        vars(results),
        recommended=results.recommended_method if results.methods else None,
        answers=summary.compose_answers(results, directory) if results.methods else {},
        glossary=summary.build_glossary(results),
        headline_guarantee=summary.select_headline_guarantee(results) if summary.is_usable(results) else None,
        usable=summary.is_usable(results),
        shown_metrics=results.shown_metrics,
        headline_metrics=results.headline_metrics,
        charts={name: base64.b64encode(svg.encode()).decode() for name, svg in charts.items()},
        pooled=pooled,
        finished=examples is not None,
        examples=examples or Examples(),
        count_cells=_count_cells,
        highlight_words=_highlight_words,
    )


def _count_cells(confusion: Confusion) -> Counter[tuple[int, int]]:
    """Return the row counts by actual and predicted class."""
    return Counter(dict(zip(zip(confusion.actual, confusion.predicted, strict=True), confusion.rows, strict=True)))


def _highlight_words(example: Example) -> list[tuple[str, float]]:
    """Return the pieces of the text, each with its contribution from -1 (against the prediction) to 1 (towards it)."""
    by_word: dict[str, float] = {}
    for term, value in example.terms:
        for word in (words := _WORD.findall(term)):
            by_word[word] = by_word.get(word, 0) + value / len(words)
    pieces = _WORD.split(example.text[:_MAX_SHOWN_CHARACTERS] + " …" * (len(example.text) > _MAX_SHOWN_CHARACTERS))
    counts = Counter(piece.lower() for piece in pieces)
    per_use = [by_word.get(piece.lower(), 0) / counts[piece.lower()] for piece in pieces]
    max_value = max(map(abs, per_use)) or 1
    return [(piece, value / max_value) for piece, value in zip(pieces, per_use, strict=True)]
