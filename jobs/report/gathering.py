"""Gather the finished methods' metadata and scores into `Results`."""

import platform
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from scipy import sparse

from featurizers.models.model import Model
from featurizers.models.registry import MODEL_TYPES, parse_model
from featurizers.prediction.decision_rule import Targets, create_targets
from featurizers.storage.location import remove_password
from jobs.corpus.corpus import Corpus
from jobs.evaluation.automation import Automation, PrecisionGuarantee
from jobs.evaluation.recommendation import Candidate, recommend_method
from jobs.evaluation.resampling import apply_holm_correction, compute_paired_p_value
from jobs.report.formatting import join_names
from jobs.report.results import Confusion, DataSummary, Difference, MethodResult, PerClass, Results, Settings
from jobs.store.directory import RunDirectory
from jobs.tasks.metrics import MetricConfig, compute_all_metrics, count_outcomes, match_columns

Metadata = dict[str, Any]

_PACKAGES = ("embedpool", "ray", "numpy", "scipy", "pyarrow")
_COPIED_KEYS = (
    "test",
    "all_test_rows",
    "validation",
    "intervals",
    "validation_interval",
    "training",
    "out_of_distribution",
)


def gather_results(
    directory: RunDirectory, corpus: Corpus, finished: Sequence[str], metrics: MetricConfig, settings: Settings
) -> Results:
    """`finished` lists the methods. A stack comes after its members."""

    def read_predicted(method: str, split: str) -> Targets:
        return corpus.task.encode_labels(directory.read_scores(method, f"{split}_predicted"))

    train, test, mask = corpus.splits["train"], corpus.splits["test"], corpus.headline_mask
    all_metadata = {name: directory.get_metadata_path(name).read_json() for name in finished}
    train_targets, targets, group_ids = corpus.get_targets(train), corpus.get_targets(test)[mask], test.group_ids[mask]
    predicted = {name: read_predicted(name, "test")[mask] for name in finished}
    methods: dict[str, MethodResult] = {}
    for name, metadata in all_metadata.items():
        members = metadata.get("members", [])
        size = sum(directory.get_classifier_path(each).get_info().size for each in [name, *members])
        guarantees = [PrecisionGuarantee(**each) for each in metadata["automation"]["promises"]]
        methods[name] = MethodResult(
            **(_describe_stack(name, members, methods) if members else _describe_method(name, metadata)),
            **{key: metadata[key] for key in _COPIED_KEYS},
            **compute_class_results(targets, predicted[name], metrics),
            automation=Automation(guarantees, metadata["automation"]["curve"]),
            cost={key: value for key, value in metadata["cost"].items() if key != "counts"}
            | {"predict_bytes": metadata["cost"]["model_bytes"] + size},
        )

    recommendation, key, rows = None, metrics.ranking_key, corpus.fold_set.validation_indices
    if methods:
        candidates = {
            name: Candidate(method.name, read_predicted(name, "validation"), method.work, method.validation["roc_auc"])
            for name, method in methods.items()
            if len(method.members) != 1  # such a stack is equivalent to its member
        }
        validation = train_targets[rows], train.group_ids[rows]
        leader = (recommendation := recommend_method(*validation, candidates, metrics, settings.tolerance)).leader
        others = (name for name in methods if name != leader)
        p_values = {
            x: compute_paired_p_value(targets, group_ids, predicted[leader], predicted[x], metrics) for x in others
        }
        for name, corrected in apply_holm_correction(p_values).items():
            difference = methods[name].test[key] - methods[leader].test[key]
            methods[name] = replace(methods[name], versus_leader=Difference(difference, p_values[name], corrected))

    class_sizes = train_targets.sum(axis=0)
    majority = create_targets(np.full(len(group_ids), class_sizes.argmax()), len(class_sizes))
    return Results(
        recommendation=recommendation,
        metric=key,
        methods=_rank_methods(methods, key),
        floor={"class": corpus.classes[class_sizes.argmax()], "training_share": float(class_sizes.max() / len(train))}
        | compute_all_metrics(metrics, targets, majority),
        notices=list(dict.fromkeys(x for name in methods for x in _list_notices(methods[name], all_metadata[name]))),
        data=_summarize_data(corpus, metrics),
        settings=settings,
        command=remove_password(shlex.join(["embedpool", *sys.argv[1:]])),
        versions=_get_versions(),
    )


def _rank_methods(methods: Mapping[str, MethodResult], metric: str) -> dict[str, MethodResult]:
    """A stack of one member comes right after that member."""
    ranked_as = {name: methods[x.members[0]] if len(x.members) == 1 else x for name, x in methods.items()}
    order = sorted(methods, key=lambda name: (-ranked_as[name].validation[metric], ranked_as[name].work))
    return {name: methods[name] for name in order}


def _describe_method(name: str, metadata: Metadata) -> dict[str, Any]:
    model = parse_model(metadata["model"])
    origin = model.description.origin
    title = origin if origin in ("untrained", "trained on this data") else model.description.title
    note = f" ({title})" if title and title != model.name else ""
    return {
        "name": name + note,
        "model": model.name,
        "model_name": model.name + note,
        "pooling": name[len(model.name) + 1 :],
        "summary": model.summary,
        "members": [],
        "weights": _describe_weights(model),
    }


def _describe_stack(name: str, members: list[str], methods: Mapping[str, MethodResult]) -> dict[str, Any]:
    results = [methods[member] for member in members]
    origin = "partly untrained" if any(member.is_untrained for member in results) else "its members'"
    display_name = f"{name} ({origin})" if "untrained" in origin else name
    names = join_names([member.name for member in results])
    summary = f"a weighted vote of {names}" if len(results) > 1 else f"only {names}, as no other method earned its cost"
    title = " + ".join(dict.fromkeys(member.weights.get("title") or member.model for member in results))
    return {
        "name": display_name,
        "model": name,
        "model_name": display_name,
        "pooling": "",
        "summary": summary,
        "members": members,
        "weights": {"source": None, "pretrained": False, "origin": origin, "title": title, "members": members},
    }


def _describe_weights(model: Model) -> dict[str, Any]:
    """`pretrained` is null for a user's own file, whose training history is unknown."""
    if not model.source:
        return {"source": None, "pretrained": False, "origin": "none"}
    description = model.description
    pretrained = None if description.origin == "own file" else description.origin == "published"
    entries = {"source": model.source, "pretrained": pretrained, "origin": description.origin, "digest": model.digest}
    return entries | {"title": description.title} | description.get_metadata()


def compute_class_results(targets: Targets, predicted: Targets, metrics: MetricConfig) -> dict[str, Any]:
    counts = count_outcomes(metrics, targets, predicted)
    predicted = match_columns(predicted, targets)
    missed, wrong = targets > predicted, predicted > targets
    confusion = missed.T.tocsr().astype(np.int64) @ wrong + sparse.diags_array(counts.correct, dtype=np.int64)
    confusion = confusion.sorted_indices().tocoo()
    columns = counts.precision, counts.recall, counts.f1, counts.actual, missed.sum(axis=0), wrong.sum(axis=0)
    return {
        "per_class": PerClass(*(x.tolist() for x in columns)),
        "confusion": Confusion(confusion.row.tolist(), confusion.col.tolist(), confusion.data.tolist()),
    }


def _list_notices(method: MethodResult, metadata: Metadata) -> Iterator[str]:
    if method.is_untrained:
        yield "Methods marked untrained use random weights. They are a control, and say nothing of the real model."
    if not method.training["converged"]:
        yield f"The fit of {method.name} did not converge, so its scores may be too low."
    if term_count := method.training.get("terms_kept"):
        yield f"{method.name} kept {term_count:,} of its {method.cost['dimensions']:,} terms, to save memory."
    if "model" in metadata:
        yield from parse_model(metadata["model"]).description.list_count_notices(metadata["cost"]["counts"])


def _summarize_data(corpus: Corpus, metrics: MetricConfig) -> DataSummary:
    return DataSummary(
        source=remove_password(corpus.source),
        columns=asdict(corpus.columns),
        rows={name: len(split) for name, split in corpus.splits.items()}
        | {"validation": len(corpus.fold_set.validation_indices)},
        words=sum(shard.words for shard in corpus.shards),
        classes=corpus.classes,
        test_only_labels=corpus.unseen,
        positive_class=None if metrics.positive_class is None else corpus.classes[metrics.positive_class],
        test_texts_in_training=corpus.overlap,
        notices=corpus.notices,
        fingerprint=corpus.texts_key,
        split_strategy=corpus.split_strategy,
        label_separator=corpus.label_separator,
    )


def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in (*_PACKAGES, *(name for model_type in MODEL_TYPES.values() for name in model_type.libraries)):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
