"""After the data has changed, a pretrained model encodes only the new texts."""

import os
import shutil
import signal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xxhash

from featurizers import FastText, read_features
from featurizers.saved.shards import ShardMetadata, read_shard, write_shard
from featurizers.storage.location import Location
from jobs.engines.local import LocalEngine
from jobs.features import cache
from jobs.store.artifacts import EncoderKey
from tests.support.commands import get_modification_times, run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.counting import pop_encoded_texts, register_recording_model

TEXTS, LABELS = generate_tickets(130)
OLD, NEW = range(100), range(100, 130)
SHUFFLED = np.random.default_rng(0).permutation(range(10, 130))


@pytest.fixture
def model(fasttext_model, tmp_path):
    return shutil.copy(fasttext_model, tmp_path / "model.bin")


@pytest.fixture
def run_on_rows(model, tmp_path):
    """Return a function that runs a command on the rows at `indices`, and returns the texts that were encoded."""

    def run_command(command, indices, poolings, *options, labels=LABELS, before=register_recording_model, status=0):
        columns = {"key": indices, "text": [TEXTS[n] for n in indices], "label": [labels[n] for n in indices]}
        arguments = [command, write_csv(tmp_path / "data.csv", **columns), "--id-column", "key", "--fasttext", model]
        arguments += ["--methods", ",".join(f"fasttext-{name}" for name in poolings.split()), "--out", tmp_path / "run"]
        run_embedpool(*arguments, "--overwrite", *options, before=before, status=status)
        return pop_encoded_texts(model)

    return run_command


def list_texts(indices):
    return sorted(TEXTS[index] for index in indices)


def kill_at_call(owner, name):
    register_recording_model()
    setattr(owner, name, lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))


def test_only_new_texts_are_encoded_whatever_their_label_and_position(run_on_rows, model, tmp_path):
    assert run_on_rows("compare", OLD, "mean concat") == list_texts(OLD)
    assert run_on_rows("compare", SHUFFLED, "mean concat", labels=LABELS[::-1]) == list_texts(NEW)
    assert run_on_rows("compare", SHUFFLED[::-1], "mean concat", "--seed", 1) == []
    for split in ("train", "test"):
        table = pd.read_parquet(tmp_path / f"run/features/fasttext-mean/{split}")
        texts = [TEXTS[index] for index in SHUFFLED[::-1][table["row"]]]
        assert table["id"].tolist() == list(map(str, SHUFFLED[::-1][table["row"]]))
        assert table["text_hash"].tolist() == [xxhash.xxh3_64_intdigest(text.encode()) for text in texts]
        for pooling in ("mean", "concat"):
            features = read_features(tmp_path / "run", f"fasttext-{pooling}", split)[1]
            np.testing.assert_allclose(features, FastText(model, pooling).fit_transform(texts), atol=1e-6)
    assert not get_modification_times(tmp_path / "run/work")


@pytest.mark.parametrize(
    ("poolings", "options"), [("mean idf", []), ("mean", ["--recipe", "plain"]), ("mean", ["--truncate", 9])]
)
def test_another_encoder_key_or_input_misses(run_on_rows, poolings, options):
    run_on_rows("featurize", OLD, poolings)
    assert len(run_on_rows("featurize", SHUFFLED, poolings, *options)) == len(SHUFFLED)


def test_fitted_state_that_is_reused_hits(run_on_rows, tmp_path):
    run_on_rows("featurize", range(130), "idf sif")
    reuse = ["--reuse", fitted := (tmp_path / "run").rename(tmp_path / "fitted")]
    run_on_rows("featurize", OLD, "idf sif", *reuse)
    assert run_on_rows("featurize", SHUFFLED, "idf sif", *reuse) == list_texts(NEW)
    for method in ("fasttext-idf", "fasttext-sif"):
        expected = read_features(fitted, method, "all")[1][SHUFFLED]
        np.testing.assert_allclose(read_features(tmp_path / "run", method, "all")[1], expected, atol=1e-6)


def test_a_killed_run_encodes_no_text_twice_and_no_texts_deletes_its_cache(run_on_rows, tmp_path):
    run_on_rows("compare", OLD, "mean max")
    run_killed = partial(run_on_rows, "compare", SHUFFLED, "mean max", status=-signal.SIGKILL)
    assert run_killed(before=partial(kill_at_call, cache.FeatureCache, "find_missing")) == []
    assert run_killed(before=partial(kill_at_call, cache.FeatureCache, "copy_features")) == list_texts(NEW)
    assert get_modification_times(tmp_path / "run/work/cache/fasttext-max")
    assert run_on_rows("compare", SHUFFLED, "mean", "--no-texts") == []
    assert not get_modification_times(tmp_path / "run/work") | get_modification_times(tmp_path / "run/features")


@pytest.mark.parametrize("defect", ["no text_hash", "flipped bit"])
def test_an_unusable_cached_shard_misses(run_on_rows, tmp_path, defect):
    run_on_rows("featurize", OLD, "mean")
    before = partial(kill_at_call, cache.FeatureCache, "find_missing")
    run_on_rows("featurize", SHUFFLED, "mean", before=before, status=-signal.SIGKILL)
    (shard,) = get_modification_times(tmp_path / "run/work/cache")
    if defect == "no text_hash":
        pq.write_table(pq.read_table(shard).drop_columns("text_hash"), shard)
    else:
        (content := bytearray(shard.read_bytes()))[2000] ^= 1
        shard.write_bytes(content)
    assert run_on_rows("featurize", SHUFFLED, "mean") == list_texts(SHUFFLED)


def test_reads_grow_about_linearly_with_the_shards_even_if_the_rows_are_shuffled(tmp_path, monkeypatch):
    key, read_full_shard, reads = EncoderKey((), "", ()), cache.read_full_shard, []
    monkeypatch.setattr(cache, "read_full_shard", lambda shard: reads.append(shard) or read_full_shard(shard))

    def count_reads(shard_count, reorder):
        directory, hashes = (
            Location.from_path(tmp_path / f"{shard_count}-{reorder.__name__}"),
            np.arange(200 * shard_count),
        )
        feature_cache = cache.FeatureCache(directory / "cache", key, LocalEngine())
        for part in np.split(hashes.astype(np.uint64), shard_count):
            metadata = ShardMetadata("", 0, 1, encoder_key=key.digest)
            write_shard(
                feature_cache.allocate_shard("0.parquet"), part, np.float32(part)[:, None], metadata, None, part
            )
        parts = np.split(reorder(hashes).astype(np.uint64), shard_count)
        tasks = [cache.CopyTask(directory / f"{index}.parquet", part) for index, part in enumerate(parts)]
        reads.clear()
        feature_cache.copy_features(tasks, "", directory / "scratch")
        for task in tasks:
            assert read_shard(task.output)[1].ravel().tolist() == task.text_hashes.tolist()
        return len(reads)

    assert count_reads(80, lambda hashes: np.roll(hashes, 7)) == 3 * 80
    assert count_reads(80, np.random.default_rng(0).permutation) <= 20 * 80
