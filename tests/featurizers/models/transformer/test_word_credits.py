import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from featurizers.models.encoder import FittedState
from featurizers.models.transformer.credits import TokenWordMap
from featurizers.models.transformer.model_type import TransformerModel
from featurizers.models.transformer.pieces import Cutter
from featurizers.prediction.linear import Linear
from tests.support.corpora import generate_tickets
from tests.support.transformers import write_tiny_bert, write_tiny_static

TEXTS = pa.array(["Unheard refund, 映!", "", " ".join(generate_tickets(9)[0]), "lost"])
MODELS = {
    "prompted": lambda directory: write_tiny_bert(directory, prompts={"classification": "query: "}),
    "unnormalised": lambda directory: write_tiny_bert(directory, normalize=False),
    "pytorch": lambda directory: (
        pytest.importorskip("sentence_transformers") and write_tiny_bert(directory, hidden_act="silu")
    ),
    "static": lambda directory: write_tiny_static(directory)[0],
}


def open_model(directory, recipe="tuned"):
    model = TransformerModel("it", str(directory), recipe).files.pin_model()
    return model, model.factory.open_encoder(model.list_methods(), FittedState())


def spell_words(words):
    return [words.distinct.take(words.ids[span]).to_pylist() for span in words.iterate_spans()]


@pytest.mark.parametrize("recipe", ["plain", "tuned"])
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_credits_and_the_base_add_up_to_the_score(tmp_path, make, recipe):
    model, encoder = open_model(make(tmp_path / "model"), recipe)
    features, random = encoder.encode_texts(TEXTS)["it"], np.random.default_rng(0)
    linear = Linear(random.normal(size=(features.shape[1], 3)), random.normal(size=3), features.mean(axis=0))
    credits = encoder.compute_attributions(TEXTS, {"it": linear})["it"]
    sums = (
        np.array([credits.values[span].sum(axis=0) for span in credits.terms.iterate_spans()]) + linear.baseline_scores
    )
    np.testing.assert_allclose(sums[[0, 2, 3]], linear.compute_scores(features)[[0, 2, 3]], atol=1e-3)
    assert spell_words(credits.terms)[:2] == [["Unheard", "refund", ",", "映", "!"], []]
    assert model.factory.explains_method(model.list_methods()[0])


def test_the_word_that_a_classifier_looks_for_gets_the_credit(tiny):
    _, encoder = open_model(tiny)
    features = encoder.encode_texts(pa.array(["refund", "parcel"]))["it"]
    linear = Linear((features[0] - features[1])[:, None], np.zeros(1), features.mean(axis=0))
    credits = encoder.compute_attributions(pa.array(["the parcel and my refund again"]), {"it": linear})["it"]
    assert (credits.values.argmin(), credits.values.argmax()) == (1, 4)


def test_a_model_that_pools_its_first_token_does_not_explain(tmp_path):
    model, _ = open_model(write_tiny_bert(tmp_path / "model", pooling="cls"))
    assert not model.factory.explains_method(model.list_methods()[0])


def test_a_tokenizer_that_splits_at_spaces_alone_still_gives_words_without_punctuation():
    tokenizer = Tokenizer(models.Unigram([(token, -1) for token in ["?", "▁", "▁se", "hr", "gut", ",", "a"]], 0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    cutter, texts = Cutter(tokenizer, 99, ""), ["sehr gut, sehr"]
    words = TokenWordMap(texts, encodings := cutter.tokenize_texts(texts), cutter.cut_texts(texts, encodings), 0).words
    assert spell_words(words) == [["sehr", "gut", ",", "sehr"]]
