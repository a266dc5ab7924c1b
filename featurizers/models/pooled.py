"""What the model types that give a vector for each word have in common: their poolings."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar

from featurizers.features import CONCAT_WORDS
from featurizers.models.components import CostEstimator, EncoderFactory
from featurizers.models.embedder import Embedder, WordModel
from featurizers.models.encoder import Encoder, FittedState
from featurizers.models.model import Method, Model, TextSize
from featurizers.pooling.blocks import View
from featurizers.pooling.poolings import POOLINGS
from featurizers.text.vocabulary import VocabularyRules, get_vocabulary_rules


class PooledFactory[M: PooledModel](EncoderFactory[M]):
    @abstractmethod
    def load_weights(self) -> WordModel:
        """Read the weights. `get_word_model` keeps the result."""

    def get_word_model(self, fitted: FittedState) -> WordModel:
        return _load_cached_weights(replace(self.model, name="", recipe="plain"))

    def open_encoder(self, methods: Sequence[Method], fitted: FittedState) -> Encoder:
        return Embedder(self.get_word_model(fitted), methods, self.model.recipe, fitted)

    def list_vocabularies(self, methods: Sequence[Method]) -> dict[str, VocabularyRules]:
        names = {POOLINGS[method.pooling].get_vocabulary_name(self.model.recipe) for method in methods}
        return {name: get_vocabulary_rules(name, self.model.recipe) for name in sorted(filter(None, names))}

    def removes_component(self, method: Method) -> bool:
        return POOLINGS[method.pooling].removes_component


class PooledCost[M: PooledModel](CostEstimator[M]):
    concat_value_bytes: ClassVar[float]
    """The mean disk bytes of one element of concatenated word vectors."""

    @abstractmethod
    def estimate_width(self, view: View) -> int:
        """Return the width of a word vector, or the default model's if the files are not on this machine."""

    def estimate_feature_bytes(self, method: Method, size: TextSize) -> int:
        pooling = POOLINGS[method.pooling]
        width = self.estimate_width(pooling.get_view(self.model.recipe))
        if method.pooling == "concat":
            return int(self.concat_value_bytes * width * min(size.words, CONCAT_WORDS * size.texts))
        return 4 * size.texts * width * pooling.pool.slots


class PooledModel(Model):
    factory: ClassVar[PooledFactory[Any]]
    compared_poolings = ("mean", "median")
    is_explainable = True


@lru_cache(maxsize=4)
def _load_cached_weights(model: PooledModel) -> WordModel:
    """Return the weights, cached so that the clones in a grid search share one copy."""
    return model.factory.load_weights()
