"""All that is fitted on one method's features, which a classifier's .npz file stores."""

from __future__ import annotations

import io
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from featurizers.features import Features
from featurizers.prediction.linear import Linear
from featurizers.prediction.out_of_distribution import Gaussian, compute_term_distances, reduce_vectors


@dataclass(frozen=True)
class Head:
    linear: Linear
    gaussian: Gaussian | None = None
    """None for an n-gram method, a stack, or a classifier of an earlier release."""

    def compute_distances(self, features: Features) -> np.ndarray:
        """Return each row's distance from the training rows. It is 0 for dense `features` without a Gaussian."""
        if self.gaussian:
            return self.gaussian.compute_distances(reduce_vectors(features))
        if not isinstance(features, sparse.csr_array):
            return np.zeros(features.shape[0])
        term_counts = np.diff(features.indptr)
        if self.linear.columns is not None:  # pruned terms alone give the classifier no evidence
            term_counts *= np.diff(features[:, self.linear.columns].indptr) > 0
        return compute_term_distances(term_counts)

    def to_bytes(self) -> bytes:
        if not self.gaussian:
            return self.linear.to_bytes()
        return self.linear.to_bytes(mean=self.gaussian.mean, whitening=self.gaussian.whitening.astype(np.float16))

    @classmethod
    def from_bytes(cls, data: bytes) -> Head:
        arrays = np.load(io.BytesIO(data), allow_pickle=False)
        gaussian = Gaussian(arrays["mean"], arrays["whitening"].astype(np.float32)) if "whitening" in arrays else None
        return cls(Linear.from_bytes(data), gaussian)
