import numpy as np
import pytest

from featurizers.models.precision import choose_precision


def choose_with_error(error, *, device="one", bfloat16_work=1, layer_weights=2**21, digest):
    return choose_precision(
        cache_key=(digest, "engine 1", device),
        layer_weights=layer_weights,
        product=lambda precision: lambda: sum(range(1000 * {"float32": 30, "bfloat16": bfloat16_work}[precision])),
        vectors=lambda precision: np.array([[1, 0], [1, error * (precision == "bfloat16")]]),
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"error": 0.009}, "bfloat16"),
        ({"error": 0.011}, "float32"),
        ({"error": np.nan}, "float32"),
        ({"error": 0, "bfloat16_work": 300}, "float32"),
        ({"error": 0, "layer_weights": 1000}, "float32"),
    ],
)
def test_bfloat16_must_be_both_faster_and_accurate(options, expected):
    assert choose_with_error(**options, digest=repr(options)) == expected


def test_the_precision_check_is_cached_per_device():
    assert [choose_with_error(0, digest="same"), choose_with_error(1, digest="same")] == ["bfloat16", "bfloat16"]
    assert choose_with_error(1, digest="same", device="another") == "float32"
