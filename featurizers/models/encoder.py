"""What every model type offers: one pass over a batch of texts gives the features of all its methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from featurizers.features import Features
from featurizers.prediction.linear import Linear
from featurizers.text.vocabulary import Vocabulary
from featurizers.text.words import Words

ProgressCallback = Callable[[float], None]
"""Called with the fraction of a batch that was completed since the last call."""


def ignore_progress(fraction: float) -> None:
    """The `ProgressCallback` for callers that show no progress."""


@dataclass(frozen=True)
class FittedState:
    """What was learned from the training texts, without their labels."""

    vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)
    components: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By method: the direction that is removed from its vectors."""
    learned: np.ndarray | None = None
    """The bytes that `EncoderFactory.learn_weights` gave."""


@dataclass(frozen=True)
class Attributions:
    """What each token (a word, or an n-gram) of `terms` adds to each of a classifier's scores."""

    terms: Words
    values: np.ndarray
    """[tokens, scores]"""


class Encoder(Protocol):
    """An encoder that does not explain itself may inherit `compute_attributions`."""

    def encode_texts(self, texts: pa.Array, advance: ProgressCallback = ignore_progress) -> dict[str, Features]:
        """Return the features of `texts` by method name."""

    def compute_attributions(self, texts: pa.Array, classifiers: Mapping[str, Linear]) -> dict[str, Attributions]:
        """Return the attributions by method name, for the methods in `classifiers`."""
        return {}


def get_encoder_counts(encoder: Encoder) -> dict[str, int]:
    """Return the encoder's optional `counts` of its last batch, for `ModelDescription.list_count_notices`."""
    return dict(getattr(encoder, "counts", {}))
