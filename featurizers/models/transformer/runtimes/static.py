"""A static model, which has one vector for each token and no layers, on model2vec."""

import sys
from collections.abc import Mapping
from itertools import chain

import numpy as np
import pyarrow as pa
from model2vec import StaticModel
from scipy import sparse

from featurizers.features import Features
from featurizers.models.encoder import Attributions, ProgressCallback, ignore_progress
from featurizers.models.transformer.config import Config
from featurizers.models.transformer.credits import TokenWordMap
from featurizers.models.transformer.encoder import compute_norms
from featurizers.models.transformer.pieces import Cutter
from featurizers.models.transformer.runtimes.unknown_tokens import UnknownTokenFilter
from featurizers.prediction.linear import Linear


def read_model(config: Config) -> StaticModel:
    """Return the model with truncation disabled."""
    model = StaticModel.from_pretrained(config.directory, normalize=config.normalized, max_length=None)
    model.embedding = model.embedding.astype(np.float32, copy=False) if config.strict else model.embedding
    model.tokenizer.no_padding()
    model.tokenizer.no_truncation()
    return model


class StaticEncoder:
    """model2vec drops unknown tokens. From version 3 on they are kept, as in sentence-transformers.

    That takes a far slower tokenizer, so it encodes only the texts that can hold one.
    """

    def __init__(self, model: StaticModel, method: str, keeps_unknown: bool) -> None:
        self.model, self.method, self.keeps_unknown = model, method, keeps_unknown
        unknown_id = model.unk_token_id if keeps_unknown else None
        self._filter = None if unknown_id is None else UnknownTokenFilter(model.tokenizer, unknown_id)

    def encode_texts(self, texts: pa.Array, advance: ProgressCallback = ignore_progress) -> dict[str, Features]:
        strings = [text if not self.keeps_unknown or text.strip() else "" for text in texts.to_pylist()]
        vectors = self.model.encode(strings) if strings else np.zeros((0, self.model.dim))
        if self._filter and len(indices := self._filter.find_candidates(texts, strings)):
            vectors[indices] = self._average_tokens([strings[index] for index in indices])
        advance(1)
        return {self.method: vectors.astype(np.float32, copy=False)}

    def compute_attributions(self, texts: pa.Array, classifiers: Mapping[str, Linear]) -> dict[str, Attributions]:
        if self.method not in classifiers:
            return {}
        linear, strings = classifiers[self.method], texts.to_pylist()
        cutter = Cutter(self.model.tokenizer, sys.maxsize, "")
        encodings = cutter.tokenize_texts(strings)
        pieces = cutter.cut_texts(strings, encodings)
        words = TokenWordMap(strings, encodings, pieces, 0)
        values = np.zeros((len(words.words.ids), linear.coef.shape[1]), np.float32)
        for piece in pieces:
            indices = words.get_word_indices(piece)
            np.add.at(values, indices, (linear.intercept - linear.baseline_scores) / len(indices))
            ids = np.array(encodings[piece.text_index].ids)
            if (kept := self.keeps_unknown | (ids != self.model.unk_token_id)).any():
                rows, weights = self._look_up_tokens(ids[kept])
                states = self.model.embedding[rows] * weights[:, None]
                scale = np.linalg.norm(states.sum(axis=0)) + 1e-32 if self.model.normalize else len(states)
                np.add.at(values, indices[kept], states @ linear.coef / scale)
        return {self.method: Attributions(words.words, values)}

    def _average_tokens(self, texts: list[str]) -> np.ndarray:
        encodings = self.model.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        offsets = np.cumsum([0, *map(len, encodings)])
        rows, weights = self._look_up_tokens(np.fromiter(chain.from_iterable(x.ids for x in encodings), np.int64))
        table = self.model.embedding
        sums = sparse.csr_array((weights, rows, offsets), (len(texts), len(table))) @ table
        return sums / (compute_norms(sums) if self.model.normalize else np.maximum(np.diff(offsets), 1)[:, None])

    def _look_up_tokens(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each token's row in the embedding table, and its weight."""
        mapping, weights = self.model.token_mapping, self.model.weights
        rows = ids if mapping is None else mapping[ids]
        return rows, np.ones(len(ids), np.float32) if weights is None else weights[ids].astype(np.float32)
