"""Build a corpus as `compare` does, and read back its staged rows."""

import numpy as np
import pyarrow.parquet as pq

from featurizers.storage.location import Location
from jobs.corpus.builder import build_labelled_corpus
from jobs.corpus.staging import stage_corpus
from jobs.spec import DataSpec


def build_corpus(path, recipe="tuned", **options):
    return build_labelled_corpus(DataSpec(str(path), **options), recipe, None)


def read_staged_rows(corpus, tmp_path, splits=("train", "test")):
    """Return the text and label of every row, in the order of the source."""
    stage_corpus(corpus, Location.from_path(tmp_path / "staged"), None)
    pairs = {}
    for name in splits:
        split, texts = corpus.splits[name], pq.read_table(tmp_path / "staged" / name)["text"].to_pylist()
        labels = corpus.task.default_rule.get_label_names(corpus.get_targets(split), np.array(corpus.labels, object))
        pairs |= dict(zip(split.rows, map(list, zip(texts, labels, strict=True)), strict=True))
    return [pairs[row] for row in sorted(pairs)]
