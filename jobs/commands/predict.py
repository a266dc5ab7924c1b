"""`embedpool predict`"""

from functools import partial
from itertools import pairwise

import pyarrow as pa

from featurizers.prediction.decisions import Decisions
from featurizers.prediction.drift import BatchStatistics
from featurizers.saved.classifier import Classifier, check_explainable
from featurizers.saved.inputs import ModelInputs
from jobs import terminal
from jobs.corpus.new_texts import NewTexts
from jobs.engines.choice import Engines
from jobs.formats.workbook_writer import check_row_count
from jobs.formats.writers import check_format, get_suffix, write_joined_tables
from jobs.pipeline.prediction import Chunks, Predictor, check_output_file, create_scratch_directory
from jobs.spec import PredictSpec

_MAX_EXPLANATION_TERMS = 5


def predict_file(spec: PredictSpec, engines: Engines) -> bool:
    check_format(out := check_output_file(spec, "--out"))
    predictor = Predictor.from_spec(spec, partial(_tabulate_predictions, spec))
    models, calibration = predictor.models, predictor.calibration
    if spec.explain:
        check_explainable(predictor.method, predictor.methods)
    reads_texts = not all(model.vector_column for model in models)
    texts = NewTexts.from_spec(predictor.data_spec, predictor.run_columns["text"] if reads_texts else (), out)
    out = out.inherit_permissions(texts.files)
    with create_scratch_directory(out.resolve_links()) as scratch:
        chunks, schemas = Chunks(scratch), []
        for rows, inputs in texts.iterate_chunks():
            chunks.add_inputs(inputs).write_table("rows", rows)
            schemas.append(rows.schema)
        if get_suffix(out) == "xlsx":
            check_row_count(chunks.row_count)
        statistics = sum(chunks.predict_all(predictor, engines), BatchStatistics([0] * len(calibration.classes)))
        pairs = ((chunk.read_table("rows"), chunk.read_table("predictions")) for chunk in chunks.items)
        write_joined_tables(out, schemas, pairs, calibration.label_separator)
    untrained = " (untrained weights)" * any(model.description.origin == "untrained" for model in models)
    terminal.print_message(f"Wrote {chunks.row_count:,} rows, labelled by {predictor.method}{untrained}, to {out}")
    if notice := calibration.describe_drift(statistics):
        terminal.print_notice(notice)
    return True


def _tabulate_predictions(
    spec: PredictSpec, classifier: Classifier, inputs: ModelInputs, decisions: Decisions
) -> pa.Table:
    table = decisions.to_table(spec.top_k)
    if not spec.explain:
        return table
    rows, classes = decisions.labels.nonzero()
    labels, repeated = decisions.classes[classes], ModelInputs({name: x.take(rows) for name, x in inputs.items()})
    parts = list(map(_format_terms, classifier.explain(repeated, labels) if len(rows) else []))
    if classifier.calibration.label_separator:
        parts = [f"{label}: {terms}" for label, terms in zip(labels, parts, strict=True)]
    explanations = (" | ".join(parts[start:stop]) for start, stop in pairwise(decisions.labels.indptr))
    return table.append_column("explanation", pa.array(explanations, pa.string()))


def _format_terms(terms: list[tuple[str, float]]) -> str:
    return "; ".join(f"{term} ({value:+.2f})" for term, value in terms[:_MAX_EXPLANATION_TERMS] if value > 0)
