import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from featurizers import InputError
from featurizers.text.batches import convert_to_texts, convert_to_vectors

MATRIX = [[1.0, 2.5], [-3.0, 0.0]]


@pytest.mark.parametrize("column", [{"a": "b"}, np.array("a text"), pd.Series([1, 2], dtype="category")])
def test_non_text_columns_are_rejected(column):
    with pytest.raises(InputError, match="Expected"):
        convert_to_texts(column)


@pytest.mark.parametrize(
    "column",
    [MATRIX, np.array(MATRIX), pd.Series(list(np.array(MATRIX))), pl.Series(MATRIX), pa.array([[9.0], *MATRIX])[1:]],
)
def test_vectors_from_any_column(column):
    vectors = convert_to_vectors(column)
    assert (vectors.type, vectors.to_pylist()) == (pa.list_(pa.float32(), 2), MATRIX)


@pytest.mark.parametrize("column", [["a text"], [1.0, 2.0], [[1.0], [1.0, 2.0]], np.array([[np.nan]])])
def test_non_vector_columns_are_rejected(column):
    with pytest.raises(InputError):
        convert_to_vectors(column)


@pytest.mark.parametrize("container", [list, iter, np.array, lambda texts: pd.Series(texts, dtype=object)])
def test_a_lone_surrogate_becomes_the_replacement_character(container):
    assert convert_to_texts(container(["whole", "cut \ud83d", "é"])).to_pylist() == ["whole", "cut \ufffd", "é"]
