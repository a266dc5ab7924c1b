"""The featurizers as scikit-learn transformers."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from featurizers.errors import check_choice
from featurizers.features import Features, Sequences, stack_rows
from featurizers.hashing import hash_strings
from featurizers.models.elmo.model_type import HUB_MODULE, ElmoModel
from featurizers.models.encoder import Encoder, FittedState
from featurizers.models.fasttext.model_type import FastTextModel
from featurizers.models.model import PRECISIONS, Method, Model
from featurizers.models.ngrams.model_type import TfidfModel
from featurizers.models.registry import parse_model
from featurizers.models.transformer.model_type import ENGLISH, TransformerModel
from featurizers.pooling.poolings import compute_common_component, subtract_component
from featurizers.saved.pickling import FORMAT_KEY, PICKLE_FORMAT, check_pickle_format, parse_fitted, serialize_fitted
from featurizers.text.batches import BATCH_BYTES, TEXT_BYTES, convert_to_texts, fits_in_batch, iterate_batches
from featurizers.text.tokenizing import RECIPES, Recipe
from featurizers.text.vocabulary import Vocabulary, VocabularyRules
from featurizers.text.words import Words
from featurizers.threads import map_in_threads

_MAX_BYTES_IN_FLIGHT = 64_000_000
_MIN_BATCH_BYTES = 250_000


class _Featurizer(TransformerMixin, BaseEstimator):
    recipe: Recipe
    method_: Method
    spec_: Model
    fitted_: FittedState
    _encoder: Encoder | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what the method needs from the texts `X`. Labels are ignored."""
        self._start_fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return _convert_to_matrix(self._start_fit(X)())

    def transform(self, X: Any) -> Any:
        """Return a float32 matrix [texts, features]."""
        return _convert_to_matrix(self._encode_texts(convert_to_texts(X)))

    def _start_fit(self, X: Any) -> Callable[[], Features]:
        check_choice("recipe", self.recipe, RECIPES)
        self._encoder = None
        return self._fit_texts(convert_to_texts(X))

    def _fit_texts(self, texts: pa.Array) -> Callable[[], Features]:
        """Set the fitted attributes. Return a function that computes the features of `texts` from the work done."""
        raise NotImplementedError

    def _encode_texts(self, texts: pa.Array) -> Features:
        if self._encoder is None:
            check_is_fitted(self)
        encoder = self._encoder = self._encoder or self.spec_.factory.open_encoder([self.method_], self.fitted_)

        def encode(batch: pa.Array) -> Features:
            return encoder.encode_texts(batch)[self.method_.name]

        if self.spec_.is_neural:  # one batch already keeps every core busy
            return stack_rows(list(map(encode, iterate_batches(texts))))
        return stack_rows(_map_batches_in_threads(encode, texts))

    def __getstate__(self) -> dict[str, Any]:
        """The keys are a stored format. A pickle leaves the opened model out."""
        state = super().__getstate__() | {FORMAT_KEY: PICKLE_FORMAT}
        state.pop("_encoder", None)
        if "spec_" in state:
            model, method, fitted = state.pop("spec_"), state.pop("method_"), state.pop("fitted_")
            state |= {"model": model.to_json(), "method_pooling": method.pooling, "fitted": serialize_fitted(fitted)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_pickle_format(state)
        state.pop(FORMAT_KEY, None)
        if "model" in state:
            self.spec_, self.fitted_ = parse_model(state.pop("model")), parse_fitted(state.pop("fitted"))
            self.method_ = Method(self.spec_, state.pop("method_pooling"))
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _map_batches_in_threads[Result](function: Callable[[pa.Array], Result], texts: pa.Array) -> list[Result]:
    """Apply `function` to the largest batches that memory allows, since each batch processes a word only once."""
    if fits_in_batch(texts, _MIN_BATCH_BYTES):
        return [function(texts)]
    threads, size = pa.cpu_count(), int(np.maximum(pc.binary_length(texts).to_numpy(), TEXT_BYTES).sum())
    rounds = size // max(_MAX_BYTES_IN_FLIGHT, threads * BATCH_BYTES) + 1
    batch_bytes = max(size // (rounds * threads) + 1, _MIN_BATCH_BYTES)
    return list(map_in_threads(function, list(iterate_batches(texts, batch_bytes)), threads))


def _fit_vocabulary(rules: VocabularyRules, batches: list[Words], texts: pa.Array) -> Vocabulary:
    """`batches` holds the words of `texts`. Of each set of identical texts, only the first counts as distinct."""
    first_copies = np.zeros(len(texts), bool)
    first_copies[np.unique(hash_strings(texts), return_index=True)[1]] = True
    return rules.fit_vocabulary(Words.concatenate_batches(batches), first_copies)


def _convert_to_matrix(features: Features) -> np.ndarray | sparse.csr_matrix:
    if isinstance(features, Sequences):
        return features.toarray()
    return features if isinstance(features, np.ndarray) else sparse.csr_matrix(features)


class Tfidf(_Featurizer):
    """TF-IDF of words and word pairs, as a sparse matrix with rows of length 1."""

    def __init__(self, recipe: Recipe = "tuned") -> None:
        self.recipe = recipe

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return self.fitted_.vocabularies["tfidf"].terms.to_numpy(zero_copy_only=False)

    def _fit_texts(self, texts: pa.Array) -> Callable[[], Features]:
        model = TfidfModel("tfidf", recipe=self.recipe)
        rules = model.factory.list_vocabularies([])["tfidf"]
        batches = _map_batches_in_threads(rules.split, texts)
        vocabulary = _fit_vocabulary(rules, batches, texts)
        self.spec_, self.method_, self.fitted_ = model, Method(model), FittedState({"tfidf": vocabulary})

        def encode_batches() -> Features:
            encoder = self._encoder = model.factory.open_encoder([], self.fitted_)
            return stack_rows(list(map_in_threads(encoder.encode_words, batches, pa.cpu_count())))

        return encode_batches


class _DenseFeaturizer(_Featurizer):
    _model_type: type[Model]
    source: str | os.PathLike[str]
    pooling = ""
    precision = "float32"

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        width = self._encode_texts(convert_to_texts([""])).shape[1]
        return np.array([f"{self.method_.name}-{n}" for n in range(width)], dtype=object)

    def _fit_texts(self, texts: pa.Array) -> Callable[[], Features]:
        check_choice("pooling", self.pooling, self._model_type.poolings)
        check_choice("precision", self.precision, PRECISIONS)
        model = self._model_type(self._model_type.type_name, os.fspath(self.source), self.recipe, self.precision)
        model = model.files.pin_model().runtime.resolve_precision()
        for notice in model.description.list_notices():
            warnings.warn(notice, stacklevel=4)
        method = Method(model, self.pooling)
        vocabularies = {
            name: _fit_vocabulary(rules, _map_batches_in_threads(rules.split, texts), texts)
            for name, rules in model.factory.list_vocabularies([method]).items()
        }
        fitted = FittedState(vocabularies)
        if model.learns_weights:
            fitted = replace(fitted, learned=model.factory.learn_weights(iterate_batches(texts), fitted))
        self.method_, self.spec_, self.fitted_ = method, model, fitted
        if not model.factory.removes_component(method):
            return lambda: self._encode_texts(texts)
        vectors = np.asarray(self._encode_texts(texts))
        component = compute_common_component(vectors.T @ vectors)
        self.fitted_, self._encoder = replace(fitted, components={method.name: component}), None
        return lambda: subtract_component(vectors, component)


class FastText(_DenseFeaturizer):
    """Pooled fastText word vectors.

    `source` is a Hugging Face repo, a local file of fastText, GloVe or word2vec vectors, or "train" to learn from
    the texts given to `fit`.
    """

    _model_type = FastTextModel

    def __init__(
        self,
        source: str | os.PathLike[str] = "facebook/fasttext-en-vectors",
        pooling: str = "mean",
        recipe: Recipe = "tuned",
    ) -> None:
        self.source, self.pooling, self.recipe = source, pooling, recipe


class Elmo(_DenseFeaturizer):
    """Pooled ELMo word vectors.

    `source` is a TF-Hub handle, a module directory, a directory with bilm's options and weights, one of AllenAI's
    "small", "medium", "original" and "5.5b", or "untrained[:size]". After `fit`, `spec_.precision` says what
    "auto" chose, and `spec_.own_graph` whether a module had to be run by its own graph.
    """

    _model_type = ElmoModel

    def __init__(
        self,
        source: str | os.PathLike[str] = HUB_MODULE,
        pooling: str = "mean",
        recipe: Recipe = "tuned",
        precision: str = "auto",
    ) -> None:
        self.source, self.pooling, self.recipe, self.precision = source, pooling, recipe, precision


class Transformer(_DenseFeaturizer):
    """A sentence model's vectors. The tuned recipe puts three of its inner layers before them.

    `source` is a model's name on the Hugging Face hub, or its directory. After `fit`, `spec_.precision` says what
    "auto" chose, and `spec_.prompt` what is put before each text.
    """

    _model_type = TransformerModel

    def __init__(
        self, source: str | os.PathLike[str] = ENGLISH, recipe: Recipe = "tuned", precision: str = "auto"
    ) -> None:
        self.source, self.recipe, self.precision = source, recipe, precision
