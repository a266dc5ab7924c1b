"""One method's scores in consecutive periods."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jobs.corpus.corpus import Corpus, format_date_range
from jobs.evaluation.evaluation import Interval, compute_wilson_interval
from jobs.splitting.time_splitter import assign_periods
from jobs.store.directory import RunDirectory
from jobs.tasks.metrics import MetricConfig, compute_all_metrics

_PERIOD_COUNTS = {"validation": 5, "test": 2}


@dataclass(frozen=True)
class PeriodScore:
    split: str
    """`validation` or `test`."""
    dates: str
    """The first and the last day."""
    rows: int
    scores: dict[str, float]
    """By metric."""
    accuracy_interval: Interval


@dataclass(frozen=True)
class TimeScores:
    """Of the recommended method."""

    periods: list[PeriodScore]
    random_split: dict[str, float] | None
    """By metric, on random folds of the training rows. None if it could not be estimated."""


def score_periods(corpus: Corpus, directory: RunDirectory, method: str, metrics: MetricConfig) -> Iterator[PeriodScore]:
    """Yield the periods of the validation rows, then those of the test rows. Rows without a date are in none."""
    train, test = corpus.splits["train"], corpus.splits["test"]
    splits = {"validation": train.select_rows(corpus.fold_set.validation_indices), "test": test}
    for name, split in splits.items():
        is_scored = ~np.isnat(split.dates) & (corpus.headline_mask if name == "test" else True)
        if not len(indices := np.flatnonzero(is_scored)):
            continue
        predicted = corpus.task.encode_labels(directory.read_scores(method, f"{name}_predicted"))
        periods = assign_periods(split.dates[indices], 1, _PERIOD_COUNTS[name])
        for rows in (indices[periods == period] for period in np.unique(periods)):
            outcomes = corpus.get_targets(split)[rows], predicted[rows]
            scores = compute_all_metrics(metrics, *outcomes)
            interval = compute_wilson_interval(metrics.find_correct_rows(*outcomes), split.group_ids[rows])
            yield PeriodScore(name, format_date_range(split.dates[rows]), len(rows), scores, interval)
