"""`embedpool evaluate`"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from featurizers.errors import InputError
from featurizers.models.model import TEXT
from featurizers.prediction.decision_rule import DecisionRule, MultiLabelRule, SingleLabelRule, get_entries
from featurizers.prediction.decisions import Decisions
from featurizers.saved.classifier import Classifier, explain_read_errors
from featurizers.saved.inputs import ModelInputs
from featurizers.saved.layout import RunFiles, read_versioned
from jobs import terminal
from jobs.corpus.builder import use_title_in_errors
from jobs.corpus.labelled_texts import LabelledTexts
from jobs.engines.choice import Engines
from jobs.evaluation.evaluation import ScoredRows, evaluate_rows
from jobs.pipeline.prediction import Chunks, Predictor, check_output_file, create_scratch_directory
from jobs.report.assessment import Assessment, PrecisionCheck
from jobs.report.assessment_printing import print_assessment
from jobs.report.gathering import compute_class_results
from jobs.spec import PredictSpec
from jobs.store.training_hashes import find_training_texts, read_training_hashes
from jobs.tasks.metrics import MetricConfig
from jobs.tasks.multi_label.metrics import MultiLabelMetricConfig
from jobs.tasks.single_label.metrics import SingleLabelMetricConfig
from jobs.tasks.task import Label


def evaluate_classifier(spec: PredictSpec, engines: Engines) -> bool:
    """`spec.out` is the value of --json, or empty."""
    out = check_output_file(spec, "--json") if spec.out else None
    predictor = Predictor.from_spec(spec, _tabulate_decisions)
    files, classes = predictor.files, predictor.metadata["classes"]
    with explain_read_errors(files):
        training_hashes = read_training_hashes(files)
    if training_hashes is None:
        terminal.print_notice(
            "The run used --no-texts or an earlier release, so rows that the classifier was trained on cannot be left "
            "out. Any such rows inflate the scores."
        )
    is_multi_label = bool(predictor.calibration.label_separator)
    data_spec = replace(predictor.data_spec.apply_run_columns(predictor.run_columns), multi_label=is_multi_label)
    with use_title_in_errors(spec.data):
        data = LabelledTexts.from_spec(data_spec, classes)
    is_training: list[np.ndarray] = []
    with create_scratch_directory((out or files.root / "evaluation").inherit_permissions(data.texts.files)) as scratch:
        chunks = Chunks(scratch)
        for inputs in data.iterate_inputs():
            texts = inputs[TEXT].combine_chunks()
            is_training.append(
                np.zeros(len(texts), bool) if training_hashes is None else find_training_texts(training_hashes, texts)
            )
            if len(inputs := inputs.filter(~is_training[-1])):
                chunks.add_inputs(inputs)
        indices = np.flatnonzero(data.label_indices >= 0)[~np.concatenate(is_training)]
        _check_labels(data, indices, classes)
        chunks.predict_all(predictor, engines)
        predictions = pa.concat_tables(chunk.read_table("predictions") for chunk in chunks.items)
    positive_class, run_scores = _read_run_scores(files, predictor.metadata)
    metrics: MetricConfig = SingleLabelMetricConfig(
        "macro_f1", None if positive_class is None else classes.index(positive_class)
    )
    rule: DecisionRule = SingleLabelRule()
    if is_multi_label:
        metrics, rule = MultiLabelMetricConfig(), MultiLabelRule()
    logits, labels, is_accepted = (pc.list_flatten(column).to_numpy() for column in predictions.columns)
    row_starts = np.cumsum([0, *pc.list_value_length(predictions["labels"]).to_numpy()])
    predicted = sparse.csr_array((np.ones(len(labels), bool), labels, row_starts), (len(indices), len(classes)))
    targets = data.label_sets[data.label_indices[indices]]
    rows = ScoredRows(targets, logits.reshape(len(indices), -1), predicted, data.group_ids[indices], rule)
    scores, intervals = evaluate_rows(rows, metrics)
    result = Assessment(
        method=predictor.method,
        rows=len(rows.scores),
        training_rows=None if training_hashes is None else int(sum(map(np.sum, is_training))),
        classes=classes,
        unknown_labels=data.labels[len(classes) :],
        positive_class=positive_class,
        scores=scores,
        intervals=intervals,
        **compute_class_results(rows.targets, rows.predicted, metrics),
        run=run_scores,
        precision_check=None
        if spec.min_precision is None
        else PrecisionCheck.from_rows(rows, is_accepted, spec.min_precision, spec.per_class),
    )
    print_assessment(result)
    if out:
        out.inherit_permissions(data.texts.files).resolve_links().write_json(result.to_json())
    return True


def _tabulate_decisions(classifier: Classifier, inputs: ModelInputs, decisions: Decisions) -> pa.Table:
    """Return three lists for each row: its scores, its predicted labels, and whether each of those is accepted."""
    labels, scores = decisions.labels, decisions.scores
    by_label = {"labels": labels.indices, "accepted": get_entries(decisions.accepted_labels, *labels.nonzero())}
    lists = {name: pa.ListArray.from_arrays(labels.indptr.astype(np.int32), x) for name, x in by_label.items()}
    return pa.table({"scores": pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1]), **lists})


def _check_labels(data: LabelledTexts, indices: np.ndarray, classes: Sequence[Label]) -> None:
    if not len(indices):
        raise InputError("The classifier was trained on every labelled text of the data. Give it other texts.")
    labels = data.label_sets[data.label_indices[indices]].indices
    if len(labels) and (first_label := labels.min()) >= len(classes):
        raise InputError(
            f"The labels of the new texts, such as {data.labels[first_label]!r}, match none of the classifier's "
            f"classes, such as {classes[0]!r}."
        )


def _read_run_scores(files: RunFiles, metadata: Mapping[str, Any]) -> tuple[Label | None, dict[str, Any]]:
    """Return the run's positive class, and its test scores with their intervals."""
    positive_class = read_versioned(files.results_file).get("data", {}).get("positive_class")
    # An export may not name its positive class, and the scores for that class are then not comparable.
    omitted = ("precision", "recall", "f1") if positive_class is None and len(metadata["classes"]) == 2 else ()
    scores, intervals = ({k: v for k, v in metadata[x].items() if k not in omitted} for x in ("test", "intervals"))
    return positive_class, scores | {"intervals": intervals}
