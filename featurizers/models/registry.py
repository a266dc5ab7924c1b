"""The table of model types. A new type is a subclass of `Model` and an entry here."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from featurizers.errors import InputError
from featurizers.models.elmo.model_type import ElmoModel
from featurizers.models.fasttext.model_type import FastTextModel
from featurizers.models.model import Method, Model
from featurizers.models.ngrams.model_type import CharsModel, NaiveBayesModel, TfidfModel
from featurizers.models.transformer.model_type import TransformerModel
from featurizers.models.vectors import VectorsModel

_MODEL_CLASSES = (TfidfModel, NaiveBayesModel, CharsModel, VectorsModel, FastTextModel, TransformerModel, ElmoModel)
MODEL_TYPES: dict[str, type[Model]] = {model_type.type_name: model_type for model_type in _MODEL_CLASSES}
"""Cheapest first."""

STACK = "stack"
"""The one method that has no model: it combines the other methods' scores."""


def parse_model(saved: Mapping[str, Any]) -> Model:
    """Return the model from `Model.to_json`. Format 1 implies the type's name as `name`, and version 1."""
    if not (model_type := MODEL_TYPES.get(saved["model"])):
        raise InputError(f"This embedpool does not know models of the type {saved['model']!r}. Upgrade embedpool.")
    fields = {name: value for name, value in saved.items() if name in model_type.stored_keys}
    model = model_type(**{"name": model_type.type_name, "version": 1, **fields})
    if model.version > model_type.VERSION:
        raise InputError(f"A newer embedpool made the features of {model.name}. Upgrade embedpool.")
    return model


def group_by_model(methods: Iterable[Method]) -> dict[Model, list[Method]]:
    groups: dict[Model, list[Method]] = {}
    for method in methods:
        groups.setdefault(method.model, []).append(method)
    return groups


def prepare_neural_probe(precision: str) -> Callable[[], object]:
    """Return a matrix product whose time stands for that of every neural model on this CPU."""
    from featurizers.models.transformer.runtimes import bert

    return bert.prepare_product(precision)
