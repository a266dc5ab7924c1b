"""A saved classifier: texts in, labels out."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from featurizers.errors import InputError, get_first_line
from featurizers.models.encoder import Encoder, FittedState
from featurizers.models.model import TEXT, Method, Model
from featurizers.models.naming import Sources, relocate_models
from featurizers.models.registry import MODEL_TYPES, group_by_model, parse_model
from featurizers.prediction.decision_rule import DecisionRule, MultiLabelRule, SingleLabelRule
from featurizers.prediction.decisions import Decisions
from featurizers.prediction.head import Head
from featurizers.prediction.linear import Linear, expand_binary_scores
from featurizers.prediction.out_of_distribution import DistributionCheck, Signals
from featurizers.saved.calibration import Calibration
from featurizers.saved.inputs import ModelInputs, select_inputs
from featurizers.saved.layout import RunFiles, open_saved_run, read_versioned
from featurizers.saved.pickling import FORMAT_KEY, PICKLE_FORMAT, check_pickle_format, parse_fitted, serialize_fitted
from featurizers.text.batches import BATCH_BYTES, iterate_batches

if TYPE_CHECKING:
    import pandas as pd

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class _Member:
    """One model of a classifier, with the regression of each of its methods."""

    model: Model
    methods: list[Method]
    fitted: FittedState
    heads: dict[str, Head]

    @cached_property
    def encoder(self) -> Encoder:
        return self.model.factory.open_encoder(self.methods, self.fitted)

    def get_state(self) -> dict[str, Any]:
        return {
            "model": self.model.to_json(),
            "poolings": [method.pooling for method in self.methods],
            "fitted": serialize_fitted(self.fitted),
            "linears": {name: head.to_bytes() for name, head in self.heads.items()},
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> _Member:
        model = parse_model(state["model"])
        heads = {name: Head.from_bytes(content) for name, content in state["linears"].items()}
        return cls(model, model.list_methods(state["poolings"]), parse_fitted(state["fitted"]), heads)


class Classifier:
    """Created by `load`. `classes_` holds the sorted labels, in the order of `predict_proba`'s columns.

    The methods take texts, or a table with the run's text columns, which are joined and truncated as in the run.
    A classifier that uses a column of the user's own vectors needs a table that also has that column.
    If it uses nothing else, it also takes the vectors alone.
    """

    __module__ = "featurizers"  # pickles name the public path

    def __init__(self, files: RunFiles, method: str, sources: Sources) -> None:
        with explain_read_errors(files):
            metadata, linear = files.read_metadata(method), read_linear(files, method)
            self.method, self.calibration = method, Calibration.from_metadata(metadata)
            classes = metadata["classes"]
            self.run_classes = np.array(classes, object if isinstance(classes[0], str) else None)
            # Any other method is a stack with one member.
            stack = linear if "members" in metadata else Linear(np.ones((1, 1)), np.zeros(1))
            self._weights = dict(zip(metadata.get("members", [method]), stack.coef[:, 0], strict=True))
            self._intercept, self._offsets = stack.intercept, linear.offsets
            self._members = [
                _Member(
                    model, group, files.read_fitted(model, group), {x.name: _read_head(files, x.name) for x in group}
                )
                for model, group in group_by_model(read_methods(files, method, sources)).items()
            ]
            columns = read_versioned(files.manifest_file)["columns"]
            self._text_columns, self._truncate = columns["text"], columns["truncate"]
            for member in self._members:
                _ = member.encoder  # a missing or changed model fails here, and not at the first prediction

    def __getstate__(self) -> dict[str, Any]:
        """The keys are a stored format. A pickle omits the encoders."""
        return {
            FORMAT_KEY: PICKLE_FORMAT,
            "method": self.method,
            "classes": self.run_classes,
            **self.calibration.entries,
            "weights": self._weights,
            "intercept": self._intercept,
            "offsets": self._offsets,
            "text_columns": self._text_columns,
            "truncate": self._truncate,
            "members": [member.get_state() for member in self._members],
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        check_pickle_format(state)
        self.method, self.run_classes = state["method"], state["classes"]
        self.calibration = Calibration.from_metadata(state)
        self._weights, self._intercept, self._offsets = state["weights"], state["intercept"], state["offsets"]
        self._text_columns, self._truncate = state["text_columns"], state["truncate"]
        self._members = list(map(_Member.from_state, state["members"]))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags  # only scikit-learn calls this method

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), requires_fit=False)

    @property
    def classes_(self) -> np.ndarray:
        """In the order that scikit-learn's metrics assume. `run_classes` has "b" before "C", and "x2" before "x10"."""
        return np.sort(self.run_classes)

    @property
    def decision_rule(self) -> DecisionRule:
        return (MultiLabelRule if self.calibration.label_separator else SingleLabelRule)(self._offsets)

    def predict(self, texts: Any) -> np.ndarray:
        """Return a class, or a list of labels, for each text. The decision rule may favour a rare class."""
        predicted = self.decision_rule.predict_labels(self.compute_scores(texts))
        return self.decision_rule.get_label_names(predicted, self.run_classes)

    def predict_proba(self, texts: Any) -> np.ndarray:
        """Return [texts, classes]."""
        probabilities = np.exp(self.decision_rule.compute_log_probabilities(self.compute_scores(texts)))
        return probabilities[:, np.argsort(self.run_classes)]

    def compute_scores(self, texts: Any) -> np.ndarray:
        """Return [texts, scores]: the log-odds of the second of two `run_classes`, or else a logit for each."""
        batches = _split_batches(self._select_inputs(texts), BATCH_BYTES)
        return np.concatenate([self._score_batch(batch, measures_distances=False)[0] for batch in batches])

    def accept(self, texts: Any, min_precision: float, per_class: bool = False) -> Decisions:
        """Return the predictions, which of them have a precision of at least `min_precision`, and why not the others.

        That holds with 95% confidence, for texts like the training ones, and with `per_class` for each predicted class.
        It warns of drift, and if no threshold can guarantee the precision, in which case nothing is accepted.
        """
        return self._warn_caller(self.compute_decisions(texts, min_precision, per_class), min_precision, per_class)

    def predict_frame(
        self, frame: Any, min_precision: float | None = None, per_class: bool = False, top_k: int = 1
    ) -> pd.DataFrame:
        """Return the columns that the `predict` command adds, with the index of a pandas `frame`. Warns as `accept`."""
        decisions = self._warn_caller(self.compute_decisions(frame, min_precision, per_class), min_precision, per_class)
        result = decisions.to_table(top_k).to_pandas()
        return result.set_axis(frame.index) if hasattr(frame, "iloc") else result

    def compute_decisions(self, texts: Any, min_precision: float | None = None, per_class: bool = False) -> Decisions:
        """As `accept`, without warnings. Without `min_precision`, no text is rejected for its confidence."""
        thresholds, inputs = self.calibration.find_thresholds(min_precision, per_class), self._select_inputs(texts)
        scores, outliers = zip(*map(self._check_batch, _split_batches(inputs, BATCH_BYTES)), strict=True)
        is_empty, is_outlier = inputs.find_empty_texts(), np.concatenate(outliers)
        return Decisions(self.run_classes, self.decision_rule, np.concatenate(scores), is_empty, is_outlier, thresholds)

    def explain(self, texts: Any, labels: Any = None) -> list[list[tuple[str, float]]]:
        """For each text, return its terms with their contributions to the score of its label, in descending order.

        `labels` default to the prediction, or to the strongest of several. With two classes the score is the log-odds.
        """
        check_explainable(self.method, [method for member in self._members for method in member.methods])
        inputs = self._select_inputs(texts)
        if labels is None:
            classes = self.decision_rule.find_top_labels(self.compute_scores(inputs))
        else:
            classes = self._find_class_indices(labels, inputs.row_count)
        # Attributions are [words, classes], so more classes need smaller batches.
        parts = list(_split_batches(inputs, BATCH_BYTES * 4 // max(len(self.run_classes), 4)))
        class_parts = np.split(classes, np.cumsum([batch.row_count for batch in parts]))
        return list(chain.from_iterable(map(self._explain_batch, parts, class_parts)))

    def _select_inputs(self, data: Any) -> ModelInputs:
        return select_inputs([member.model for member in self._members], self._text_columns, data, self._truncate)

    def _warn_caller(self, decisions: Decisions, min_precision: float | None, per_class: bool) -> Decisions:
        messages = [self.calibration.describe_drift(decisions.compute_statistics())]
        if min_precision is not None:
            messages.append(self.calibration.describe_missing_check())
            if decisions.thresholds is not None and np.isinf(decisions.thresholds).all():
                messages.append(self.calibration.describe_guarantee(min_precision, per_class))
        for message in filter(None, messages):
            warnings.warn(message, stacklevel=3)
        return decisions

    def _find_class_indices(self, labels: Any, row_count: int) -> np.ndarray:
        indices = {label: index for index, label in enumerate(self.run_classes.tolist())}
        if isinstance(labels, str) or len(labels := np.array(list(labels), object).tolist()) != row_count:
            raise InputError(f"Expected a list with one label for each of the {row_count:,} texts.")
        if unknown := [label for label in labels if isinstance(label, list | dict) or label not in indices]:
            raise InputError(f"{unknown[0]!r} is no class of this classifier. Its classes are in `classes_`.")
        return np.array([indices[label] for label in labels], int)

    def _score_batch(self, batch: ModelInputs, measures_distances: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the scores, and the distances by method."""
        total, distances = self._intercept.astype(np.float64), {}
        for member in self._members:
            features = member.encoder.encode_texts(batch[member.model.column])
            for method in member.methods:
                head = member.heads[method.name]
                rounded = member.model.factory.round_features(method, features[method.name])
                total = total + self._weights[method.name] * head.linear.compute_scores(rounded)
                if measures_distances:
                    distances[method.name] = head.compute_distances(rounded)
        return total, distances

    def _check_batch(self, batch: ModelInputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and a mask of the out-of-distribution texts."""
        scores, distances = self._score_batch(batch, measures_distances=True)
        term_methods = [name for x in self._members if x.model.factory.list_weightings() for name in x.heads]
        check = self.calibration.check or DistributionCheck(term_methods)
        return scores, check.find_outliers(Signals(distances, batch.count_text_bytes(), scores))

    def _explain_batch(self, batch: ModelInputs, classes: np.ndarray) -> Iterator[list[tuple[str, float]]]:
        sums: list[Counter[str]] = [Counter() for _ in classes]
        for member in self._members:
            linears = {name: head.linear for name, head in member.heads.items()}
            for name, attributions in member.encoder.compute_attributions(batch[member.model.column], linears).items():
                terms = attributions.terms.lowercase_words()
                values = self._weights[name] * expand_binary_scores(attributions.values)
                for total, index, span in zip(sums, classes, terms.iterate_spans(), strict=True):
                    strings = terms.distinct.take(terms.ids[span]).to_pylist()
                    for term, value in zip(strings, values[span, index].tolist(), strict=True):
                        total[term] += value
        return (total.most_common() for total in sums)  # type: ignore[misc]


def _split_batches(inputs: ModelInputs, max_bytes: int) -> Iterator[ModelInputs]:
    start = 0
    for length in map(len, iterate_batches(inputs[TEXT], max_bytes)) if TEXT in inputs else [inputs.row_count]:
        yield ModelInputs({name: column[start : start + length] for name, column in inputs.items()})
        start += length


@contextmanager
def explain_read_errors(files: RunFiles) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, BadZipFile) as error:
        raise InputError(
            f"The run directory {files.root} is incomplete or damaged: {get_first_line(error)}. "
            "The command that made it repairs it."
        ) from error


def read_methods(files: RunFiles, method: str, sources: Sources) -> list[Method]:
    """Return the methods whose features a saved classifier needs: its own, or a stack's members."""
    names = files.read_metadata(method).get("members", [method])
    saved = {name: _read_model(files, name) for name in names}
    distinct = list({model.name: model for model in saved.values()}.values())
    models = {model.name: model for model in relocate_models(distinct, sources)}
    return [next(x for x in models[model.name].list_methods() if x.name == name) for name, model in saved.items()]


def _read_model(files: RunFiles, method: str) -> Model:
    """An export contains the model's files, at the path `weights` of its metadata."""
    metadata = files.read_metadata(method)
    source = {"source": str(files.root / metadata["weights"])} if "weights" in metadata else {}
    return parse_model(metadata["model"] | source)


def check_explainable(name: str, methods: Sequence[Method]) -> None:
    if not any(method.model.factory.explains_method(method) for method in methods):
        raise InputError(f"The method {name} has no word explanations. Choose another with --method.")


def read_linear(files: RunFiles, method: str) -> Linear:
    return files.parse_file(files.get_classifier_path(method), Linear.from_bytes)


def _read_head(files: RunFiles, method: str) -> Head:
    return files.parse_file(files.get_classifier_path(method), Head.from_bytes)


def choose_method(files: RunFiles, method: str | None) -> str:
    if not files.results_file.exists():
        raise InputError(f"{files.root} holds no results.json. Give the --out directory of an `embedpool compare` run.")
    results = read_versioned(files.results_file)
    method = method or (results["recommendation"] or {}).get("method")
    if method not in results["methods"]:
        raise InputError(f"{files.root} has no classifier {method or ''}. It has: {', '.join(results['methods'])}.")
    return str(method)


def load(run: Path, method: str | None = None, **moved_sources: Path | Sequence[Path] | None) -> Classifier:
    """Load the classifier of `method`, by default the recommended one, from the run directory `run`.

    A keyword named after a model type gives the path, or a list of paths, of local models that have moved.
    """
    if unknown := [name for name in moved_sources if name not in MODEL_TYPES or not MODEL_TYPES[name].source_advice]:
        raise TypeError(f"load() got an unexpected keyword argument {unknown[0]!r}")
    sources = {
        type_name: [str(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths or [])]
        for type_name, paths in moved_sources.items()
    }
    files = open_saved_run(run)
    return Classifier(files, choose_method(files, method), sources)
