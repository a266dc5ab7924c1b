"""Lay texts end to end in lanes, so that the LSTM steps many texts at once and pads almost nothing."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from featurizers.text.words import compute_offsets

STEP_OVERHEAD = 1 / 8
"""What reading the weights costs in every step, as a share of a step with the most lanes."""
MAX_WORDS_HELD = 200_000
"""The median holds a text's vectors until it ends. This bounds the words of all incomplete texts."""


@dataclass(frozen=True)
class Packing:
    """Text `i` runs in `lane[i]` for `lengths[i]` steps from `begin[i]`. A lane takes its texts in their `order`."""

    steps: int
    lanes: int
    lane: np.ndarray
    begin: np.ndarray
    lengths: np.ndarray
    order: np.ndarray
    """The texts that have words, longest first."""

    def locate_words(self, start: int, stop: int, reverse: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return three arrays [steps, lanes] for these steps: the text, its word, and whether that is the first read.

        Words are numbered through all texts, and an idle lane has the word -1.
        """
        texts = self.order[self._text_ranks[start:stop]]
        positions, lengths = np.arange(start, stop)[:, None] - self.begin[texts], self.lengths[texts]
        indices = self._text_offsets[texts] + (lengths - 1 - positions if reverse else positions)
        return texts, np.where((positions < lengths) & (self._text_ranks[start:stop] >= 0), indices, -1), positions == 0

    @cached_property
    def _text_ranks(self) -> np.ndarray:
        """[steps, lanes]: the index in `order` of the text that began last in the lane, or -1."""
        ranks = np.full((self.steps, self.lanes), -1, np.int32)
        ranks[self.begin[self.order], self.lane[self.order]] = np.arange(len(self.order))
        return np.maximum.accumulate(ranks)

    @cached_property
    def _text_offsets(self) -> np.ndarray:
        return compute_offsets(self.lengths)


def pack_texts(lengths: np.ndarray, choices: Sequence[int], holds_texts: bool = False, run_words: int = 1) -> Packing:
    """Return the cheapest packing into one of these lane counts, with a multiple of `run_words` slots.

    More lanes make a word cheaper, but stand idle while the longest text runs on.
    """
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    max_lanes = max(int(np.sum(np.cumsum(lengths[order]) <= MAX_WORDS_HELD)), 1) if holds_texts else choices[-1]
    packings = (_fill_lanes(lanes, min(lanes, max_lanes), lengths, order, run_words) for lanes in choices)
    return min(packings, key=lambda packing: packing.steps * (packing.lanes + STEP_OVERHEAD * choices[-1]))


def _fill_lanes(lanes: int, used_lanes: int, lengths: np.ndarray, order: np.ndarray, run_words: int) -> Packing:
    """Assign each text in `order` to the lane that is free first."""
    free = [(0, lane) for lane in range(used_lanes)]
    starts = [heapq.heapreplace(free, (free[0][0] + length, free[0][1])) for length in lengths[order].tolist()]
    begin, lane = np.zeros((2, len(lengths)), np.int64)
    begin[order], lane[order] = np.array(starts).T
    run_steps = max(run_words // lanes, 1)
    return Packing(-(-max(free)[0] // run_steps) * run_steps, lanes, lane, begin, lengths, order)


def count_steps_within(grid: np.ndarray, max_distinct: int) -> int:
    """Return how many of the first steps of `grid` hold at most `max_distinct` distinct ids."""
    first_seen = np.sort(np.unique(grid, return_index=True)[1])
    return len(grid) if len(first_seen) <= max_distinct else int(first_seen[max_distinct]) // grid.shape[1]
