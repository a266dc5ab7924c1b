"""Compare the recommended classifiers before and after an update, on the test rows that both have."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from featurizers.prediction.decision_rule import Targets, stack_label_sets
from jobs.corpus.corpus import Corpus
from jobs.corpus.history import History
from jobs.evaluation.evaluation import Interval
from jobs.evaluation.resampling import resample_deficits
from jobs.tasks.classes import compute_class_key
from jobs.tasks.metrics import MetricConfig, match_columns, score_predictions


@dataclass(frozen=True)
class Update:
    """The field names are keys of results.json. Scores are in the ranking metric, against today's labels."""

    added: int
    removed: int
    relabelled: int
    previous_method: str
    test_rows: int
    """The number of test rows that both versions of the data have."""
    outcome: Literal["better", "worse", "inconclusive"] = "inconclusive"
    before: float | None = None
    after: float | None = None
    difference: float = 0
    interval: Interval = (-1, 1)
    """Of `difference`, with 95% confidence, from a paired bootstrap."""


def compare_classifiers(history: History, corpus: Corpus, predicted: Targets, metrics: MetricConfig) -> Update:
    """`predicted` is the new classifier's, for all test rows."""
    test, stored = corpus.splits["test"], history.rows["predicted"].combine_chunks()
    indices = history.find_rows(test.records, stored.is_valid().to_numpy(zero_copy_only=False))
    rows = np.flatnonzero((indices >= 0) & corpus.headline_mask)
    update = Update(*history.count_changes(corpus), history.scores[-1]["method"], len(rows))
    label_indices = {compute_class_key(label): index for index, label in enumerate(corpus.labels)}
    old_sets = [
        [label_indices.setdefault(key, len(label_indices)) for key in keys]  # a class may no longer exist
        for keys in stored.take(indices[rows]).to_pylist()
    ]
    if not len(rows) or not (corpus.label_separator or set(map(len, old_sets)) == {1}):
        return update
    old = stack_label_sets(old_sets, len(label_indices))
    targets, new = (match_columns(each[rows], old) for each in (corpus.get_targets(test), predicted))
    before, after = (score_predictions(metrics, targets, each) for each in (old, new))
    loss, gain = (
        float(np.quantile(resample_deficits(targets, test.group_ids[rows], *pair, metrics), 0.975)) / 100
        for pair in ((old, new), (new, old))
    )
    outcome: Any = "better" if loss < 0 else "worse" if gain < 0 else "inconclusive"
    return replace(
        update, outcome=outcome, before=before, after=after, difference=after - before, interval=(-loss, gain)
    )
