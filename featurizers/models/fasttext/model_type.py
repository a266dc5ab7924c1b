"""fastText, and other files of static word vectors, as a `Model`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from featurizers.errors import InputError, require_extra
from featurizers.models.components import ModelDescription, ModelFiles, ModelRuntime
from featurizers.models.embedder import WordModel
from featurizers.models.encoder import Encoder, FittedState
from featurizers.models.fasttext import files, training
from featurizers.models.fasttext.model import LowerCaseFallback, QuantisedModel, StaticEmbedder, StaticModel
from featurizers.models.model import Method, TextSize
from featurizers.models.pooled import PooledCost, PooledFactory, PooledModel
from featurizers.pooling.blocks import View
from featurizers.sources.hugging_face import HuggingFace
from featurizers.sources.object_store import locate_path
from featurizers.sources.source import Source
from featurizers.text.vocabulary import CASED_WORDS, VocabularyRules, get_vocabulary_rules

TRAIN = "train"
_SUFFIXES = (".bin", ".ftz", ".vec", ".gz", ".txt", ".zip")
_PUBLISHED_WIDTH = 300
_UNKNOWN_SHARE_THRESHOLD = 0.2


class FastTextFiles(ModelFiles["FastTextModel"]):
    def locate_source(self) -> Source:
        """The keyword takes precedence over a file of the same name, which `./train` selects."""
        if self.model.learns_weights:
            return Source(TRAIN)
        source, advice = self.model.source, self.model.source_advice
        is_repo = HuggingFace.is_repo(source) and not source.endswith(_SUFFIXES)
        repo = HuggingFace(source, advice, self.model.revision, "model.bin") if is_repo else None
        return locate_path(source, advice, repo)

    def list_files(self, path: Path) -> list[Path]:
        if not path.is_file():
            raise InputError(f"{path} is a directory. {self.model.source_advice}")
        return [path]

    def validate_model(self) -> None:
        if not self.model.learns_weights:
            self.model.factory.get_word_model(FittedState())


class FastTextFactory(PooledFactory["FastTextModel"]):
    def list_vocabularies(self, methods: Sequence[Method]) -> dict[str, VocabularyRules]:
        """Training sees only the words of `CASED_WORDS`, so that the model holds no word of only one text."""
        vocabularies = super().list_vocabularies(methods)
        if self.model.learns_weights and self.model.version > 2:
            vocabularies[CASED_WORDS] = get_vocabulary_rules(CASED_WORDS, self.model.recipe)
        return vocabularies

    def learn_weights(self, batches: Iterable[pa.Array], fitted: FittedState) -> np.ndarray:
        self.model.runtime.check_installation()
        return training.train_vectors(batches, self.model.recipe, fitted.vocabularies[CASED_WORDS])

    def load_weights(self) -> WordModel:
        with self.model.files.open_pinned_path() as path:
            assert path
            return files.open_model(path, self.model.digest)

    def get_word_model(self, fitted: FittedState) -> WordModel:
        learned = None if fitted.learned is None else files.parse_binary(fitted.learned)
        return learned or super().get_word_model(fitted)

    def open_encoder(self, methods: Sequence[Method], fitted: FittedState) -> Encoder:
        model = self.get_word_model(fitted)
        assert isinstance(model, StaticModel)
        falls_back = self.model.recipe == "tuned" and self.model.version > 1
        return StaticEmbedder(LowerCaseFallback(model) if falls_back else model, methods, self.model.recipe, fitted)

    def list_requirements(self, methods: Sequence[Method]) -> list[str]:
        requirements = super().list_requirements(methods)
        if self.model.learns_weights:
            return requirements
        return [*requirements, "filelock", *["fasttext"] * isinstance(self.load_weights(), QuantisedModel)]


class FastTextRuntime(ModelRuntime["FastTextModel"]):
    def check_installation(self) -> None:
        if self.model.learns_weights:
            require_extra("fasttext", ["fasttext"], "Training fastText")


class FastTextCost(PooledCost["FastTextModel"]):
    concat_value_bytes = 4 / 8  # words repeat, so about an eighth of the vectors are distinct

    def estimate_width(self, view: View) -> int:
        if self.model.learns_weights:
            return training.DIMENSION
        is_local = self.model.digest and self.model.files.locate_source().find_local_path()
        return self.model.factory.get_word_model(FittedState()).get_dimension(view) if is_local else _PUBLISHED_WIDTH

    def estimate_seconds(self, size: TextSize) -> float:
        """Return the seconds of a pass with the default poolings, of which the median takes most."""
        return size.words / 1_000_000 + size.texts / 80_000

    def estimate_fitting_seconds(self, size: TextSize) -> float:
        words = min(size.words, training.MAX_WORDS)
        return self.model.learns_weights * words * training.get_epoch_count(words) / 125_000


class FastTextDescription(ModelDescription["FastTextModel"]):
    @property
    def title(self) -> str:
        return "fastText trained on this data" if self.model.learns_weights else super().title

    def list_count_notices(self, counts: Mapping[str, int]) -> list[str]:
        share = counts.get("unknown_words", 0) / max(counts.get("words", 0), 1)
        notice = (
            f"{share:.0%} of the texts' words are not in the vocabulary of {self.title}, so they have no vector, or "
            "only one made from their spelling. Is the model for this language? --fasttext train learns these words."
        )
        return [notice] if share >= _UNKNOWN_SHARE_THRESHOLD and not self.model.learns_weights else []


class FastTextModel(PooledModel):
    type_name = "fasttext"
    summary = "pooled word vectors"
    VERSION = 3  # 1 had no fallback on lower case; 2 could learn a word of only one text
    poolings = ("mean", "idf", "sif", "max", "pmeans", "median", "concat")
    default_poolings = ("mean", "idf", "median", "concat")
    source_advice = (
        "Give --fasttext a local file of fastText, GloVe or word2vec vectors, a Hugging Face repo, or 'train'."
    )
    libraries = ("fasttext",)
    demo_sources = (TRAIN,)

    files = FastTextFiles()
    factory = FastTextFactory()
    runtime = FastTextRuntime()
    cost = FastTextCost()
    description = FastTextDescription()

    @classmethod
    def get_default_source(cls, language: str) -> str:
        return f"facebook/fasttext-{language}-vectors"

    @property
    def learns_weights(self) -> bool:
        return self.source == TRAIN
