import tracemalloc

import numpy as np

from featurizers.features import CONCAT_WORDS, Sequences


def test_scoring_sequences_needs_memory_for_only_a_few_score_matrices():
    random = np.random.default_rng(0)
    features = Sequences(random.random((50, 4), np.float32), random.integers(50, size=(500, CONCAT_WORDS)))
    weights = random.random((features.shape[1], 77), np.float32)
    tracemalloc.start()
    try:
        scores = features @ weights
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(scores, features.toarray() @ weights, rtol=1e-5)
    assert peak_bytes < 5 * scores.nbytes
