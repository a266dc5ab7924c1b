"""Measure how unlike the training texts a text is, from the features that its classifier computes anyway."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from featurizers.features import Features, Sequences

_MAX_DIMENSIONS = 768


@dataclass(frozen=True)
class Gaussian:
    """The distribution of the training rows' reduced vectors."""

    mean: np.ndarray
    whitening: np.ndarray
    """[dimensions, dimensions]"""

    def compute_distances(self, vectors: np.ndarray) -> np.ndarray:
        """Return the logarithm of the squared Mahalanobis distance of each of the reduced `vectors`."""
        whitened = (vectors - self.mean) @ self.whitening
        return np.log1p(np.einsum("ij,ij->i", whitened, whitened))


def reduce_vectors(features: Features) -> np.ndarray:
    """Return dense `features` as unit vectors. Wide ones are divided into blocks of columns, which are added."""
    if isinstance(features, Sequences):
        sums = np.zeros((len(features.ids), features.table.shape[1]), np.float32)
        for ids in features.ids.T:
            sums += features.table[ids]
        features = sums
    vectors = np.array(features[:, :_MAX_DIMENSIONS], np.float32)
    for start in range(_MAX_DIMENSIONS, features.shape[1], _MAX_DIMENSIONS):
        block = features[:, start : start + _MAX_DIMENSIONS]
        vectors[:, : block.shape[1]] += block
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def compute_term_distances(term_counts: np.ndarray) -> np.ndarray:
    """Return a value that falls with the logarithm of each text's number of known terms, and is 0 if it has none."""
    return -np.log1p(term_counts, dtype=np.float32)


@dataclass(frozen=True)
class Signals:
    """What the check reads. Each array has one entry for each text."""

    distances: Mapping[str, np.ndarray]
    """By method."""
    byte_counts: np.ndarray
    scores: np.ndarray

    @property
    def log_lengths(self) -> np.ndarray:
        return np.log1p(self.byte_counts)

    @property
    def top_logits(self) -> np.ndarray:
        """The largest logit of each text, in standard deviations above the mean of its logits."""
        return (self.scores.max(axis=1) - self.scores.mean(axis=1)) / self.scores.std(axis=1).clip(1e-6)


@dataclass(frozen=True)
class DistributionCheck:
    """Flags a text that is far from the training texts, or that no class fits. The field names are stored keys."""

    term_methods: list[str]
    """The n-gram methods. A text in which none of them knows a term is flagged too."""
    distance_weights: dict[str, float] = field(default_factory=dict)
    """By method."""
    length_weight: float = 0
    max_distance: float = 0
    min_top_logit: float = 0
    """0 for two classes, which have a single score."""

    def combine_distances(self, signals: Signals) -> np.ndarray:
        weighted = (weight * signals.distances[method] for method, weight in self.distance_weights.items())
        return sum(weighted, self.length_weight * signals.log_lengths)

    def find_outliers(self, signals: Signals) -> np.ndarray:
        """Return a mask of the out-of-distribution texts."""
        is_outlier = self.combine_distances(signals) > self.max_distance
        if self.min_top_logit > 0:
            is_outlier |= signals.top_logits < self.min_top_logit
        if self.term_methods:
            is_outlier |= ~np.any([signals.distances[method] for method in self.term_methods], axis=0)
        return is_outlier
