"""What a finished run records for its next update: each row's role and labels, and the scores so far."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featurizers.hashing import hash_strings
from featurizers.prediction.decision_rule import Targets
from featurizers.storage.checksums import report_parse_errors
from featurizers.storage.location import Location
from jobs.corpus.corpus import Corpus
from jobs.splitting.rows import ADDED, NEW, TEST, scramble_hashes
from jobs.tasks.classes import compute_class_key

HASH_VALUES_PER_ROW = 10_000
"""Of a short hash. One other text in this many matches, so trying every card number does not reveal the real one."""
REMEMBERED_OPTIONS = (
    "label_separator",
    "multi_label",
    "similar_labels",
    "split_by",
    "date_column",
    "date_format",
    "sheet",
    "no_header",
    "limit",
    "seed",
)
"""The fields of `DataSpec` that an update keeps, unless its command gives them."""


@dataclass(frozen=True)
class History:
    """The field names are stored keys."""

    rows: pa.Table
    """`text` and `key` (which also covers the group) are hashes, as is `labels`. `role` is as in `RowMetadata`.
    `predicted` holds the recommended method's class keys for the test rows that were scored."""
    hash_modulus: int
    options: dict[str, Any]
    """The values of `REMEMBERED_OPTIONS`."""
    split_strategy: str
    methods: list[str]
    scores: list[dict[str, Any]]
    """An entry for each version of the data."""
    update: dict[str, Any] | None
    """The last one."""

    @classmethod
    def from_corpus(cls, corpus: Corpus, predicted: Targets, no_texts: bool, **other_fields: Any) -> History:
        """`predicted` is for all test rows. With `no_texts`, the hashes are short."""
        train, test = corpus.splits["train"], corpus.splits["test"]
        records = np.concatenate([train.records, test.records])
        modulus = HASH_VALUES_PER_ROW * len(records) if no_texts else 2**64 - 1
        roles = np.where(train.records["role"] == ADDED, ADDED, corpus.fold_numbers)
        class_keys = pa.array(map(compute_class_key, corpus.classes), pa.string()).take(predicted.indices)
        row_starts = np.pad(predicted.indptr, (len(train), 0)).astype(np.int32)
        is_scored = np.pad(corpus.headline_mask, (len(train), 0))
        rows = {
            "text": records["normalized"] % np.uint64(modulus),
            "key": _compute_row_keys(records, modulus),
            "labels": _hash_labels(corpus, records),
            "role": np.append(roles, np.full(len(test), TEST)).astype(np.int8),
            "predicted": pa.ListArray.from_arrays(row_starts, class_keys, mask=pa.array(~is_scored)),
        }
        return cls(pa.table(rows), modulus, split_strategy=corpus.split_strategy, **other_fields)

    @classmethod
    def read_file(cls, file: Location) -> History | None:
        if not file.exists():
            return None
        content = file.read_buffer()
        with report_parse_errors(file):
            table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
            return cls(table, **json.loads(table.schema.metadata[b"embedpool"]))

    def write_file(self, file: Location) -> None:
        entries = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        table = self.rows.replace_schema_metadata({"embedpool": json.dumps(entries)})
        pq.write_table(table, sink := pa.BufferOutputStream(), use_dictionary=False, write_page_checksum=True)
        content = sink.getvalue()
        if not (file.exists() and file.read_buffer() == content):
            file.write_bytes(content)

    def find_rows(self, records: np.ndarray, selection: np.ndarray) -> np.ndarray:
        """Return, for each of `records`, the index of the first row of the mask `selection` with its key, or -1."""
        keys, first = np.unique(self.rows["key"].to_numpy()[selection], return_index=True)
        requested = _compute_row_keys(records, self.hash_modulus)
        indices = np.append(np.flatnonzero(selection)[first], -1)[np.searchsorted(keys, requested)]
        return np.where(self.rows["key"].to_numpy()[indices] == requested, indices, -1)

    def find_roles(self, records: np.ndarray, has_given_test: bool) -> np.ndarray:
        """Return the roles that still apply. An added text stays one, even after it is copied into the data."""
        roles = self.rows["role"].to_numpy()
        keeps_split = has_given_test or self.split_strategy == "random"
        return np.append(roles, NEW)[self.find_rows(records, keeps_split | (roles == ADDED))]

    def count_changes(self, corpus: Corpus) -> tuple[int, int, int]:
        """Return the numbers of added, removed and relabelled rows."""
        records = np.concatenate([split.records for split in corpus.splits.values()])
        old, new = self.rows["text"].to_numpy(), records["normalized"] % np.uint64(self.hash_modulus)
        common_count = _count_common(old, new)
        same_count = _count_common(old + self.rows["labels"].to_numpy(), new + _hash_labels(corpus, records))
        return len(new) - common_count, len(old) - common_count, common_count - same_count


def _compute_row_keys(records: np.ndarray, modulus: int) -> np.ndarray:
    return (records["normalized"] + scramble_hashes(records["group"], 0, 0)) % np.uint64(modulus)


def _hash_labels(corpus: Corpus, records: np.ndarray) -> np.ndarray:
    hashes = hash_strings(pa.array(map(compute_class_key, corpus.labels), pa.string()))
    return (corpus.label_sets.astype(np.uint64) @ hashes)[records["label"]]


def _count_common(first: np.ndarray, second: np.ndarray) -> int:
    """Return the size of the intersection of two multisets."""
    (first_values, first_counts), (values, counts) = (np.unique(x, return_counts=True) for x in (first, second))
    _, first_indices, indices = np.intersect1d(first_values, values, assume_unique=True, return_indices=True)
    return int(np.minimum(first_counts[first_indices], counts[indices]).sum())
