"""What our engine and a module's own graph have in common: the words they read and the layout of their output.

With `w` the word layer and `f`, `b` the forward and backward LSTM layers, each `width` wide, the view "own" is
the mix `[forward, backward]` and the view "layers" is `[w, f1, f2, b1, b2]`.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa

from featurizers.models.embedder import WordModel
from featurizers.pooling.blocks import View
from featurizers.text import tokenizing
from featurizers.text.tokenizing import Recipe
from featurizers.text.words import Words


class ElmoWordModel(WordModel):
    contextual = True
    width: int

    def split_texts(self, texts: pa.Array, recipe: Recipe) -> Words:
        return tokenizing.split_tuned(texts) if recipe == "tuned" else tokenizing.split_on_spaces(texts)

    def get_dimension(self, view: View) -> int:
        return self.width * (2 if view == "own" else 5)


class LaneLayout:
    """A `Layout`, given each row's token (-1 for none) and text. It sorts on demand: pooling on a GPU needs no sort."""

    def __init__(self, row_tokens: np.ndarray, row_texts: np.ndarray) -> None:
        self.row_tokens, self.row_texts = row_tokens, row_texts
        self.token_count = int(np.count_nonzero(row_tokens >= 0))

    @cached_property
    def rows(self) -> np.ndarray:
        return np.argsort(self.row_tokens)[len(self.row_tokens) - self.token_count :]

    @cached_property
    def tokens(self) -> np.ndarray:
        return self.row_tokens[self.rows]

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.append(np.flatnonzero(np.diff(self.row_texts[self.rows], prepend=-1)), self.token_count)

    @cached_property
    def texts(self) -> np.ndarray:
        return self.row_texts[self.rows[self.offsets[:-1]]]
