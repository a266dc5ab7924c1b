"""Read the data once, and keep hashes, sizes and the label of each row, but no text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.hashing import hash_strings, hash_vectors
from featurizers.storage.location import Location
from featurizers.threads import map_in_threads
from jobs.corpus.corpus import BYTES_PER_WORD
from jobs.duplicates.fingerprints import Fingerprints, compute_fingerprints
from jobs.duplicates.text_bytes import TextBytes
from jobs.formats.cells import cast_to_strings
from jobs.formats.read_options import ReadOptions, get_metadata
from jobs.inputs.column_selection import find_label_candidates
from jobs.inputs.columns import Columns, get_column, get_vector_column_name
from jobs.inputs.dates import DATE_DTYPE
from jobs.inputs.file_groups import FileGroup
from jobs.inputs.labels import MAX_CLASSES, Cell, check_class_count
from jobs.inputs.table_sample import TableSample
from jobs.splitting.rows import NEW

ROW_DTYPE = np.dtype(
    [(name, "u8") for name in ("text", "normalized", "id", "group")]
    + [(name, "i4") for name in ("copies", "bytes", "words", "work", "label")]
    + [("role", "i1"), ("corrected", "?")]
)
"""Hashes of the text, its normalized form, the id and the group (0: blank); the id of its set of duplicates; sizes;
the index of its labels (-1: none); its previous role; and whether --add corrected its label.
Each vector column adds a hash, and a date column `dates`."""

_LABEL_DELIMITERS = r"""[|;,/+#<>\[\](){}'"\s]+"""
_ANSWERS = ("accept", "reject", "ignore")


@dataclass
class ScanResult:
    row_dtype: np.dtype
    buffer: bytearray = field(default_factory=bytearray)
    """The buffer of `rows`. It grows in place, whereas concatenating arrays would hold every row twice."""
    fingerprints: list[Fingerprints] = field(default_factory=list)
    """Empty for unlabelled data."""
    cells: list[Cell] = field(default_factory=list)
    """The distinct values of the label columns."""
    rejected_count: int = 0
    """The number of rows whose label an annotator did not accept."""
    notices: set[str] = field(default_factory=set)
    label_candidates: set[tuple[str, str]] = field(default_factory=set)

    @property
    def rows(self) -> np.ndarray:
        return np.frombuffer(self.buffer, self.row_dtype)

    def append_result(self, other: "ScanResult") -> None:
        other.rows["label"][other.rows["label"] >= 0] += len(self.cells)
        self.buffer += other.buffer
        self.fingerprints += other.fingerprints
        self.cells += other.cells
        self.rejected_count += other.rejected_count
        self.notices |= other.notices
        self.label_candidates |= other.label_candidates


def scan_files(group: FileGroup, columns: Columns, options: ReadOptions) -> ScanResult:
    result, words = ScanResult(_create_row_dtype(columns)), set[str]()
    cells = dict[tuple[type, Cell], int]()  # keyed by type, as True == 1
    tables = columns.add_missing_columns(group.read_tables(options))
    for file, table, rows, fingerprints in map_in_threads(partial(_scan_table, columns), tables):
        result.notices.update(get_metadata(table, "notices").splitlines())
        if columns.label:
            result.label_candidates |= find_label_candidates(columns, TableSample(table, file))
            distinct, indices = columns.extract_labels(table, file)
            label_indices = [-1 if x is None else cells.setdefault((type(x), x), len(cells)) for x in distinct]
            is_rejected = _find_rejected_rows(table, columns)
            rows["label"] = np.where(is_rejected, -1, np.array(label_indices)[indices])
            result.rejected_count += int(is_rejected.sum())
            result.fingerprints.append(fingerprints)
            # Cells may be combinations or spellings of labels. The exact check follows their splitting and merging.
            if len(cells) > 2 * MAX_CLASSES:
                words.update(word for cell in distinct for word in re.split(_LABEL_DELIMITERS, str(cell)))
                check_class_count(len(words) // 4, columns.label)
        result.buffer += rows.tobytes()
    result.cells = [cell for _, cell in cells]
    return result


def merge_scans(scans: Iterable[ScanResult]) -> ScanResult:
    merged = next(others := iter(scans))
    for scan in others:
        merged.append_result(scan)
    return merged


def _create_row_dtype(columns: Columns) -> np.dtype:
    vector_fields = [(get_vector_column_name(name), "u8") for name in columns.vectors]
    return np.dtype(ROW_DTYPE.descr + vector_fields + ([("dates", DATE_DTYPE, 2)] if columns.date else []))


def _scan_table(
    columns: Columns, item: tuple[Location, pa.Table, int]
) -> tuple[Location, pa.Table, np.ndarray, Fingerprints]:
    file, table, first_row = item
    texts = columns.extract_texts(table, file, first_row)
    rows = np.zeros(len(table), _create_row_dtype(columns))
    rows["role"] = NEW
    text_bytes = TextBytes.from_arrow(texts)
    fingerprints = compute_fingerprints(text_bytes)
    rows["text"], rows["normalized"] = hash_strings(texts), hash_strings(text_bytes.normalize_texts())
    token_counts = text_bytes.count_spaces() + (rows["normalized"] != 0)
    rows["bytes"] = np.diff(text_bytes.offsets)
    rows["words"] = np.where(fingerprints.word_counts > 2 * token_counts, fingerprints.word_counts, token_counts)
    # Work is proportional to the word count. The byte count bounds the shard size for texts with few spaces.
    rows["work"] = np.maximum(BYTES_PER_WORD * token_counts, rows["bytes"])
    if columns.id:
        rows["id"] = hash_strings(cast_to_strings(get_column(table, columns.id, file)))
    if columns.group:
        rows["group"] = hash_strings(pc.utf8_trim_whitespace(cast_to_strings(get_column(table, columns.group, file))))
    if columns.date:
        rows["dates"] = columns.extract_dates(table, file)
    for name, lists in columns.extract_vectors(table, file, first_row).items():
        rows[name] = hash_vectors(lists)
    return file, table, rows, fingerprints


def _find_rejected_rows(table: pa.Table, columns: Columns) -> np.ndarray:
    """Return a mask of the rows whose `answer`, in a Prodigy export, does not accept the suggested label."""
    if "answer" in table.column_names and "answer" not in columns.names:
        answers = cast_to_strings(table["answer"].combine_chunks()).fill_null(_ANSWERS[0])
        if pc.all(pc.is_in(answers, pa.array(_ANSWERS))).as_py():
            return pc.not_equal(answers, _ANSWERS[0]).to_numpy(zero_copy_only=False)
    return np.zeros(len(table), bool)
