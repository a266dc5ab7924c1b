"""Compute word attributions for a sample of training texts, and for the most confident test errors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from featurizers.models.model import Method, TextSize
from featurizers.models.registry import group_by_model
from featurizers.saved.classifier import Classifier, read_linear, read_methods
from jobs.corpus.corpus import Corpus, Shard
from jobs.corpus.staging import read_row_texts
from jobs.engines.engine import Engine
from jobs.engines.placement import claim_resources
from jobs.engines.resources import ResourceRequest
from jobs.explanation.examples import Example, add_texts, find_mistakes
from jobs.explanation.importance import compute_word_scores, select_reported_classes
from jobs.spec import Placement
from jobs.splitting.rows import sample_rows
from jobs.store.artifacts import MISTAKES
from jobs.store.directory import HeldOutFiles, RunDirectory
from jobs.store.store import Store

_SAMPLE_WORDS = (50_000, 250_000)
"""A twentieth of the training words, within these bounds."""
_SLOW_MODEL_SHARE = 0.08
_MIN_SECONDS = 0.7
"""A slow model encodes only `_SLOW_MODEL_SHARE` of the training texts again, or this many seconds' worth if more."""
_MAX_TERMS = 40
"""For each error, this many of the largest and of the smallest attributions are stored."""


@dataclass(frozen=True)
class Explainer:
    """Requires staged texts."""

    corpus: Corpus
    store: Store
    engine: Engine
    placement: Placement
    seed: int

    def compute_word_importance(self, methods: Sequence[Method]) -> None:
        """For methods of one model. The samples of different models are nested, so that results are comparable."""
        train = self.corpus.splits["train"]
        artifacts = list(map(self.store.settings.get_importance_artifact, methods))
        word_count = int(train.records["words"].sum())
        work = methods[0].model.cost.estimate_seconds(TextSize(len(train), word_count))
        max_share = max(_SLOW_MODEL_SHARE, _MIN_SECONDS / max(work, 1e-9))
        share = min(np.clip(word_count / 20, *_SAMPLE_WORDS) / word_count, max_share)
        rows = train.rows[sample_rows(self.corpus.get_row_metadata(train), int(share * len(train)), self.seed)]
        classes = select_reported_classes(self.corpus)
        pool = self.engine.place_models([methods[0].model], self.placement)
        self.store.begin_artifacts(*artifacts)
        task = partial(_write_word_scores, methods, self.store.directory, train.shards, rows, classes, pool.needs)
        self.engine.submit_to_pool(task, pool)()
        for artifact in artifacts:
            self.store.finish_artifact(artifact)

    def explain_mistakes(self, method: str, is_update: bool) -> list[Example]:
        """Return the most confident errors of `method`, with their texts and attributions.

        An update encodes no text a second time, so a pretrained model then gives no attributions.
        """
        directory = HeldOutFiles(self.store.directory.root)
        key = directory.get_metadata_path(method).read_json()["key"]
        file = directory.get_explanation_path(MISTAKES.name)
        with suppress(OSError, ValueError, TypeError):  # missing, damaged or of an earlier release
            if (saved := file.read_json())["key"] == key:
                return [Example(**fields) for fields in saved["mistakes"]]
        mistakes = add_texts(find_mistakes(directory, self.corpus, method), directory, self.corpus)
        models = group_by_model(members := read_methods(directory, method, {}))
        is_explainable = any(x.model.factory.explains_method(x) for x in members)
        if mistakes and is_explainable and not any(x.vector_column or (is_update and x.is_pretrained) for x in models):
            pool = self.engine.place_models(list(models), self.placement)
            mistakes = self.engine.submit_to_pool(
                partial(_add_attributions, mistakes, directory, method, pool.needs), pool
            )()
        self.store.begin_artifacts(MISTAKES)
        file.write_json({"key": key, "mistakes": list(map(asdict, mistakes))})
        self.store.finish_artifact(MISTAKES)
        return mistakes


def _write_word_scores(
    methods: Sequence[Method],
    directory: RunDirectory,
    shards: list[Shard],
    rows: np.ndarray,
    classes: list[int],
    resources: ResourceRequest,
) -> None:
    with claim_resources([model := methods[0].model], resources):
        encoder = model.factory.open_encoder(methods, directory.read_fitted(model, methods))
    texts = read_row_texts(rows, shards, directory.corpus_directory)
    linears = {method.name: read_linear(HeldOutFiles(directory.root), method.name) for method in methods}
    for name, scores in compute_word_scores(encoder, texts, linears, classes).items():
        scores.write_json(directory.get_explanation_path(name))


def _add_attributions(
    mistakes: list[Example], directory: RunDirectory, method: str, resources: ResourceRequest
) -> list[Example]:
    with claim_resources(list(group_by_model(read_methods(directory, method, {}))), resources):
        classifier = Classifier(directory, method, {})
    classes = {str(label): label for label in classifier.run_classes.tolist()}
    explanations = classifier.explain([x.text for x in mistakes], [classes[x.predicted] for x in mistakes])
    extremes = (terms[:_MAX_TERMS] + terms[_MAX_TERMS:][-_MAX_TERMS:] for terms in explanations)
    return [replace(mistake, terms=terms) for mistake, terms in zip(mistakes, extremes, strict=True)]
