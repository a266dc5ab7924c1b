"""Run a word model once over a batch and feed its vectors to every pooling."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from featurizers.features import Features
from featurizers.models.encoder import Attributions, FittedState, ProgressCallback, ignore_progress
from featurizers.models.model import Method
from featurizers.pooling.blocks import VectorBlock, View
from featurizers.pooling.poolings import POOLINGS, subtract_component
from featurizers.pooling.pools import Average, Batch, Pool
from featurizers.pooling.reducer import Reducer, TextAssembler
from featurizers.prediction.linear import Linear
from featurizers.text.tokenizing import Recipe, split_for_embedding
from featurizers.text.words import Words


class WordModel(Protocol):
    contextual: bool = False
    """Whether a word's vector depends on its neighbours."""
    reducer_type: type[Reducer] = Reducer

    def split_texts(self, texts: pa.Array, recipe: Recipe) -> Words:
        return split_for_embedding(texts, recipe)

    def get_dimension(self, view: View) -> int: ...

    def embed_words(self, words: Words, views: Collection[View], holds_texts: bool = False) -> Iterator[VectorBlock]:
        """Yield blocks that together hold every column of every word's vector once, in each view.

        `holds_texts` says that the caller keeps a text's vectors until they are all there.
        """


class Embedder:
    last_words: Words | None = None

    def __init__(self, model: WordModel, methods: Sequence[Method], recipe: Recipe, fitted: FittedState) -> None:
        self.model, self.recipe, self.fitted = model, recipe, fitted
        self.poolings = {method.name: POOLINGS[method.pooling] for method in methods}
        self.views = {name: pooling.get_view(recipe) for name, pooling in self.poolings.items()}

    def encode_texts(self, texts: pa.Array, advance: ProgressCallback = ignore_progress) -> dict[str, Features]:
        words = self.last_words = self.model.split_texts(texts, self.recipe)
        weights = {name: each for name in self.poolings if (each := self._weigh_words(name, words)) is not None}
        if len(weights) == len(self.poolings) and not self.model.contextual:
            is_used = np.any(list(weights.values()), axis=0)  # plain `idf` gives most distinct words a weight of 0
            if not is_used.all():
                words, weights = words.filter_words(is_used), {name: each[is_used] for name, each in weights.items()}
        pools = {name: self._create_pool(name, words, weights.get(name)) for name in self.poolings}
        views = set(self.views.values())
        value_count = len(words.ids) * sum(map(self.model.get_dimension, views))
        for block in self.model.embed_words(words, views, any(pool.holds_texts for pool in pools.values())):
            for name, pool in pools.items():
                if self.views[name] == block.view:
                    pool.add_block(block)
            advance(block.layout.token_count * block.vectors.shape[1] / max(value_count, 1))
        features = {name: pool.get_features() for name, pool in pools.items()}
        for name in features.keys() & self.fitted.components.keys():
            features[name] = subtract_component(np.asarray(features[name]), self.fitted.components[name])
        return features

    def compute_attributions(self, texts: pa.Array, classifiers: Mapping[str, Linear]) -> dict[str, Attributions]:
        words = self.model.split_texts(texts, self.recipe)
        pools = {name: self._create_pool(name, words, self._weigh_words(name, words)) for name in classifiers}
        weights = {name: self._reshape_by_slot(name, linear) for name, linear in classifiers.items()}
        values = {name: np.zeros((len(words.ids), coef.shape[2]), np.float32) for name, (_, coef) in weights.items()}
        whole_texts = {self.views[name]: TextAssembler(words) for name in pools}
        holds_texts = not all(isinstance(pool, Average) for pool in pools.values())
        for block in self.model.embed_words(words, set(whole_texts), holds_texts):
            names = [name for name in pools if self.views[name] == block.view]
            sliced = {name: [array[:, block.columns] for array in weights[name]] for name in names}
            for name in names:
                if isinstance(pool := pools[name], Average):
                    values[name][block.layout.tokens] += pool.compute_block_attributions(block, *sliced.pop(name))
            for _, tokens, vectors in whole_texts[block.view].add_block(block) if sliced else ():
                for name, (centre, coef) in sliced.items():
                    values[name][tokens] += pools[name].compute_attributions(vectors, centre, coef)
        return {name: Attributions(words, values[name]) for name in classifiers}

    def _weigh_words(self, name: str, words: Words) -> np.ndarray | None:
        pooling = self.poolings[name]
        if pooling.weigh and (vocabulary := pooling.get_vocabulary_name(self.recipe)):
            return pooling.weigh(words.distinct, self.fitted.vocabularies[vocabulary], self.recipe)
        return None

    def _create_pool(self, name: str, words: Words, weights: np.ndarray | None) -> Pool:
        dimension = self.model.get_dimension(self.views[name])
        return self.poolings[name].pool(
            Batch(words, dimension, self.model.contextual, weights, self.model.reducer_type)
        )

    def _reshape_by_slot(self, name: str, linear: Linear) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre [slots, dimension] and coefficients [slots, dimension, scores] for pooled vectors."""
        coef, slots = linear.coef, self.poolings[name].pool.slots
        if name in self.fitted.components:
            coef = subtract_component(coef.T, self.fitted.components[name]).T
        assert linear.centre is not None
        return linear.centre.reshape(slots, -1), coef.reshape(slots, -1, coef.shape[1])
