"""Write the results to the run directory."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from featurizers.saved.layout import serialize_versioned
from featurizers.storage.checksums import compute_checksum
from jobs.explanation.examples import Example, Examples
from jobs.formats.writers import WRITERS
from jobs.report import charts, page
from jobs.report.results import MethodResult, Results
from jobs.store.store import Store
from jobs.tasks.metrics import METRIC_NAMES

_SUSPECT_COLUMNS = {
    "row": pa.int64(),
    "id": pa.string(),
    "text": pa.string(),
    "label": pa.string(),
    "suggested": pa.string(),
    "confidence": pa.float64(),
    "split": pa.string(),
}


def write_outputs(store: Store, results: Results, examples: Examples | None = None) -> None:
    """A run that is in progress has no `examples`, and gets no PNG charts."""
    store.write_report_files({store.directory.results_file.name: serialize_versioned(results.to_json())})
    svgs = charts.draw_charts(results)
    contents = {f"charts/{name}.svg": svg.encode() for name, svg in svgs.items()}
    if examples:
        contents |= {f"charts/{name}.png": charts.convert_to_png(svg) for name, svg in svgs.items()}
    contents["report.html"] = page.render_page(results, str(store.directory.root), svgs, examples).encode()
    if results.methods:
        rows = [_flatten_result(name, method, results.metric) for name, method in results.methods.items()]
        contents["results.csv"] = _serialize_csv(pa.Table.from_pylist(rows))
    store.write_report_files(contents)


def write_suspects(store: Store, suspects: Sequence[Example]) -> None:
    """Users edit this file during review, so it is not rewritten unless the suspects change."""
    rows = [(x.row, x.id, x.text, x.label, x.predicted, round(x.confidence, 6), x.split) for x in suspects]
    table = pa.Table.from_struct_array(pa.array(rows, pa.struct(_SUSPECT_COLUMNS)))
    table = table.drop_columns(["text"] * store.settings.no_texts)
    name, content = "suspect-labels.csv", _serialize_csv(table)
    if store.manifest.checksums.get(name) != compute_checksum(content) or not (store.directory.root / name).exists():
        store.write_report_files({name: content})


def _serialize_csv(table: pa.Table) -> bytes:
    WRITERS["csv"](sink := pa.BufferOutputStream(), table.schema, [table])
    return sink.getvalue().to_pybytes()


def _flatten_result(name: str, method: MethodResult, metric: str) -> dict[str, Any]:
    row = {"method": name, "weights": method.weights["origin"], f"validation_{metric}": method.validation[metric]}
    for key in (*filter(method.test.__contains__, METRIC_NAMES), "roc_auc", "log_loss"):
        low, high = method.intervals.get(key, (None, None))
        row |= {key: method.test[key], f"{key}_low": low, f"{key}_high": high}
        row[f"{key}_all_test_rows"] = method.all_test_rows[key]
    row["p_versus_leader"] = method.versus_leader and method.versus_leader.p_corrected
    return row | method.cost | {"model": method.weights.get("title", "")}
