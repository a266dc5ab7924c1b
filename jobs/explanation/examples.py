"""Select rows for manual review: rows with likely label errors, and the most confident test errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from featurizers.prediction.decision_rule import Targets, create_targets, get_entries
from jobs.corpus.corpus import Corpus, Split
from jobs.corpus.staging import read_row_texts
from jobs.evaluation.evaluation import ScoredRows
from jobs.formats.cells import cast_to_strings
from jobs.store.directory import RunDirectory

_MAX_SHOWN_ROWS = 10


@dataclass(frozen=True)
class Example:
    split: str
    row: int
    id: str | None
    group_id: int
    label: str
    predicted: str
    """Like `label`, as a cell of a label column."""
    confidence: float
    text: str = ""
    terms: Sequence[tuple[str, float]] = ()
    """Each term's contribution to the score of the predicted class."""


@dataclass(frozen=True)
class Examples:
    """The examples that the report shows."""

    suspects: Sequence[Example] = ()
    mistakes: Sequence[Example] = ()


def find_suspects(directory: RunDirectory, corpus: Corpus, method: str) -> list[Example]:
    """Return the rows whose held-out scores contradict their labels. A test set that the user gave is not checked."""
    task, (train, test), suspects = corpus.task, corpus.splits.values(), []
    checked = [("validation", train, corpus.fold_set.validation_indices), ("test", test, np.arange(len(test)))]
    for name, split, rows in checked[: 1 if corpus.split_strategy == "given" else 2]:
        targets = corpus.get_targets(split)[rows]
        known = np.flatnonzero(targets[:, len(corpus.classes) :].sum(axis=1) == 0)
        scores, predicted = (directory.read_scores(method, key)[known] for key in (name, f"{name}_predicted"))
        scored = ScoredRows(
            targets[known][:, : len(corpus.classes)], scores, task.encode_labels(predicted), known, task.default_rule
        )
        indices, suggested, confidence = task.find_suspects(scored.log_probabilities, scored.targets, scored.predicted)
        suspects += _create_examples(directory, corpus, split, rows[known[indices]], suggested, confidence)
    return sorted(suspects, key=lambda suspect: -suspect.confidence)


def find_mistakes(directory: RunDirectory, corpus: Corpus, method: str) -> list[Example]:
    """Return the most confident wrong labels that are predicted for the test rows."""
    test, confidence = corpus.splits["test"], directory.read_scores(method, "test_probability")
    rows, classes = corpus.task.encode_labels(directory.read_scores(method, "test_predicted")).nonzero()
    errors = np.flatnonzero(~get_entries(corpus.get_targets(test), rows, classes))
    errors = errors[np.argsort(-confidence[errors], kind="stable")]
    predicted = create_targets(classes[errors], len(corpus.classes))
    return select_shown_examples(_create_examples(directory, corpus, test, rows[errors], predicted, confidence[errors]))


def add_texts(examples: Sequence[Example], directory: RunDirectory, corpus: Corpus) -> list[Example]:
    texts = {}
    for name, split in corpus.splits.items():
        rows = np.array([example.row for example in examples if example.split == name], int)
        texts[name] = iter(read_row_texts(rows, split.shards, directory.corpus_directory).to_pylist())
    return [replace(example, text=next(texts[example.split])) for example in examples]


def select_shown_examples(examples: Sequence[Example]) -> list[Example]:
    """Return the first few, and only one of each group, so that duplicates do not fill the list."""
    first_examples: dict[tuple[str, int], Example] = {}
    for example in examples:
        first_examples.setdefault((example.split, example.group_id), example)
    return list(first_examples.values())[:_MAX_SHOWN_ROWS]


def _create_examples(
    directory: RunDirectory,
    corpus: Corpus,
    split: Split,
    indices: np.ndarray,
    predicted: Targets,
    confidence: np.ndarray,
) -> list[Example]:
    ids = [None] * len(indices)
    if corpus.columns.id:
        shards = ((directory.corpus_directory / shard.name).read_table(["id"])["id"] for shard in split.shards)
        ids = pa.chunked_array([cast_to_strings(part.combine_chunks()) for part in shards]).take(indices).to_pylist()
    rows, group_ids = split.rows[indices].tolist(), split.group_ids[indices].tolist()
    labels = map(corpus.format_labels, (corpus.get_targets(split)[indices], predicted))
    return list(map(partial(Example, split.name), rows, ids, group_ids, *labels, confidence.tolist()))
