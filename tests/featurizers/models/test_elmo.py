import json
import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from featurizers import Elmo, InputError
from featurizers.models import precision
from featurizers.models.elmo import loading, module
from featurizers.models.elmo.engine import backend, cpu_engine, device_pooling, gpu_engine, packing
from featurizers.models.elmo.engine.base import Engine
from featurizers.models.elmo.engine.products import PackedProducts, create_fastest_products
from featurizers.models.elmo.model_type import ElmoModel, encode_probes
from featurizers.models.elmo.module import ModuleGraph, read_module
from featurizers.models.embedder import Embedder
from featurizers.models.encoder import FittedState
from featurizers.models.model import TextSize
from featurizers.models.precision import compute_relative_error
from featurizers.prediction.linear import Linear
from featurizers.text.batches import convert_to_texts
from tests.support.corpora import generate_tickets

TEXTS = [
    *generate_tickets(70)[0],
    "Naïve 映画 😀\ttab\nbreak  two spaces",
    "x" * 47 + " " + "y" * 48 + " " + "z" * 49 + " " + "é" * 40 + " elevenchars twelve-chars",
    " ".join(" ".join(generate_tickets(200)[0]).split()[:140]),
    "one",
]


@cache
def create_module(directory):
    return tf.saved_model.load(str(directory), tags=[])


def run_module(directory, texts):
    outputs = create_module(directory).signatures["default"](tf.constant(texts))
    return {name: value.numpy() for name, value in outputs.items()}


def open_engine(source, precision="float32"):
    engine = Elmo(source, precision=precision).fit([]).spec_.factory.get_word_model(FittedState())
    assert isinstance(engine, Engine)
    return engine


def encode_on_engine(source, texts, pooling="native", recipe="plain", precision="float32"):
    open_engine(source, precision)
    return Elmo(source, pooling, recipe, precision).fit_transform(texts)


def encode_poolings(engine, texts, poolings, recipe="plain"):
    """Return the features of all `poolings`, computed in one pass."""
    features = Embedder(engine, ElmoModel("elmo").list_methods(poolings), recipe, FittedState()).encode_texts(
        convert_to_texts(texts)
    )
    return [each.toarray() if name == "elmo-concat" else each for name, each in features.items()]


@pytest.mark.parametrize(("name", "longest"), [("tiny", 150), ("hot", 2500)])
def test_equals_the_module(elmo_modules, name, longest):
    # Two calls, or the module would pad every text to the longest.
    groups = TEXTS, [" ".join(" ".join(generate_tickets(200)[0]).split()[:longest])]
    outputs = [run_module(elmo_modules / name, texts) for texts in groups]
    words = [x[:length] for each in outputs for x, length in zip(each["elmo"], each["sequence_len"], strict=True)]
    assert max(map(len, words)) == longest
    means = np.concatenate([each["default"] for each in outputs])
    expected = {
        "native": means,
        "mean": means,
        "median": [np.median(vectors, axis=0) for vectors in words],
        "pmeans": [np.hstack([vectors.mean(axis=0), vectors.min(axis=0), vectors.max(axis=0)]) for vectors in words],
        "concat": [np.pad(vectors[:100], [(0, 100 - len(vectors[:100])), (0, 0)]).ravel() for vectors in words],
    }
    found = encode_poolings(open_engine(elmo_modules / name), groups[0] + groups[1], expected)
    for actual, reference in zip(found, expected.values(), strict=True):
        np.testing.assert_allclose(actual, reference, atol=1e-4)


def test_tuned_keeps_the_layers_apart(elmo_modules):
    expected = run_module(elmo_modules / "hot", ["It is late , again !"])
    (f1, b1), (f2, b2) = (np.split(expected[name][0].mean(axis=0), 2) for name in ("lstm_outputs1", "lstm_outputs2"))
    layers = np.concatenate([expected["word_emb"][0].mean(axis=0), f1, f2, b1, b2])
    for pooling, reference in {"mean": layers, "native": expected["default"][0]}.items():
        actual = encode_on_engine(elmo_modules / "hot", ["It is late, again!"], pooling, "tuned")
        np.testing.assert_allclose(actual[0], reference, atol=1e-4)


def test_a_vector_depends_neither_on_its_batch_nor_on_the_order(elmo_modules):
    together = encode_on_engine(elmo_modules / "hot", TEXTS)
    np.testing.assert_allclose(encode_on_engine(elmo_modules / "hot", TEXTS[::-1])[::-1], together, atol=1e-5)
    for index in (0, 70, 73):
        np.testing.assert_allclose(
            encode_on_engine(elmo_modules / "hot", [TEXTS[index]])[0], together[index], atol=1e-5
        )


def test_empty_texts_give_zeros(elmo_modules):
    assert encode_on_engine(elmo_modules / "tiny", ["", "a", " ", None]).any(axis=1).tolist() == [
        False,
        True,
        False,
        False,
    ]
    assert encode_on_engine(elmo_modules / "tiny", []).shape == (0, 32)


def test_a_module_that_differs_is_run_by_its_own_graph(elmo_modules, monkeypatch):
    with pytest.warns(UserWarning, match="its own graph is used"):
        elmo = Elmo(elmo_modules / "boundary", "native", "plain").fit(TEXTS)
    monkeypatch.setattr(module, "PADDED_WORDS", 600)
    features = elmo.transform([*TEXTS, ""])
    np.testing.assert_allclose(features[:-1], run_module(elmo_modules / "boundary", TEXTS)["default"], atol=1e-5)
    assert not features[-1].any()
    assert abs(features[:-1] - encode_on_engine(elmo_modules / "tiny", TEXTS)).max() > 1e-3


def test_a_module_that_counts_padding_in_its_default_output_passes_the_check(elmo_modules):
    texts = ["No", "the refund was late"]
    padded, right = (run_module(elmo_modules / name, texts)["default"] for name in ("padded", "tiny"))
    assert compute_relative_error(padded, right) > 0.1
    np.testing.assert_allclose(encode_on_engine(elmo_modules / "padded", texts), right, atol=1e-5)


def test_a_modules_graph_runs_without_tf32(elmo_modules):
    """A CPU has no TF32, so this looks at the switch that a GPU's kernels read."""
    graph, rounding, is_on = (
        ModuleGraph(elmo_modules / "tiny"),
        [],
        tf.config.experimental.tensor_float_32_execution_enabled,
    )
    signature = graph.signature
    graph.signature = lambda texts: rounding.append(is_on()) or signature(texts)
    encode_poolings(graph, ["a b"], ["native"])
    assert rounding == [False]
    assert is_on()


@pytest.mark.parametrize("changed", ["get_engine_name", "get_device_name"])
def test_a_check_is_made_again_for_another_engine_or_device(elmo_modules, monkeypatch, changed):
    def needs_own_graph():
        return loading.Loader("tiny", elmo_modules / "tiny", digest).needs_own_graph(encode_probes)

    digest = Elmo(elmo_modules / "tiny").fit([]).spec_.digest
    monkeypatch.delattr(module, "ModuleGraph")
    assert not needs_own_graph()
    monkeypatch.setattr(loading, changed, lambda: f"not {getattr(backend, changed)()}")
    with pytest.raises(ImportError, match="ModuleGraph"):
        needs_own_graph()


def test_equals_the_bilm_fixture(test_data):
    directory = test_data / "bilm-fixture"
    sentences = [group[0] for group in json.loads((directory / "lm_embeddings_sentences.json").read_text())]
    elmo = Elmo(directory, "mean", "plain", "float32").fit(sentences)
    engine = elmo.spec_.factory.get_word_model(FittedState())
    assert isinstance(engine, Engine)
    words = engine.split_texts(convert_to_texts(sentences), "plain")
    layers = np.full((len(words.ids), engine.get_dimension("layers")), np.nan)
    for block in engine.embed_words(words, ["layers"]):
        layers[block.layout.tokens, block.columns] = block.host_vectors[block.layout.rows]
    for number, span in enumerate(words.iterate_spans()):
        with h5py.File(directory / f"lm_embeddings_{number}.hdf5") as file:
            _, _, forward, _, backward = np.hsplit(layers[span], 5)
            np.testing.assert_allclose([forward, backward], file["0"][()], atol=1e-5)


def test_bfloat16_stays_within_a_percent(elmo_modules):
    for source in ("untrained:small", elmo_modules / "tiny"):
        exact, rounded = (encode_on_engine(source, TEXTS[:4], precision=each) for each in ("float32", "bfloat16"))
        assert 0 < compute_relative_error(rounded, exact) < 0.01


@pytest.fixture
def small_gpu_shapes(monkeypatch):
    monkeypatch.setattr(device_pooling, "SORTED_WORDS", 128)
    monkeypatch.setattr(device_pooling, "MAX_WORDS_HELD", 300)
    monkeypatch.setattr(packing, "MAX_WORDS_HELD", 300)
    for name, value in {"LANE_COUNTS": (4, 16), "RUN_WORDS": 128, "ENCODED_WORDS": 64}.items():
        monkeypatch.setattr(gpu_engine, name, value)


def test_the_gpu_engine_gives_a_cpus_values_and_fetches_no_block_whole(elmo_modules, monkeypatch, small_gpu_shapes):
    monkeypatch.setattr(device_pooling.DeviceBlock, "host_vectors", None)
    engines = gpu_engine.GpuEngine(read_module(elmo_modules / "hot"), "float32"), open_engine(elmo_modules / "hot")
    actual, expected = (
        encode_poolings(x, [*TEXTS, ""], ["native", "pmeans", "median", "concat"], "tuned") for x in engines
    )
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)
    random = np.random.default_rng(0)
    linears = {"elmo-mean": Linear(random.normal(size=(80, 3)), np.zeros(3), random.normal(size=80))}
    embedders = (
        Embedder(engine, ElmoModel("elmo").list_methods(["mean"]), "tuned", FittedState()) for engine in engines
    )
    np.testing.assert_allclose(
        *(x.compute_attributions(convert_to_texts(TEXTS), linears)["elmo-mean"].values for x in embedders), atol=1e-4
    )


def test_on_jax_new_mixes_of_text_lengths_compile_nothing_and_the_cache_is_on_disk(tmp_path):
    if not find_spec("jax"):
        pytest.skip("needs the gpu extra")
    environment = os.environ | {"EMBEDPOOL_CACHE": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    output = json.loads(subprocess.check_output([sys.executable, "-m", "tests.support.elmo_on_jax"], env=environment))
    assert 0 < sum(output["first"]) <= 25
    assert output["later"] == [0] * 20
    assert list((tmp_path / "compiled").glob("*_run_steps*"))
    expected = encode_on_engine("untrained:tiny", ["the refund was late"], "mean", "tuned")
    np.testing.assert_allclose(output["vector"], expected[0], atol=1e-5)


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists() or bool(backend.find_gpu()), reason="needs Linux, no GPU")
def test_products_are_packed_exactly_where_there_is_avx512():
    needed = {"avx512f", "avx512cd", "avx512vl", "avx512bw", "avx512dq"}
    has_avx512 = needed <= set(Path("/proc/cpuinfo").read_text().split())
    assert isinstance(create_fastest_products("float32"), PackedProducts) == has_avx512


def test_products_keep_their_kernels_apart():
    products, random = create_fastest_products("float32"), np.random.default_rng(0)
    kernels = random.normal(size=(2, 128, 256)).astype(np.float32)
    bound = list(map(products.create_multiplier, kernels))
    for rows in (4, 1, 200):
        x = random.normal(size=(rows, 128)).astype(np.float32)
        np.testing.assert_allclose([multiply(x) for multiply in bound], x @ kernels, atol=1e-4)


@pytest.mark.parametrize(
    ("faster", "tolerance", "chosen"), [(True, 0.01, "bfloat16"), (True, 1e-6, "float32"), (False, 0.01, "float32")]
)
def test_auto_takes_bfloat16_only_where_it_is_faster_and_accurate(monkeypatch, tmp_path, faster, tolerance, chosen):
    monkeypatch.setenv("EMBEDPOOL_CACHE", str(tmp_path))
    monkeypatch.setattr(precision, "is_bfloat16_faster", lambda product: faster)
    monkeypatch.setitem(precision.TOLERANCES, "bfloat16", tolerance)
    assert Elmo("untrained:small").fit(["a"]).spec_.precision == chosen


def test_a_damaged_module(elmo_modules, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes((elmo_modules / "tiny/saved_model.pb").read_bytes()[:999])
    with pytest.raises(InputError, match="may be damaged"):
        Elmo(tmp_path).fit(["a"])


@given(st.lists(st.integers(0, 40), min_size=1, max_size=30).filter(any), st.booleans())
def test_packing_reads_every_word_once_and_in_order(lengths, reverse):
    plan = packing.pack_texts(np.array(lengths), (1, 4, 16), run_words=32)
    texts, indices, is_first = plan.locate_words(0, plan.steps, reverse)
    read = [indices[(texts == text) & (indices >= 0)][:: -1 if reverse else 1] for text in range(len(lengths))]
    assert np.concatenate(read).tolist() == list(range(sum(lengths)))
    assert is_first[indices >= 0].sum() == np.count_nonzero(lengths)
    assert plan.steps * plan.lanes % 32 == 0


def test_the_lane_count_depends_on_text_lengths_and_the_buffer_limit():
    assert packing.pack_texts(np.array([9]), cpu_engine.LANE_COUNTS).lanes == 4
    assert packing.pack_texts(np.full(2560, 100), cpu_engine.LANE_COUNTS).lanes == 256
    assert packing.pack_texts(np.full(256, 10_000), cpu_engine.LANE_COUNTS).lanes == 256
    assert packing.pack_texts(np.full(256, 10_000), cpu_engine.LANE_COUNTS, holds_texts=True).lanes == 16
    assert packing.pack_texts(np.full(256, 10_000), gpu_engine.LANE_COUNTS, holds_texts=True).lane.max() == 19


def test_one_long_text_is_more_work_than_as_many_words_in_short_texts():
    model = ElmoModel("elmo", "untrained:original")
    assert model.cost.estimate_seconds(TextSize(1, 100_000, 100_000)) > 10 * model.cost.estimate_seconds(
        TextSize(5_000, 100_000, 50)
    )
