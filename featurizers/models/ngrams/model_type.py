"""The sparse methods as `Model`s."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from featurizers.models.components import CostEstimator, EncoderFactory
from featurizers.models.encoder import FittedState
from featurizers.models.model import Method, Model, TextSize
from featurizers.models.ngrams.encoder import NgramEncoder
from featurizers.text.characters import CharacterVocabularyRules
from featurizers.text.tokenizing import Recipe
from featurizers.text.vocabulary import WORD_PAIRS, WORDS, VocabularyRules, get_vocabulary_rules
from featurizers.text.weighting import TermScale, Weighting


class NgramFactory(EncoderFactory["NgramModel"]):
    def list_weightings(self) -> list[Weighting]:
        recipe = self.model.recipe
        return [
            Weighting(name, _create_rules(name, recipe), idf_power, sublinear=recipe == "tuned")
            for name, idf_power in self.model.idf_powers.items()
        ]

    def list_vocabularies(self, methods: Sequence[Method]) -> dict[str, VocabularyRules]:
        return {name: _create_rules(name, self.model.recipe) for name in self.model.idf_powers}

    @property
    def term_scale(self) -> TermScale | None:
        return self.model.term_scales.get(self.model.recipe)

    def open_encoder(self, methods: Sequence[Method], fitted: FittedState) -> NgramEncoder:
        return NgramEncoder(self.model.name, self.list_weightings(), fitted.vocabularies)


class NgramCost(CostEstimator["NgramModel"]):
    def estimate_seconds(self, size: TextSize) -> float:
        return size.words / self.model.words_per_second

    def estimate_fitting_seconds(self, size: TextSize) -> float:
        return self.estimate_seconds(size)

    def estimate_feature_bytes(self, method: Method, size: TextSize) -> int:
        return self.model.bytes_per_word * size.words


class NgramModel(Model):
    is_quick = True
    is_explainable = True
    idf_powers: ClassVar[Mapping[str, float]]
    """By vocabulary name, in column order."""
    term_scales: ClassVar[Mapping[Recipe, TermScale]] = {}
    words_per_second: ClassVar[int]
    bytes_per_word: ClassVar[int]
    """8 for each n-gram in a text."""

    factory = NgramFactory()
    cost = NgramCost()


class TfidfModel(NgramModel):
    type_name = "tfidf"
    summary = "TF-IDF of words and word pairs"
    compared_poolings = ("",)
    idf_powers: ClassVar = {WORD_PAIRS: 1}
    words_per_second, bytes_per_word = 1_000_000, 12


class NaiveBayesModel(NgramModel):
    type_name = "nb"
    summary = "runs of one to three words, weighted by naive Bayes"
    idf_powers: ClassVar = {"nb": 0}
    term_scales: ClassVar = {"tuned": "log-count ratio", "plain": "log-count ratio"}
    words_per_second, bytes_per_word = 700_000, 16


class CharsModel(NgramModel):
    type_name = "chars"
    summary = "TF-IDF of words, word pairs and runs of characters inside words"
    # A steeper idf for characters, as a common word gives many common runs, which all say the same.
    idf_powers: ClassVar = {WORD_PAIRS: 1, "chars": 1.5}
    term_scales: ClassVar = {"tuned": "contrast"}
    words_per_second, bytes_per_word = 300_000, 90


def _create_rules(vocabulary_name: str, recipe: Recipe) -> VocabularyRules:
    if vocabulary_name == "nb":
        return VocabularyRules(get_vocabulary_rules(WORDS, recipe).split, 3, 1_500_000)
    pairs = get_vocabulary_rules(WORD_PAIRS, recipe)
    return CharacterVocabularyRules(pairs.split, 1, 300_000) if vocabulary_name == "chars" else pairs
