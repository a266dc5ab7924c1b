"""A fitted logistic regression, as plain arrays."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from featurizers.features import Features

_STORED_KEYS = ("coef", "intercept", "centre", "columns", "offsets")
"""The arrays of a classifier's .npz file, in the order of the fields of `Linear`."""


@dataclass(frozen=True)
class Linear:
    """`scores = features[:, columns] @ coef + intercept`: one score for two classes, else one per class."""

    coef: np.ndarray
    """[columns, scores]"""
    intercept: np.ndarray
    centre: np.ndarray | None = None
    """The mean training vector of a dense method, which is the baseline of word attributions."""
    columns: np.ndarray | None = None
    """The indices of the features in use, if terms were pruned."""
    offsets: np.ndarray | None = None
    """[classes]: the parameters of the `DecisionRule`."""

    def compute_scores(self, features: Features) -> np.ndarray:
        selected = features if self.columns is None else sparse.csr_array(features)[:, self.columns]
        return selected @ self.coef + self.intercept

    @property
    def baseline_scores(self) -> np.ndarray:
        """The scores of the attribution baseline."""
        return self.intercept if self.centre is None else self.intercept + self.centre @ self.coef

    def to_bytes(self, **other_arrays: Any) -> bytes:
        values = self.coef, self.intercept, self.centre, self.columns, self.offsets
        arrays = {key: value for key, value in zip(_STORED_KEYS, values, strict=True) if value is not None}
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays, **other_arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Linear:
        arrays = np.load(io.BytesIO(data), allow_pickle=False)
        return cls(arrays["coef"], arrays["intercept"], *map(arrays.get, _STORED_KEYS[2:]))


def expand_binary_scores(scores: np.ndarray) -> np.ndarray:
    """Return [rows, classes]. The single score of a two-class model is negated for the first class."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
