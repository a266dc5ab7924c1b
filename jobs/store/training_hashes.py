"""Truncated hashes of the training texts, by which `evaluate` recognizes them. They can confirm a guessed text."""

import numpy as np
import pyarrow as pa

from featurizers.hashing import hash_strings
from featurizers.saved.layout import RunFiles, parse_array, write_array
from jobs.corpus.history import HASH_VALUES_PER_ROW
from jobs.duplicates.text_bytes import TextBytes


def write_training_hashes(files: RunFiles, normalized_hashes: np.ndarray) -> None:
    """Write the sorted hashes, then their modulus. `normalized_hashes` is 0 for an empty text."""
    modulus = np.uint64(HASH_VALUES_PER_ROW * len(normalized_hashes))
    hashes = np.append(np.unique(normalized_hashes[normalized_hashes != 0] % modulus), modulus)
    write_array(files.training_hashes_file, hashes.astype(np.min_scalar_type(modulus)))


def read_training_hashes(files: RunFiles) -> np.ndarray | None:
    """Return the sorted hashes, or None for a run with --no-texts or of an earlier release, and for its exports."""
    file = files.training_hashes_file
    return files.parse_file(file, parse_array) if file.exists() else None


def find_training_texts(training_hashes: np.ndarray, texts: pa.Array) -> np.ndarray:
    """Return a mask of the `texts` that equal a training text, except for whitespace and typography.

    `texts` must be joined and truncated as in the run.
    """
    normalized = TextBytes.from_arrow(texts.cast(pa.large_string()).fill_null("")).normalize_texts()
    hashes = hash_strings(normalized) % np.uint64(training_hashes[-1])
    return training_hashes[np.searchsorted(training_hashes, hashes.astype(training_hashes.dtype))] == hashes
