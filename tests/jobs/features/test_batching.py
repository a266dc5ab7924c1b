import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.corpus.builder import build_unlabelled_corpus
from jobs.corpus.corpus import Shard
from jobs.engines.resources import ActorPool, ResourceRequest
from jobs.features.batching import create_batches
from jobs.spec import DataSpec
from tests.support.corpora import write_csv

ON_GPUS = ResourceRequest(gpus=1, own_process=True)


def create_test_batches(word_counts, pool):
    shards = [Shard("all", n, np.arange(len(each)), sum(each)) for n, each in enumerate(word_counts)]
    return create_batches(shards, list(map(np.array, word_counts)), pool)


@given(st.lists(st.lists(st.integers(0, 3000), min_size=1, max_size=9), min_size=1, max_size=12), st.integers(1, 5))
def test_every_text_is_in_one_batch(word_counts, actor_count):
    for resources in (ResourceRequest(), ResourceRequest(own_process=True), ON_GPUS):
        spans = [
            span for batch in create_test_batches(word_counts, ActorPool(resources, actor_count)) for span in batch
        ]
        found = sorted((span.shard.number, text) for span in spans for text in range(span.start, span.stop))
        assert found == [(n, text) for n, each in enumerate(word_counts) for text in range(len(each))]


def test_small_data_is_shared_equally_and_a_gpu_gets_several_shards_at_once():
    batches = create_test_batches([[12] * 1600, [12] * 400], ActorPool(ON_GPUS, 8))
    assert [sum(span.word_count for span in batch) for batch in batches] == [3000] * 8
    assert list(map(len, create_test_batches([[200] * 3000] * 16, ActorPool(ON_GPUS, 1)))) == [4] * 4
    assert list(map(len, create_test_batches([[200] * 3000] * 3, ActorPool(ResourceRequest(own_process=True), 1)))) == [
        1,
        1,
        1,
    ]


def test_shards_are_balanced_by_words(tmp_path):
    texts = ["a b c d e f g h i j " * 50 + str(n) for n in range(3000)] + ["x" * 1000 + str(n) for n in range(1000)]
    corpus = build_unlabelled_corpus(DataSpec(str(write_csv(tmp_path / "data.csv", text=texts))), "tuned", None)
    first, second, _ = (shard.words for shard in corpus.shards)
    assert first == pytest.approx(second, rel=0.01)
    assert first < 700_000
