"""Divide a model's pass among its actors. Shards depend only on the data; batches also depend on the hardware."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from featurizers.text.words import compute_offsets
from jobs.corpus.corpus import Shard
from jobs.engines.resources import ActorPool

SHARDS_FOR_A_GPU = 4
"""The maximum shard count of a batch on a GPU, which needs thousands of texts at a time."""
_SHARDS_PER_ACTOR = 4
"""With at least this many batches per actor, whole shards balance the load."""
_MIN_WORDS_PER_ACTOR = 1_000


@dataclass(frozen=True)
class Span:
    """The texts from `start` up to `stop` of one shard."""

    shard: Shard
    start: int
    stop: int
    word_count: int

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == len(self.shard.rows)

    def __str__(self) -> str:
        return str(self.shard) if self.is_whole else f"texts {self.start:,} to {self.stop - 1:,} of {self.shard}"


def create_batches(shards: Sequence[Shard], word_counts: Sequence[np.ndarray], pool: ActorPool) -> list[list[Span]]:
    """Return batches of spans, largest first. `word_counts` holds each shard's word count per text."""
    max_shards = SHARDS_FOR_A_GPU if pool.needs.uses_gpu else 1
    work, offsets = np.cumsum(np.concatenate(word_counts) + 1), compute_offsets(np.array(list(map(len, word_counts))))
    actor_count = int(np.clip(work[-1] // _MIN_WORDS_PER_ACTOR, 1, pool.actors))
    if pool.needs.own_process and actor_count > 1 and len(shards) < _SHARDS_PER_ACTOR * actor_count * max_shards:
        batch_count = actor_count * -(-len(shards) // (actor_count * max_shards))
        boundaries = np.searchsorted(work, np.arange(1, batch_count) * work[-1] / batch_count, side="right")
    else:
        boundaries = offsets[max_shards:-1:max_shards]
    batches = []
    for first, last in pairwise(sorted({0, *boundaries.tolist(), len(work)})):
        batches.append(batch := list[Span]())
        for index in range(int(np.searchsorted(offsets, first, "right")) - 1, int(np.searchsorted(offsets, last))):
            start, stop = np.clip([first - offsets[index], last - offsets[index]], 0, len(word_counts[index])).tolist()
            batch.append(Span(shards[index], start, stop, int(word_counts[index][start:stop].sum())))
    return sorted(batches, key=lambda batch: -sum(span.word_count for span in batch))
