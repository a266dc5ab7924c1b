"""Each method's word importance, and the agreement between methods."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from featurizers.models.encoder import Attributions, Encoder
from featurizers.prediction.linear import Linear, expand_binary_scores
from featurizers.storage.location import Location
from featurizers.text.tokenizing import split_on_spaces
from jobs.corpus.corpus import Corpus
from jobs.store.directory import RunDirectory
from jobs.tasks.task import Label

MAX_CLASSES = 30
"""Words are reported for this many classes, the largest."""
_MAX_WORDS = 3_000
_TOP_WORD_COUNT = 15
_OVERLAP_WORD_COUNT = 50
_DISAGREEMENT_COUNT = 8


@dataclass(frozen=True)
class WordScores:
    words: list[str]
    scores: np.ndarray
    """[words, scores]: a word's mean contribution to a text that contains it."""
    texts: int
    """The size of the sample."""

    def write_json(self, file: Location) -> None:
        content = {"words": self.words, "texts": self.texts, "scores": self.scores.astype(float).round(6).tolist()}
        file.write_bytes(json.dumps(content).encode())  # indenting would take ten times as long

    @classmethod
    def read_json(cls, file: Location) -> Self:
        """The result has a score for each class."""
        content = file.read_json()
        return cls(content["words"], expand_binary_scores(np.array(content["scores"], ndmin=2)), content["texts"])

    def list_top_words(self) -> list[list[tuple[str, float]]]:
        """For each class, return the words with the largest positive scores."""
        rankings = np.argsort(-self.scores.T, kind="stable")[:, :_TOP_WORD_COUNT]
        return [
            [(self.words[index], float(scores[index])) for index in ranking if scores[index] > 0]
            for scores, ranking in zip(self.scores.T, rankings, strict=True)
        ]


@dataclass(frozen=True)
class Agreement:
    """Of two methods, over the words that both know, averaged over the classes."""

    methods: tuple[str, str]
    words: int
    spearman: float
    overlap: float
    """The share of each one's `overlap_of` strongest words that the other has among its own."""
    overlap_of: int
    disagreements: list[dict[str, Any]]
    """A `word`, a `class`, and the word's `percentiles` for that class in the two methods."""


@dataclass(frozen=True)
class WordImportance:
    classes: list[Label]
    strongest: dict[str, list[list[tuple[str, float]]]]
    """By method and class."""
    pairs: list[Agreement]
    texts: dict[str, int]
    """By method: the number of training texts in its sample."""


def select_reported_classes(corpus: Corpus) -> list[int]:
    counts = corpus.get_targets(corpus.splits["train"]).sum(axis=0)
    return sorted(np.argsort(-counts, kind="stable")[:MAX_CLASSES].tolist())


def compute_word_scores(
    encoder: Encoder, texts: pa.Array, classifiers: Mapping[str, Linear], classes: Sequence[int]
) -> dict[str, WordScores]:
    def select_classes(linear: Linear) -> Linear:
        selected = list(classes) if linear.coef.shape[1] > 1 else [0]
        return Linear(linear.coef[:, selected], linear.intercept[selected], linear.centre, linear.columns)

    linears = {name: select_classes(linear) for name, linear in classifiers.items()}
    return {name: _aggregate_by_word(values) for name, values in encoder.compute_attributions(texts, linears).items()}


def compare_importance(directory: RunDirectory, corpus: Corpus, names: Sequence[str]) -> WordImportance | None:
    """`names` lists the methods whose word scores are saved."""
    labels = [corpus.classes[index] for index in select_reported_classes(corpus)]
    stored = {name: WordScores.read_json(directory.get_explanation_path(name)) for name in names}
    if not (methods := {name: scores for name, scores in stored.items() if scores.words}):
        return None
    pairs = (_measure_agreement((a, b), methods[a], methods[b], labels) for a, b in combinations(methods, 2))
    top_words = {name: scores.list_top_words() for name, scores in methods.items()}
    text_counts = {name: scores.texts for name, scores in methods.items()}
    return WordImportance(labels, top_words, list(filter(None, pairs)), text_counts)


def _aggregate_by_word(attributions: Attributions) -> WordScores:
    """Divide each n-gram's attribution equally among its words, ignoring case and surrounding punctuation."""
    terms = attributions.terms
    normalized = pc.replace_substring_regex(pc.utf8_lower(terms.distinct), r"[^\pL\pM\pN' ]+", "")
    pieces = split_on_spaces(pc.replace_substring_regex(normalized, r"'+( |$)", " "))
    shares = 1 / np.maximum(split_on_spaces(terms.distinct).lengths, 1)[pieces.get_text_indices()]
    words_of_term = sparse.csr_array((shares, pieces.ids, pieces.offsets), (len(pieces), len(pieces.distinct)))
    words_of_token = words_of_term[terms.ids]
    token_count = len(terms.ids)
    arrays = np.ones(token_count), np.arange(token_count), terms.offsets
    tokens_of_text = sparse.csr_array(arrays, (len(terms), token_count))
    frequencies = np.bincount((tokens_of_text @ words_of_token).indices, minlength=len(pieces.distinct))
    selected = np.argsort(-frequencies, kind="stable")[:_MAX_WORDS]
    selected = selected[frequencies[selected] >= np.clip(len(terms) // 100, 2, 5)]
    scores = (words_of_token.T @ attributions.values)[selected] / frequencies[selected, None]
    return WordScores(pieces.distinct.take(selected).to_pylist(), scores, len(terms))


def _measure_agreement(
    names: tuple[str, str], first: WordScores, second: WordScores, labels: list[Label]
) -> Agreement | None:
    indices = {word: index for index, word in enumerate(second.words)}
    known = [index for index, word in enumerate(first.words) if word in indices]
    if len(shared := [first.words[index] for index in known]) < 4:
        return None
    # [method, class, word], from 0 for the lowest score to 1 for the highest.
    values = np.array([first.scores[known].T, second.scores[[indices[word] for word in shared]].T])
    ranks = values.argsort(axis=2).argsort(axis=2) / (len(shared) - 1)
    top_count = min(_OVERLAP_WORD_COUNT, len(shared) // 4)
    is_top = ranks > 1 - (top_count - 0.5) / (len(shared) - 1)
    gaps = np.abs(ranks[0] - ranks[1]) * (len(labels) > 2 or np.array([[0], [1]]))  # two classes mirror each other
    order = np.argsort(-gaps, axis=None, kind="stable")[:_DISAGREEMENT_COUNT]
    largest = zip(*np.unravel_index(order, gaps.shape), strict=True)
    return Agreement(
        methods=names,
        words=len(shared),
        spearman=float(np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(*ranks, strict=True)])),
        overlap=float((is_top[0] & is_top[1]).sum(axis=1).mean() / top_count),
        overlap_of=top_count,
        disagreements=[
            {"word": shared[w], "class": labels[c], "percentiles": ranks[:, c, w].round(3).tolist()} for c, w in largest
        ],
    )
