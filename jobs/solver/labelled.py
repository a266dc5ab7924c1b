"""A split's labels, and the reader of the feature shards that belong to them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from featurizers.features import Features
from featurizers.prediction.decision_rule import Targets
from featurizers.saved.shards import read_shard
from featurizers.storage.location import Location
from featurizers.text.words import compute_offsets
from jobs.corpus.corpus import Split


@dataclass(frozen=True)
class LabelledShards:
    names: list[str]
    starts: list[int]
    """Each shard's first index in `rows`, then `len(rows)`."""
    rows: np.ndarray
    targets: Targets
    group_ids: np.ndarray

    @classmethod
    def from_split(cls, split: Split, targets: Targets) -> "LabelledShards":
        starts = compute_offsets(np.array([len(shard.rows) for shard in split.shards])).tolist()
        return cls([shard.name for shard in split.shards], starts, split.rows, targets, split.group_ids)

    def read_shards(self, directory: Location) -> Iterator[Features]:
        return (self.read_shard(directory, index) for index in range(len(self.names)))

    def read_shard(self, directory: Location, index: int) -> Features:
        """Return one shard's features, in the order of `rows`."""
        actual, features = read_shard(directory / self.names[index])
        expected, order = self.rows[self.starts[index] : self.starts[index + 1]], np.argsort(actual)
        if not np.array_equal(actual[order], expected):
            raise AssertionError(f"{directory / self.names[index]} does not contain each of its rows exactly once")
        return features if np.array_equal(actual, expected) else features[order]
