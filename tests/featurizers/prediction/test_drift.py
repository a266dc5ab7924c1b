import numpy as np
import pytest

from featurizers.prediction.drift import BatchStatistics, describe_drift


def draw_statistics(random, row_count, outlier_share=0.035, confidence=0.8, class_shares=(0.5, 0.3, 0.2)):
    classes = random.choice(len(class_shares), row_count, p=class_shares)
    confidences = random.beta(4 * confidence, 4 * (1 - confidence), row_count)
    is_outlier = random.random(row_count) < outlier_share
    return BatchStatistics.from_predictions(classes, confidences, is_outlier, len(class_shares))


@pytest.mark.parametrize("class_count", [2, 500])
@pytest.mark.parametrize(("validation_count", "batch_count"), [(60, 10_000), (1_000, 100), (1_000, 10_000)])
def test_ordinary_batches_get_no_notice(class_count, validation_count, batch_count):
    random, shares = np.random.default_rng(0), np.full(class_count, 1 / class_count)
    for _ in range(30):
        validation, batch = (draw_statistics(random, x, class_shares=shares) for x in (validation_count, batch_count))
        assert describe_drift(validation, batch, range(class_count)) is None


def test_a_small_change_in_a_huge_batch_gets_no_notice():
    random = np.random.default_rng(0)
    batch = draw_statistics(random, 500_000, 0.05, 0.79, (0.45, 0.33, 0.22))
    assert describe_drift(draw_statistics(random, 50_000), batch, "abc") is None


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"outlier_share": 0.2}, "out of distribution"),
        ({"confidence": 0.7}, "mean confidence"),
        ({"class_shares": (0.3, 0.1, 0.6)}, "predicted as 'c'"),
    ],
)
def test_a_change_that_is_spread_over_chunks_is_named(change, expected):
    random = np.random.default_rng(0)
    batch = sum((draw_statistics(random, 25, **change) for _ in range(20)), BatchStatistics([0, 0, 0]))
    assert expected in describe_drift(draw_statistics(random, 2_000), batch, "abc")
