"""Texts in, vectors out: scikit-learn transformers, and the classifiers and features of a finished run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featurizers.errors import InputError
    from featurizers.estimators import Elmo, FastText, Tfidf, Transformer
    from featurizers.saved.classifier import Classifier, load
    from featurizers.saved.pickle_migration import migrate_pickle
    from featurizers.saved.shards import read_features

__all__ = [
    "Classifier",
    "Elmo",
    "FastText",
    "InputError",
    "Tfidf",
    "Transformer",
    "load",
    "migrate_pickle",
    "read_features",
]

_MODULE_NAMES = {
    "Classifier": "saved.classifier",
    "migrate_pickle": "saved.pickle_migration",
    "load": "saved.classifier",
    "read_features": "saved.shards",
    "InputError": "errors",
}


def __getattr__(name: str) -> Any:
    """Import on first use: scikit-learn alone takes longer to import than `load` takes to predict."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"featurizers.{_MODULE_NAMES.get(name, 'estimators')}"), name)
