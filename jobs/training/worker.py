"""The task that trains one method's classifier, evaluates it, and saves both."""

import io
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from featurizers.features import Features, stack_rows
from featurizers.models.model import Method, Model, TextSize
from featurizers.models.registry import STACK
from featurizers.prediction.acceptance import AcceptanceCurve
from featurizers.prediction.decision_rule import DecisionRule
from featurizers.prediction.drift import BatchStatistics
from featurizers.prediction.head import Head
from featurizers.prediction.linear import Linear
from featurizers.prediction.out_of_distribution import Gaussian, Signals
from featurizers.saved.layout import FORMAT
from featurizers.text.tokenizing import Recipe
from jobs.engines.data_parallel import Ask
from jobs.engines.ray.worker import get_node_id
from jobs.evaluation.automation import fit_acceptance_rule, measure_automation
from jobs.evaluation.evaluation import ScoredRows, evaluate_rows
from jobs.formats.tables import concatenate_tables
from jobs.solver.basis import Basis, create_dense_basis
from jobs.solver.labelled import LabelledShards
from jobs.solver.sharded import ShardedMatrix
from jobs.solver.terms import Terms
from jobs.splitting.splitter import FoldSet
from jobs.store.directory import RunDirectory
from jobs.tasks.metrics import MetricConfig, score_predictions
from jobs.tasks.task import BLEND_PENALTY, Label, Task
from jobs.training.costs import Cost, compute_method_cost, compute_stack_cost, count_model_bytes
from jobs.training.fits import Problem
from jobs.training.out_of_distribution import fit_distribution_check, fit_gaussian, measure_term_distances
from jobs.training.refit import Refit
from jobs.training.stacking import ModelCost, Predictions, Stacker
from jobs.training.tuning import TuningResult, tune_classifier

_CURVE_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


@dataclass(frozen=True)
class _HeldOutFit:
    tuned: TuningResult
    linear: Linear
    """For the stored features, and not calibrated. It is approximate if they need `reweight`."""
    reweight: Callable[[Any], Any]
    """Converts stored features to those of the training rows' own terms and weights."""
    kept_columns: np.ndarray | None
    """The reweighted columns that `linear` uses, if terms were pruned."""
    gaussian: Gaussian | None
    validation_distances: np.ndarray


@dataclass(frozen=True)
class _TrainingResult:
    head: Head
    refitted: Head | None
    rule: DecisionRule
    validation: Predictions
    curve: dict[int, Predictions]
    """By number of training rows. Empty without a learning curve."""
    test_scores: np.ndarray
    distances: dict[str, dict[str, np.ndarray]]
    """Of the `validation` and the `test` rows, by method."""
    term_methods: list[str]
    cost: Cost
    origin: dict[str, Any]
    """The key `model` or `members` of the metadata file."""
    training: dict[str, Any]


@dataclass(frozen=True)
class TrainingTask:
    method: Method | None
    """None for the stack."""
    key: str
    directory: RunDirectory
    train: LabelledShards
    fold_set: FoldSet
    distinct_mask: np.ndarray
    """Selects one row of each set of duplicates, among those that the n-gram vocabularies count."""
    test: LabelledShards
    headline_mask: np.ndarray
    """Selects the test rows without a duplicate in training."""
    byte_counts: dict[str, np.ndarray]
    """Of the texts of the `validation` and the `test` rows."""
    classes: list[Label]
    test_only_labels: list[Label]
    label_separator: str | None
    task: Task
    refit: Refit | None
    metrics: MetricConfig
    fit_seconds: float
    """Spent on the vocabularies and vectors that the method's features depend on."""
    size: TextSize
    """Of all the run's texts."""
    threads: int = 1
    members: Sequence[str] = ()
    """The methods that the stack may use."""
    learning_curve: bool = False

    @property
    def name(self) -> str:
        return self.method.name if self.method else STACK

    def __call__(self, ask: Ask | None = None) -> None:
        """With workers to `ask`, the training matrix stays in shards."""
        self.directory.get_metadata_path(self.name).remove_file()
        result = self._train_method(self.method, ask) if self.method else self._train_stack()
        self.directory.get_classifier_path(self.name).write_bytes(
            serialized := (result.refitted or result.head).to_bytes()
        )
        if result.refitted:
            self.directory.get_held_out_path(self.name).write_bytes(result.head.to_bytes())
        rule, targets = result.rule, self._validation_stacker.targets
        predicted = rule.predict_labels(result.test_scores.astype(np.float64))
        test = ScoredRows(self.test.targets, result.test_scores, predicted, self.test.group_ids, rule)
        self._write_scores(result, test)
        group_ids = self.train.group_ids[self.fold_set.validation_indices]
        validation = ScoredRows(targets, *result.validation, group_ids, rule)
        training = result.training | self._describe_rule(rule)
        for row_count, (_, labels) in result.curve.items():
            score = score_predictions(self.metrics, targets, labels)
            training.setdefault("learning_curve", []).append((row_count, score))
        metadata = {
            "format": FORMAT,
            "key": self.key,
            "classes": self._saved_classes,
            "label_separator": self.label_separator,
            **result.origin,
            "training": training,
            "cost": asdict(replace(result.cost, bytes=result.cost.bytes + len(serialized))),
            **self._measure_quality(validation, test),
            **self._calibrate_acceptance(result, validation, test),
        }
        self.directory.get_metadata_path(self.name).write_json(metadata)

    @property
    def _saved_classes(self) -> list[Label]:
        return self.classes + self.test_only_labels if self.refit else self.classes

    @cached_property
    def _validation_stacker(self) -> Stacker:
        targets = self.train.targets[self.fold_set.validation_indices]
        prior = self.task.compute_prior(self.train.targets)
        return Stacker(self.task, self.metrics, targets, self.fold_set.calibration_folds, prior, self.threads)

    def _train_method(self, method: Method, ask: Ask | None) -> _TrainingResult:
        start, model, directory = time.perf_counter(), method.model, self.directory.get_features_directory(self.name)
        terms = read_terms(model, self.directory, self.distinct_mask)
        fit = self._fit_held_out(model.recipe, terms, ask)
        blend, rule, curve = self._calibrate_scores(model.recipe, fit.tuned)
        head, refitted = Head(_apply_blend(blend, fit.linear), fit.gaussian), None
        if self.refit:
            features = self._read_features(self.refit.rows, ask)
            linear = self.refit.fit_linear(features, terms, model.recipe, fit.tuned, self.threads)
            refitted = Head(_apply_blend(self.refit.extend_blend(blend), linear), fit.gaussian)
        end, test_head = time.perf_counter(), replace(head, linear=replace(head.linear, columns=fit.kept_columns))
        blocks = map(fit.reweight, self.test.read_shards(directory))
        outputs = [(test_head.linear.compute_scores(x), test_head.compute_distances(x)) for x in blocks]
        scores, test_distances = map(np.concatenate, zip(*outputs, strict=True))
        distances = {"validation": {self.name: fit.validation_distances}, "test": {self.name: test_distances}}
        seconds = self.fit_seconds, end - start, time.perf_counter() - end
        cost = compute_method_cost(directory, self.train.names, self.test.names, len(scores), *seconds)
        work = None if model.vector_column else model.cost.estimate_seconds(self.size)
        cost = replace(cost, work=work, model_bytes=count_model_bytes(method, self.directory))
        training: dict[str, Any] = {"C": fit.tuned.C, "converged": fit.tuned.converged}
        if model.recipe == "tuned":
            training["score_scale"] = float(blend.coef[0, 0])
        if fit.kept_columns is not None:
            training["terms_kept"] = len(fit.kept_columns)
        if ask:
            training["sharded_over"] = ask(lambda _: get_node_id())
        origin, term_methods = {"model": model.to_json()}, [self.name] if terms else []
        validation, curve = curve[max(curve)], curve if self._list_shares(model.recipe, ask) else {}
        return _TrainingResult(
            head, refitted, rule, validation, curve, scores, distances, term_methods, cost, origin, training
        )

    def _read_features(self, rows: LabelledShards, ask: Ask | None) -> Features | ShardedMatrix:
        directory = self.directory.get_features_directory(self.name)
        return ShardedMatrix.from_shards(ask, directory, rows) if ask else stack_rows([*rows.read_shards(directory)])

    def _list_shares(self, recipe: Recipe, ask: Ask | None) -> Sequence[float]:
        """Return the learning curve's shares of the rows. Half of them is added wherever fits are fast."""
        return _CURVE_SHARES if self.learning_curve else [1 / 2] if recipe == "tuned" and not ask else []

    def _fit_held_out(self, recipe: Recipe, terms: Terms | None, ask: Ask | None) -> _HeldOutFit:
        features, row_count = self._read_features(self.train, ask), len(self.train.rows)
        directory = self.directory.get_features_directory(self.name)
        read_blocks = partial(self.train.read_shards, directory) if ask else partial(iter, [features])
        if terms:
            gaussian, distances = None, measure_term_distances(read_blocks, self.fold_set, terms)
        else:
            gaussian, distances = fit_gaussian(read_blocks, self.fold_set)
        reweight, columns = (lambda block: block), None
        if terms and len(self.distinct_mask) > row_count:  # the vocabularies count the test texts too
            reweight, columns = terms.fit_reweighting(features, self.distinct_mask[:row_count])
        basis = Basis(features, Linear) if terms else create_dense_basis(features, recipe)
        del features, read_blocks
        problem = Problem(basis.matrix, terms, self.task, self.train.targets, recipe)
        tuned = tune_classifier(problem, self.fold_set.folds, self._list_shares(recipe, ask), self.threads)
        linear = tuned.linear if terms else basis.restore(tuned.linear.coef, tuned.linear.intercept)
        if (kept := linear.columns) is not None and columns is not None:
            kept = columns.searchsorted(kept) if len(kept) < len(columns) else None
        return _HeldOutFit(tuned, linear, reweight, kept, gaussian, distances)

    def _calibrate_scores(
        self, recipe: Recipe, tuned: TuningResult
    ) -> tuple[Linear, DecisionRule, dict[int, Predictions]]:
        """Return the calibration, the decision rule, and the validation predictions by number of training rows."""
        if recipe == "plain":
            rule, identity = self.task.default_rule, Linear(np.ones((1, 1), np.float32), 0 * tuned.linear.intercept)
            return identity, rule, {count: Predictions(x, rule.predict_labels(x)) for count, x in tuned.scores.items()}
        curve = {count: self._validation_stacker.predict_out_of_fold(x[None]) for count, x in tuned.scores.items()}
        stack = self._validation_stacker.fit_stack(tuned.scores[max(curve)][None])
        return stack.to_linear(), stack.rule, curve

    def _train_stack(self) -> _TrainingResult:
        def read_scores(members: Sequence[str], key: str) -> np.ndarray:
            return np.stack([self.directory.read_scores(name, key) for name in members])

        start, metadata = (
            time.perf_counter(),
            {name: self.directory.get_metadata_path(name).read_json() for name in self.members},
        )
        # A model of unknown work counts as the most expensive of the others.
        max_work = max(each["cost"]["work"] or 0 for each in metadata.values()) or 1
        costs = [ModelCost(each["model"]["name"], each["cost"]["work"] or max_work) for each in metadata.values()]
        stack = self._validation_stacker.fit_stack(member_scores := read_scores(self.members, "validation"), costs)
        validation = self._validation_stacker.predict_out_of_fold(member_scores, costs)
        members = [self.members[index] for index in stack.members]
        curves = [dict(metadata[name]["training"].get("learning_curve", [])) for name in members]
        row_counts = sorted(set(curves[0]).intersection(*curves))
        curve = {
            x: self._validation_stacker.predict_out_of_fold(read_scores(members, f"fit_on_{x}"))
            for x in row_counts[:-1]
        }
        curve |= dict.fromkeys(row_counts[-1:], validation)
        cost = compute_stack_cost([metadata[name] for name in members], time.perf_counter() - start)
        blend, scores = stack.blend, stack.blend.compute_scores(read_scores(members, "test"))
        weights = dict(zip(members, blend.weights.tolist(), strict=True))
        training = {"C": 1 / BLEND_PENALTY, "converged": blend.converged, "weights": weights}
        linear = stack.to_linear()
        distances = {
            x: dict(zip(members, read_scores(members, f"{x}_distance"), strict=True)) for x in self.byte_counts
        }
        term_methods = [name for name in members if metadata[name]["distribution_check"]["term_methods"]]
        return _TrainingResult(
            Head(linear),
            Head(self.refit.extend_blend(linear)) if self.refit else None,
            stack.rule,
            validation,
            curve,
            scores,
            distances,
            term_methods,
            cost,
            {"members": members},
            training,
        )

    def _describe_rule(self, rule: DecisionRule) -> dict[str, Any]:
        offsets = np.zeros(len(self.classes)) if rule.offsets is None else rule.offsets
        counts = self.train.targets.sum(axis=0)
        return {"offsets": offsets.tolist(), "balanced": bool(offsets[counts.argmin()] > offsets[counts.argmax()])}

    def _measure_quality(self, validation: ScoredRows, all_test_rows: ScoredRows) -> dict[str, Any]:
        """Return entries of the metadata file. Only `all_test_rows` includes the rows outside `headline_mask`."""
        has_duplicates = not self.headline_mask.all()
        test = all_test_rows.select_rows(self.headline_mask) if has_duplicates else all_test_rows
        values, intervals = evaluate_rows(test, self.metrics)
        all_values, all_intervals = (
            evaluate_rows(all_test_rows, self.metrics) if has_duplicates else (values, intervals)
        )
        validation_values, validation_intervals = evaluate_rows(validation, self.metrics)
        return {
            "test": values,
            "intervals": intervals,
            "all_test_rows": {**all_values, "intervals": all_intervals},
            "validation": validation_values,
            "validation_interval": validation_intervals[self.metrics.ranking_key],
        }

    def _calibrate_acceptance(
        self, result: _TrainingResult, validation: ScoredRows, test: ScoredRows
    ) -> dict[str, Any]:
        """Return entries of the metadata file. The thresholds come from the rows that pass the check, as in use."""
        validation_signals, test_signals = (
            Signals(result.distances[name], self.byte_counts[name], rows.scores)
            for name, rows in (("validation", validation), ("test", test))
        )
        check = fit_distribution_check(validation_signals, result.term_methods)
        is_outlier, is_test_outlier = check.find_outliers(validation_signals), check.find_outliers(test_signals)
        test, is_test_outlier = test.select_rows(self.headline_mask), is_test_outlier[self.headline_mask]
        rule = fit_acceptance_rule(validation.select_rows(~is_outlier), test.select_rows(~is_test_outlier))
        classes, class_count = validation.rule.find_top_labels(validation.scores), len(self._saved_classes)
        confidence = np.exp(validation.log_probabilities[np.arange(len(classes)), classes].astype(np.float64))
        class_curves = [*rule.class_curves, *[AcceptanceCurve([], [], [], [])] * (class_count - len(self.classes))]
        basis = "n-grams" if len(result.term_methods) == len(test_signals.distances) else "embeddings"
        return {
            "acceptance": asdict(rule.curve),
            "class_acceptance": list(map(asdict, class_curves)),
            "distribution_check": asdict(check),
            "drift_reference": asdict(BatchStatistics.from_predictions(classes, confidence, is_outlier, class_count)),
            "automation": asdict(measure_automation(rule, test, is_test_outlier)),
            "out_of_distribution": {"basis": basis, "test_share": float(is_test_outlier.mean())},
        }

    def _write_scores(self, result: _TrainingResult, test: ScoredRows) -> None:
        probabilities = np.exp(test.rule.compute_log_probabilities(test.scores.astype(float)))
        arrays: dict[str, Any] = {f"fit_on_{count}": result.curve[count].scores for count in list(result.curve)[:-1]}
        if self.method:
            arrays |= {f"{name}_distance": distances[self.name] for name, distances in result.distances.items()}
        np.savez(
            buffer := io.BytesIO(),
            validation=result.validation.scores,
            test=test.scores,
            validation_predicted=self.task.decode_labels(result.validation.predicted),
            test_predicted=self.task.decode_labels(test.predicted),
            test_probability=probabilities[test.predicted.nonzero()],
            **arrays,  # for the stack
        )
        self.directory.get_scores_path(self.name).write_bytes(buffer.getbuffer())
        labels = self.classes + self.test_only_labels
        names = pa.array(labels if len(set(map(type, labels))) == 1 else list(map(str, labels)))
        keys = concatenate_tables(
            [(self.directory.corpus_directory / name).read_table(["row", "id"]) for name in self.test.names]
        )
        columns = {name: keys[name] for name in keys.column_names}
        columns["label"] = test.rule.get_label_names(test.targets, names)
        columns["predicted"] = test.rule.get_label_names(test.predicted, names)
        columns |= {f"probability_{label}": probabilities[:, index] for index, label in enumerate(self.classes)}
        self.directory.get_predictions_path(self.name).write_table(pa.table(columns))


def _apply_blend(blend: Linear, linear: Linear) -> Linear:
    """Return the calibrated classifier of the only member of `blend`."""
    scale = blend.coef[0, 0]
    return replace(
        linear, coef=scale * linear.coef, intercept=scale * linear.intercept + blend.intercept, offsets=blend.offsets
    )


def read_terms(model: Model, directory: RunDirectory, distinct_mask: np.ndarray) -> Terms | None:
    """Return the description of an n-gram model's columns, or None for any other model."""
    if not (weightings := model.factory.list_weightings()):
        return None
    tables = (directory.get_vocabulary_path(each.vocabulary).read_table(["texts"]) for each in weightings)
    return Terms(weightings, [table["texts"].to_numpy() for table in tables], distinct_mask, model.factory.term_scale)
