"""Our vectors against those of sentence-transformers and model2vec."""

import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file, save_file

from featurizers import Transformer
from featurizers.models.encoder import FittedState
from featurizers.models.precision import PROBES, TOLERANCES, compute_relative_error
from featurizers.models.registry import parse_model
from featurizers.models.transformer.config import read_config
from featurizers.models.transformer.encoder import TransformerEncoder
from featurizers.models.transformer.model_type import ENGLISH, MULTILINGUAL, TransformerModel
from tests.support.corpora import generate_tickets
from tests.support.transformers import write_tiny_bert, write_tiny_static

TEXTS = [*generate_tickets(12)[0], "REFUND", "Naïve 映画!"]


def encode_plain(source, texts=TEXTS, precision="float32"):
    return Transformer(source, "plain", precision).fit_transform(texts)


@pytest.mark.parametrize(
    ("options", "library"),
    [
        ({}, "openvino"),
        ({"pooling": "cls", "normalize": False, "hidden_act": "relu"}, "openvino"),
        ({"lower_case": True, "hidden_act": "gelu_new"}, "openvino"),
        ({"model_type": "xlm-roberta"}, "openvino"),
        ({"hidden_act": "silu"}, "sentence_transformers"),
        ({"pooling": ["max", "lasttoken"]}, "sentence_transformers"),
    ],
)
def test_plain_vectors_are_the_librarys(tmp_path, oracle, options, library):
    directory = write_tiny_bert(tmp_path / "model", prompts={"classification": "query: ", "query": "lost: "}, **options)
    assert read_config(directory).library == library
    assert compute_relative_error(encode_plain(directory), oracle(directory).encode(TEXTS, prompt="query: ")) < 1e-5


def test_a_model_that_the_library_saved_in_bfloat16_is_computed_in_float32(tiny, tmp_path, oracle):
    oracle(tiny).bfloat16().save(str(tmp_path), create_model_card=False)
    expected = oracle(tmp_path).float().encode(TEXTS, prompt="the query: ")
    assert read_config(tmp_path).library == "openvino"
    assert compute_relative_error(encode_plain(tmp_path), expected) < 1e-5
    from featurizers.models.transformer.runtimes.pytorch import Torch

    encoder = TransformerEncoder(Torch(read_config(tmp_path), False, 2), "it", "float32", "the query: ", inner=False)
    assert compute_relative_error(encoder.encode_texts(pa.array(TEXTS))["it"], expected) < 1e-5


def test_a_bare_checkpoint_with_old_names_is_mean_pooled_with_a_warning(tmp_path, oracle):
    directory = write_tiny_bert(tmp_path / "bare", normalize=False)
    expected = oracle(directory).encode(TEXTS)
    (directory / "modules.json").unlink()
    weights = load_file(directory / "model.safetensors")
    renamed = {f"bert.{name}".replace("Norm.weight", "Norm.gamma"): array for name, array in weights.items()}
    save_file(renamed, directory / "model.safetensors")
    with pytest.warns(UserWarning, match="no modules.json"):
        assert compute_relative_error(encode_plain(directory), expected) < 1e-5


def test_the_tuned_recipe_puts_layers_side_by_side_on_both_libraries(tmp_path, oracle):
    from featurizers.models.transformer.runtimes.pytorch import Torch

    model = oracle(directory := write_tiny_bert(tmp_path / "model", layers=6))
    layers = model[0].auto_model(**model.tokenizer(TEXTS[:1], return_tensors="pt"), output_hidden_states=True)
    expected = [layers.hidden_states[n][0].mean(dim=0).detach().numpy() for n in (0, 2, 4)]
    texts = [*TEXTS, "", " ".join(TEXTS)]
    tuned = Transformer(directory, precision="float32").fit_transform(texts)
    np.testing.assert_allclose(tuned[0], np.concatenate([*expected, model.encode(TEXTS[0])]), atol=1e-5)
    pytorch = Torch(read_config(directory), False, 2)
    for precision, tolerance in [("float32", 1e-5), ("bfloat16", 0.05)]:
        features = TransformerEncoder(pytorch, "it", precision, "", inner=True).encode_texts(pa.array(texts))["it"]
        np.testing.assert_allclose(features, tuned, atol=tolerance)


def test_a_long_text_is_the_mean_of_even_pieces_that_each_carry_the_prompt(tiny, oracle):
    # With 3 tokens of prompt and 2 special ones, 43 words fill the window of 48.
    fits, halves = "refund " * 43, ["refund " * 22, "parcel " * 22]
    first, second = oracle(tiny).encode(halves, prompt="the query: ")
    expected = [oracle(tiny).encode(fits, prompt="the query: "), (first + second) / np.linalg.norm(first + second)]
    np.testing.assert_allclose(encode_plain(tiny, [fits, "".join(halves)]), expected, atol=1e-5)


def test_a_first_version_model_keeps_its_vectors(tiny, oracle):
    saved = {"model": "transformer", "recipe": "tuned", "source": str(tiny), "precision": "float32"}
    model = parse_model(saved).files.pin_model()
    encoder, head, tail = (
        model.factory.open_encoder(model.list_methods(), FittedState()),
        "refund " * 46,
        "parcel " * 23,
    )
    features = encoder.encode_texts(pa.array([TEXTS[0], "", head + tail]))["transformer"]
    short, first, second = oracle(tiny).encode([TEXTS[0], head, tail])
    np.testing.assert_allclose(features, [short, 0 * short, np.average([first, second], 0, [2, 1])], atol=1e-5)
    assert encoder.counts == {"texts_in_pieces": 1}
    assert not model.factory.explains_method(model.list_methods()[0])


def test_blank_texts_are_zeros(tiny):
    featurizer = Transformer(tiny).fit([])
    assert featurizer.transform(["", " \n", None, "\u200b"]).tolist() == [[0] * 128] * 4
    assert featurizer.transform([]).shape == (0, 128)


def test_a_texts_vector_does_not_depend_on_its_neighbours(tiny):
    texts = [*generate_tickets(300)[0], "lost", " ".join(TEXTS)]
    featurizer = Transformer(tiny, precision="float32").fit(texts)
    alone = np.vstack([featurizer.transform([text]) for text in texts[-20:]])
    np.testing.assert_allclose(featurizer.transform(texts)[-20:], alone, atol=1e-5)


def test_a_static_model_is_model2vecs_and_reads_to_the_end(tmp_path):
    directory, table = write_tiny_static(tmp_path)
    vector = 600 * table["refund"] + 300 * table["parcel"]
    features = Transformer(directory).fit_transform(["refund " * 600 + "parcel " * 300, ""])
    np.testing.assert_allclose(features, [vector / np.linalg.norm(vector), 0 * vector], atol=1e-5)


def locate_published_model(name):
    if not (directory := TransformerModel("transformer", name).files.locate_source().find_local_path()):
        pytest.skip(f"{name} is not in the Hugging Face cache")
    return directory


@pytest.mark.parametrize("name", [ENGLISH, "sentence-transformers/all-MiniLM-L6-v2", MULTILINGUAL])
def test_published_models_match_the_library_in_both_precisions(name, oracle):
    texts = [*PROBES.to_pylist(), *TEXTS[:4], "Wo bleibt mein Paket?", " two  spaces\n", "ok"]
    expected = oracle(locate_published_model(name)).encode(texts, prompt="query: " if name == ENGLISH else None)
    for precision in ("float32", "bfloat16"):
        assert compute_relative_error(encode_plain(name, texts, precision), expected) < TOLERANCES[precision]


def test_a_renamed_copy_of_e5_is_known_by_its_weights(tmp_path):
    shutil.copytree(locate_published_model(ENGLISH), copy := tmp_path / "encoder", copy_function=os.symlink)
    assert "e5" not in json.dumps(read_config(copy).architecture)
    assert TransformerModel("transformer", str(copy)).files.pin_model().prompt == "query: "
