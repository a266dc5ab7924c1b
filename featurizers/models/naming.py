"""From the `[NAME=]SOURCE` values of the model options to named models."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from featurizers.errors import InputError
from featurizers.models.model import Model
from featurizers.models.registry import MODEL_TYPES, STACK

Sources = Mapping[str, Sequence[str]]
"""The values of each model option, by type name."""

_NAME = re.compile(r"\w([\w .+-]{0,62}[\w+])?")
_RESERVED = (STACK, "mistakes")


def split_name(value: str) -> tuple[str | None, str]:
    """Return the name, if any, and the source. An = inside a URL or an existing path belongs to the source."""
    name, has_name, source = value.partition("=")
    return (name, source) if has_name and "://" not in name and not os.path.exists(value) else (None, value)


def create_named_models(sources: Sources) -> list[Model]:
    """Return the models of `sources`. The default name is the type's for a single source, else the basename."""
    models = []
    for type_name, values in sources.items():
        for name, source in map(split_name, values):
            model = MODEL_TYPES[type_name](type_name, source)
            model = replace(model, source=model.files.locate_source().name)
            if name is None and model.vector_column:
                name = model.vector_column
            elif name is None and len(values) > 1:
                name = re.sub(r"[^\w.+-]+", "-", source.rstrip("/").rpartition("/")[2])[:64].strip(".-")
            models.append(model if name is None else replace(model, name=_validate_name(name, type_name)))
    return models


def check_distinct(models: Sequence[Model]) -> None:
    """Raise `InputError` if two names differ only in case, since names become paths."""
    names = [name for model in models for name in {model.name, *(method.name for method in model.list_methods())}]
    for name, count in Counter(map(str.casefold, names)).items():
        if count > 1:
            raise InputError(f"Two models or methods would be called {name!r}. Name each model with NAME=SOURCE.")


def _validate_name(name: str, type_name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a model: use up to 64 letters, digits, spaces and _.+- in --{type_name} NAME=SOURCE."
        )
    if name != type_name and name.casefold() in (*MODEL_TYPES, *_RESERVED):
        raise InputError(f"The name {name!r} is taken. Choose another, as in --{type_name} NAME=SOURCE.")
    return name


def relocate_models(models: Sequence[Model], sources: Sources) -> list[Model]:
    """Return the pinned `models`, each with the source that `sources` gives for it, if any.

    A source goes to the model that it names, or to the only one of its model type, or else to the one with its content.
    """
    type_counts = Counter(model.type_name for model in models)
    return [_relocate_model(model, sources, is_only_model=type_counts[model.type_name] == 1) for model in models]


def _relocate_model(model: Model, sources: Sources, is_only_model: bool) -> Model:
    given = list(map(split_name, sources.get(model.type_name, ())))
    for name, source in given:
        moved = replace(model, source=source, revision=model.revision if source == model.source else "")
        is_selected = name == model.name or (name is None and is_only_model and len(given) == 1)
        if is_selected and moved.learns_weights != model.learns_weights:
            raise InputError(f"This run used the {model.type_name} model {model.source!r}, not {source!r}.")
        is_candidate = name is None and not model.learns_weights
        if is_selected or (is_candidate and moved.files.pin_model().digest == model.digest):
            return replace(moved, source=moved.files.locate_source().name)
    if os.path.isabs(model.source) and not os.path.exists(model.source):
        raise InputError(
            f"This run needs the {model.type_name} model {model.source}, which is missing. "
            f"Say where it is now with --{model.type_name} (in Python, {model.type_name}=)."
        )
    return model
