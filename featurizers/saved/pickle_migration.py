"""Open the unversioned pickles of earlier releases, which name their internal classes.

Their instances are read as plain records and converted to the state of pickle format 1.
"""

import io
import os
from typing import Any

import numpy as np
from joblib.numpy_pickle import NumpyUnpickler

from featurizers.saved.pickling import FORMAT_KEY

_MODEL_TYPE_NAMES = {
    "TfidfKind": "tfidf",
    "NaiveBayesKind": "nb",
    "CharsKind": "chars",
    "VectorsKind": "vectors",
    "FastTextKind": "fasttext",
    "TransformerKind": "transformer",
    "ElmoKind": "elmo",
}


def migrate_pickle(path: str | os.PathLike[str]) -> Any:
    """Return the object in an unversioned pickle: a classifier, a featurizer, or a container such as a `Pipeline`.

    The file is not modified. As with `pickle.load`, it can run any code, so open only files that you trust.
    """
    with open(path, "rb") as file:
        return _MigratingUnpickler(os.fspath(path), file, ensure_native_byte_order=True).load()


class _Record(dict[str, Any]):
    """The attributes of an instance of an internal class."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(state)


class _MigratingUnpickler(NumpyUnpickler):
    """Its base class reads the files of both `pickle.dump` and uncompressed `joblib.dump`."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "featurizers.estimators":
            return _create_migrating_class(super().find_class(module, name), _convert_featurizer)
        if not module.startswith("featurizers."):
            return super().find_class(module, name)
        if name == "Classifier":
            return _create_migrating_class(super().find_class("featurizers", name), _convert_classifier)
        return _convert_member if name == "_Member" else type(name, (_Record,), {})


def _create_migrating_class(public_class: type, convert_state: Any) -> type:
    """Return a subclass whose instances convert their pickled state, and then become instances of `public_class`."""

    def set_state(instance: Any, state: dict[str, Any]) -> None:
        instance.__class__ = public_class
        instance.__setstate__(state if FORMAT_KEY in state else {FORMAT_KEY: 1} | convert_state(state))

    return type(public_class.__name__, (public_class,), {"__setstate__": set_state})


def _convert_featurizer(state: dict[str, Any]) -> dict[str, Any]:
    if "spec_" not in state:
        return state
    model, method, fitted = state.pop("spec_"), state.pop("method_"), state.pop("fitted_")
    return state | {"model": _convert_model(model), "method_pooling": method["pooling"], "fitted": fitted}


def _convert_classifier(state: dict[str, Any]) -> dict[str, Any]:
    return {name.strip("_"): value for name, value in state.items()} | {"truncate": None}


def _convert_member(model: _Record, methods: list[_Record], fitted: _Record, linears: _Record) -> dict[str, Any]:
    return {
        "model": _convert_model(model),
        "poolings": [method["pooling"] for method in methods],
        "fitted": fitted,
        "linears": {name: _convert_linear(linear) for name, linear in linears.items()},
    }


def _convert_model(model: _Record) -> dict[str, Any]:
    return {"model": _MODEL_TYPE_NAMES[type(model).__name__], **model}


def _convert_linear(linear: _Record) -> bytes:
    np.savez(buffer := io.BytesIO(), **{name: array for name, array in linear.items() if array is not None})
    return buffer.getvalue()
