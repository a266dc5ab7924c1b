"""The cost of a method. Seconds are summed over workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from featurizers.models.model import Method
from featurizers.saved.layout import RunFiles
from featurizers.saved.shards import read_shard_metadata
from featurizers.storage.location import Location


@dataclass(frozen=True)
class Cost:
    featurize_seconds: float
    train_seconds: float
    texts_per_second: float
    dimensions: int
    bytes: int
    """Of the stored features and the classifier."""
    work: float | None = 0
    """`estimate_seconds` for all the run's texts. None if it is unknown, as for vectors that the user computed."""
    model_bytes: int = 0
    """Of the model and its fitted state, which prediction needs in addition to the classifier."""
    counts: dict[str, int] = field(default_factory=dict)
    """The sums of the encoder's counts, for `ModelDescription.list_count_notices`."""


def count_model_bytes(method: Method, files: RunFiles) -> int:
    model = method.model
    fitted = [files.get_vocabulary_path(name) for name in model.factory.list_vocabularies([method])]
    fitted += [files.get_weights_path(model.name)] * model.learns_weights
    return model.cost.count_file_bytes() + sum(file.get_info().size for file in fitted)


def compute_method_cost(
    directory: Location,
    train_shards: Sequence[str],
    test_shards: Sequence[str],
    test_row_count: int,
    fit_seconds: float,
    train_seconds: float,
    scoring_seconds: float,
) -> Cost:
    """Use the shards' own records, so that a resumed run reports the original times."""
    records = {
        name: record for name in [*train_shards, *test_shards] if (record := read_shard_metadata(directory / name))
    }
    return Cost(
        featurize_seconds=fit_seconds + sum(each.seconds for each in records.values()),
        train_seconds=train_seconds,
        texts_per_second=test_row_count / (sum(records[name].seconds for name in test_shards) + scoring_seconds),
        dimensions=records[train_shards[0]].dimensions,
        bytes=sum(file.get_info().size for file in directory.list_files(recursive=True)),
        counts=dict(sum((Counter(each.counts) for each in records.values()), Counter())),
    )


def compute_stack_cost(member_metadata: Sequence[dict[str, Any]], train_seconds: float) -> Cost:
    """Methods of one model share its pass over the texts, so only the slowest of them counts."""
    by_model: dict[str, list[Cost]] = {}
    for metadata in member_metadata:
        by_model.setdefault(metadata["model"]["name"], []).append(Cost(**metadata["cost"]))
    members = [cost for group in by_model.values() for cost in group]
    work = sum(max(cost.work or 0 for cost in group) for group in by_model.values())
    return Cost(
        featurize_seconds=sum(max(cost.featurize_seconds for cost in group) for group in by_model.values()),
        train_seconds=train_seconds + sum(cost.train_seconds for cost in members),
        texts_per_second=1 / sum(1 / min(cost.texts_per_second for cost in group) for group in by_model.values()),
        dimensions=sum(cost.dimensions for cost in members),
        bytes=sum(cost.bytes for cost in members),
        work=None if any(cost.work is None for cost in members) else work,
        model_bytes=sum(max(cost.model_bytes for cost in group) for group in by_model.values()),
    )
