"""The artifacts that a run stores. Each has a key that is a hash of all of its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from featurizers.models.model import Method, Model
from featurizers.models.registry import STACK
from featurizers.text.tokenizing import Recipe
from featurizers.text.vocabulary import CASED_WORDS, WORDS
from jobs.corpus.corpus import compute_key

VOCABULARY_VERSION = 2
CLASSIFIER_VERSION = 6
"""Increment these when the same texts give another vocabulary, or the same features another classifier."""


@dataclass(frozen=True)
class Artifact:
    stage: str
    name: str
    key: str

    @property
    def id(self) -> str:
        """`RunDirectory.list_artifact_files` maps it to paths."""
        return f"{self.stage}/{self.name}"


MISTAKES = Artifact("words", "mistakes", "")


@dataclass(frozen=True)
class EncoderKey:
    """All that a text's features depend on, except the text."""

    model: tuple[object, ...]
    """`Model.features_key`. Its digest covers the model's prompt."""
    pooling: str
    fitted_state: tuple[str, ...]

    @property
    def digest(self) -> str:
        return compute_key(self.model, self.pooling, self.fitted_state)


@dataclass(frozen=True)
class Settings:
    """The settings of a whole run, mostly as hashes, from which the keys of its artifacts follow."""

    texts_key: str
    recipe: Recipe
    reused_key: str = ""
    """Identifies the run whose fitted state `featurize --reuse` reads."""
    labels_key: str = ""
    metric_key: str = ""
    folds_key: str = ""
    no_texts: bool = False
    learning_curves: bool = False
    language: str = "en"
    """The language for which the default models were selected."""
    frozen_key: str = ""
    """After an update: the `texts_key` of the data that the word weights of `idf` and `sif` were fitted on."""
    no_refit: bool = False
    refits: bool = False
    """Whether the saved classifiers also learn from the test rows: not with `no_refit`, or with a given test set."""

    def counts_test_texts(self, vocabulary: str) -> bool:
        """Return whether the vocabulary covers the test texts too, so that the refit can learn their terms."""
        return self.refits and self.recipe == "tuned" and vocabulary not in (WORDS, CASED_WORDS)

    def get_corpus_artifact(self) -> Artifact:
        return Artifact("corpus", "texts", self.texts_key)

    def get_vocabulary_artifact(self, name: str) -> Artifact:
        inputs = (self._frozen_settings if name == WORDS else self)._fitting_inputs
        scope = ["test"] * self.counts_test_texts(name)
        return Artifact("vocabulary", name, compute_key(inputs, name, VOCABULARY_VERSION, *scope))

    def get_weights_artifact(self, model: Model) -> Artifact:
        return Artifact("learned", model.name, compute_key(self._fitting_inputs, model.type_name, VOCABULARY_VERSION))

    def list_fitted_artifacts(self, method: Method) -> list[Artifact]:
        """Return the artifacts that the encoder of `method` reads."""
        vocabularies = map(self.get_vocabulary_artifact, method.model.factory.list_vocabularies([method]))
        return [*vocabularies, *[self.get_weights_artifact(method.model)] * method.model.learns_weights]

    def get_encoder_key(self, method: Method) -> EncoderKey:
        fitted_keys = [self.reused_key or each.key for each in self.list_fitted_artifacts(method)]
        return EncoderKey(method.model.features_key, method.pooling, tuple(fitted_keys))

    def get_features_artifact(self, method: Method) -> Artifact:
        fitted_keys = [each.key for each in self.list_fitted_artifacts(method)]
        key = compute_key(self.texts_key, self.reused_key, method.model.features_key, method.pooling, fitted_keys)
        return Artifact("features", method.name, key)

    def get_component_artifact(self, method: Method) -> Artifact:
        return Artifact("component", method.name, self._frozen_settings.get_features_artifact(method).key)

    def get_classifier_artifact(self, method: Method) -> Artifact:
        """The key covers the model's source, because the classifier's metadata records it."""
        training_inputs = self.labels_key, self.folds_key, self.metric_key, self.refits, CLASSIFIER_VERSION
        key = compute_key(
            self.get_features_artifact(method).key, method.model.source, training_inputs, self.learning_curves
        )
        return Artifact("classifier", method.name, key)

    def get_stack_artifact(self, candidates: Sequence[Method]) -> Artifact:
        member_keys = sorted((method.name, self.get_classifier_artifact(method).key) for method in candidates)
        return Artifact("classifier", STACK, compute_key(member_keys))

    def get_importance_artifact(self, method: Method) -> Artifact:
        return Artifact("words", method.name, self.get_classifier_artifact(method).key)

    def get_training_hashes_artifact(self) -> Artifact:
        return Artifact("hashes", "train", compute_key(self.texts_key, self.refits))

    def list_artifacts(self, method: Method) -> list[Artifact]:
        """Return all artifacts that a finished run has built for `method`."""
        artifacts = [self.get_features_artifact(method)]
        if not self.reused_key:
            artifacts += self.list_fitted_artifacts(method)
            if method.model.factory.removes_component(method):
                artifacts.append(self.get_component_artifact(method))
        if self.labels_key:
            artifacts.append(self.get_classifier_artifact(method))
        if self.labels_key and not self.no_texts:
            artifacts.append(self.get_training_hashes_artifact())
            if method.model.description.is_in_word_comparison(method):
                artifacts.append(self.get_importance_artifact(method))
        return artifacts

    @property
    def _frozen_settings(self) -> "Settings":
        return replace(self, texts_key=self.frozen_key or self.texts_key)

    @property
    def _fitting_inputs(self) -> tuple[object, ...]:
        return self.texts_key, self.recipe, self.reused_key
