"""The state in pickles of classifiers and featurizers. It is versioned, and holds no instance of an internal class."""

from collections.abc import Mapping
from typing import Any

from featurizers.errors import InputError
from featurizers.models.encoder import FittedState
from featurizers.text.vocabulary import Vocabulary

FORMAT_KEY, PICKLE_FORMAT = "pickle_format", 2


def check_pickle_format(state: Mapping[str, Any]) -> None:
    if (version := state.get(FORMAT_KEY, 0)) > PICKLE_FORMAT:
        raise InputError(
            f"The pickle has format {version}, and this embedpool reads up to {PICKLE_FORMAT}. Upgrade embedpool."
        )


def serialize_fitted(fitted: FittedState) -> dict[str, Any]:
    vocabularies = {name: {"table": each.table, "texts": each.texts} for name, each in fitted.vocabularies.items()}
    return {"vocabularies": vocabularies, "components": dict(fitted.components), "learned": fitted.learned}


def parse_fitted(state: Mapping[str, Any]) -> FittedState:
    vocabularies = {name: Vocabulary(each["table"], each["texts"]) for name, each in state["vocabularies"].items()}
    return FittedState(vocabularies, state["components"], state["learned"])
