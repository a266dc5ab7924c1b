"""A TF-Hub ELMo module: its weights for our engine, and its own graph for when the two disagree."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from featurizers.models.elmo.engine.backend import disable_tf32
from featurizers.models.elmo.layers import ElmoWordModel, LaneLayout
from featurizers.models.elmo.weights import Weights, read_variables
from featurizers.pooling.blocks import VectorBlock, View
from featurizers.text.words import Words

PADDED_WORDS = 2_000
"""Per call of the module's graph, which needs about half a megabyte for each."""
_OUTPUT_NAMES = ("elmo", "word_emb", "lstm_outputs1", "lstm_outputs2")


def read_module(directory: Path) -> Weights:
    checkpoint = tf.train.load_checkpoint(str(directory / "variables" / "variables"))
    names = {name.removeprefix("bilm/") for name in checkpoint.get_variable_to_shape_map()}
    cell_names = ("rnn/lstm_cell/kernel", "rnn/lstm_cell/bias", "rnn/lstm_cell/projection/kernel")
    weights = read_variables(lambda name: checkpoint.get_tensor(f"bilm/{name}"), names, cell_names)
    layer_weights = np.exp(checkpoint.get_tensor("aggregation/weights"))
    return replace(weights, mix=checkpoint.get_tensor("aggregation/scaling") * layer_weights / layer_weights.sum())


class ModuleGraph(ElmoWordModel):
    def __init__(self, directory: Path) -> None:
        self._module = tf.saved_model.load(str(directory), tags=[])  # owns the variables that its signature reads
        self.signature = self._module.signatures["default"]
        self.width = self.signature(tf.constant(["a"]))["word_emb"].shape[-1]

    def embed_words(self, words: Words, views: Collection[View], holds_texts: bool = False) -> Iterator[VectorBlock]:
        lengths = words.lengths
        pending = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        while len(pending):
            texts, pending = np.split(pending, [max(PADDED_WORDS // lengths[pending[0]], 1)])
            text_words = [words.distinct.take(words.ids[words.offsets[n] : words.offsets[n + 1]]) for n in texts]
            with disable_tf32():
                outputs = self.signature(tf.constant([" ".join(text.to_pylist()) for text in text_words]))
            is_token = np.arange(lengths[texts[0]]) < lengths[texts, None]
            mix, word, first, second = (outputs[name].numpy()[is_token] for name in _OUTPUT_NAMES)
            (f1, b1), (f2, b2) = np.hsplit(first, 2), np.hsplit(second, 2)
            layout = LaneLayout(words.get_token_indices(texts), texts.repeat(lengths[texts]))
            for view in views:
                vectors = mix if view == "own" else np.hstack([word, f1, f2, b1, b2])
                yield VectorBlock(view, slice(None), layout, vectors)
