"""The GPU's encoder, in float32 on a CPU, against sentence-transformers."""

import numpy as np
import pyarrow as pa
import pytest

from featurizers import Transformer
from featurizers.models.encoder import FittedState
from featurizers.models.precision import PROBES, compute_relative_error
from featurizers.models.transformer import loading
from featurizers.models.transformer.config import read_config
from featurizers.models.transformer.encoder import TransformerEncoder
from featurizers.models.transformer.model_type import ENGLISH, MULTILINGUAL, TransformerModel
from featurizers.prediction.linear import Linear
from tests.support.corpora import generate_tickets
from tests.support.transformers import write_tiny_bert

pytest.importorskip("torch")
TEXTS = [*generate_tickets(12)[0], "REFUND", "Naïve 映画!"]


def create_encoder(directory, prompt="", inner=False):
    from featurizers.models.transformer.runtimes.unpadded import UnpaddedBert

    return TransformerEncoder(UnpaddedBert(read_config(directory), "cpu"), "it", "float32", prompt, inner)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalize": False, "hidden_act": "gelu_new", "lower_case": True},
        {"pooling": "cls", "model_type": "xlm-roberta"},
        {"pooling": "cls", "normalize": False, "hidden_act": "relu"},
    ],
)
def test_every_pooling_equals_sentence_transformers(tmp_path, oracle, options):
    directory = write_tiny_bert(tmp_path / "model", **options)
    vectors = create_encoder(directory, "query: ").encode_texts(pa.array(TEXTS))["it"]
    assert compute_relative_error(vectors, oracle(directory).encode(TEXTS, prompt="query: ")) < 1e-5


@pytest.mark.parametrize("name", [ENGLISH, MULTILINGUAL])
def test_the_default_models_equal_sentence_transformers(name, oracle):
    if not (directory := TransformerModel("transformer", name).files.locate_source().find_local_path()):
        pytest.skip(f"{name} is not in the Hugging Face cache")
    texts = [*PROBES.to_pylist(), *TEXTS[:4], "Wo bleibt mein Paket?"]
    vectors = create_encoder(directory).encode_texts(pa.array(texts))["it"]
    assert compute_relative_error(vectors, oracle(directory).encode(texts)) < 1e-5


def test_chunks_long_texts_inner_layers_and_credits_equal_the_cpu_runtime(tiny):
    texts = pa.array(["", *TEXTS, " ".join(TEXTS), *[" "] * 6, *generate_tickets(40)[0]])
    model = Transformer(tiny, precision="float32").fit([]).spec_
    reference, encoder = (
        model.factory.open_encoder(model.list_methods(), FittedState()),
        create_encoder(tiny, model.prompt, inner=True),
    )
    encoder.network.chunk_bytes, progress = 1_200, []
    features = encoder.encode_texts(texts, progress.append)["it"]
    np.testing.assert_allclose(features, reference.encode_texts(texts)["transformer"], atol=1e-5)
    assert encoder.counts == reference.counts == {"texts_in_pieces": 1}
    assert len(progress) > 10
    random = np.random.default_rng(0)
    linear = Linear(random.normal(size=(features.shape[1], 3)), np.zeros(3), features.mean(axis=0))
    expected = reference.compute_attributions(texts, {"transformer": linear})["transformer"].values
    np.testing.assert_allclose(encoder.compute_attributions(texts, {"it": linear})["it"].values, expected, atol=1e-4)


@pytest.mark.parametrize(("weight_scale", "expected_precision"), [(1, "float16"), (1e5, "float32")])
def test_a_device_uses_float16_only_if_the_probes_agree_with_float32(
    tmp_path, monkeypatch, weight_scale, expected_precision
):
    from safetensors.numpy import load_file, save_file

    from featurizers.models.transformer.runtimes import pytorch
    from featurizers.models.transformer.runtimes.unpadded import UnpaddedBert

    directory = write_tiny_bert(tmp_path / "model")
    weights = load_file(directory / "model.safetensors")
    weights["encoder.layer.0.intermediate.dense.weight"] *= weight_scale  # the large scale overflows float16
    save_file(weights, directory / "model.safetensors")
    monkeypatch.setattr(
        "featurizers.models.transformer.model_type.TransformerRuntime._claimed", loading.Hardware(1, gpu=True)
    )
    monkeypatch.setattr(loading, "load_network", lambda *_: UnpaddedBert(read_config(directory), "cpu"))
    monkeypatch.setattr(pytorch, "get_device_name", lambda gpu: "a CPU in place of a GPU")
    model = TransformerModel("transformer", str(directory), precision="bfloat16").files.pin_model()
    assert model.factory.open_encoder(model.list_methods(), FittedState()).precision == expected_precision
