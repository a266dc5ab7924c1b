"""Read fastText's own `.bin` format without loading its matrix."""

import re
import struct
from itertools import islice
from operator import itemgetter

import numpy as np
import pyarrow as pa

from featurizers.models.fasttext.model import MappedModel
from featurizers.text.word_index import WordIndex

MAGIC = struct.pack("<i", 793712314)
"""The first bytes of every `.bin` and `.ftz` file."""

_HEADER = struct.Struct("<4x13i8x3i2q")
_ENTRY = re.compile(rb"([^\0]*)\0.{9}", re.DOTALL)  # a word, its count and its entry type
_MATRIX_HEADER = struct.Struct("<?2q")
_SUPERVISED = 3


def read_dictionary(file: np.ndarray) -> tuple[WordIndex, int]:
    """Return a file's words, and the byte at which they end."""
    *_, entries, words, _, _, pruned = _unpack_struct(_HEADER, file)
    matches = islice(_ENTRY.finditer(file.data, _HEADER.size), entries)
    spellings = pa.array(list(map(itemgetter(1), matches)), pa.large_binary())  # some are not valid UTF-8
    end = _HEADER.size + spellings.total_values_length + 10 * entries + 8 * max(pruned, 0)
    return WordIndex.from_words(spellings[:words]), end


def parse_binary(file: np.ndarray, dictionary: tuple[WordIndex, int] | None = None) -> MappedModel | None:
    """Return the model in the bytes of a `.bin` file, or None if it is quantised."""
    header = _unpack_struct(_HEADER, file)
    version, dimension, *_, architecture, buckets, shortest, longest, _, _, words, _, _, _ = header
    index, start = dictionary or read_dictionary(file)
    quantised, rows, columns = _unpack_struct(_MATRIX_HEADER, file[start:])
    if quantised:
        return None
    matrix = file[start + _MATRIX_HEADER.size :][: 4 * rows * columns]
    if (rows, columns) != (words + buckets, dimension) or len(matrix) < 4 * rows * columns:
        raise ValueError("the file is cut short")
    no_ngrams = not buckets or (version == 11 and architecture == _SUPERVISED)
    return MappedModel(index, matrix.reshape(rows, -1), range(max(shortest, 1), 0 if no_ngrams else longest + 1))


def _unpack_struct(layout: struct.Struct, byte_values: np.ndarray) -> tuple[int, ...]:
    if len(byte_values) < layout.size:
        raise ValueError("the file is cut short")
    return layout.unpack_from(byte_values.data)
