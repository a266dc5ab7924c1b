"""Word contributions, against what the pooled vectors themselves give."""

import numpy as np
import pytest

from featurizers import Elmo, FastText, Tfidf
from featurizers.prediction.linear import Linear
from featurizers.text.batches import convert_to_texts
from tests.support.corpora import generate_tickets

TEXTS = [*generate_tickets(40)[0], "refund", "late late parcel parcel"]


def compute_credits(featurizer, texts):
    features = featurizer.fit_transform(TEXTS)
    random, name = np.random.default_rng(0), featurizer.method_.name
    centre = None if name == "tfidf" else features.mean(axis=0)
    linear = Linear(random.normal(size=(features.shape[1], 3)).astype(np.float32), random.normal(size=3), centre)
    encoder = featurizer.spec_.factory.open_encoder([featurizer.method_], featurizer.fitted_)
    return encoder.compute_attributions(convert_to_texts(texts), {name: linear})[name], linear


@pytest.mark.parametrize(
    "name",
    [
        "tfidf",
        *(
            f"{model}-{pooling}"
            for model in ("fasttext", "elmo")
            for pooling in ("mean", "idf", "sif", "max", "pmeans", "concat")
        ),
    ],
)
def test_contributions_and_intercept_add_up_to_the_score(fasttext_model, name):
    model, _, pooling = name.partition("-")
    featurizer = {
        "tfidf": Tfidf(),
        "fasttext": FastText(fasttext_model, pooling),
        "elmo": Elmo("untrained:tiny", pooling),
    }[model]
    texts = [" ".join(TEXTS), " ".join(TEXTS[::-1])] if pooling == "concat" else TEXTS  # no padding, which is no word
    credits, linear = compute_credits(featurizer, texts)
    sums = [credits.values[span].sum(axis=0) + linear.baseline_scores for span in credits.terms.iterate_spans()]
    np.testing.assert_allclose(sums, linear.compute_scores(featurizer.transform(texts)), atol=2e-4)


@pytest.mark.parametrize("text", ["late parcel", "late late parcel parcel", "the refund was late again"])
def test_a_word_of_a_median_is_credited_with_what_its_removal_changes(fasttext_model, text):
    featurizer, words = FastText(fasttext_model, "median"), text.split()
    credits, linear = compute_credits(featurizer, [text])
    scores = linear.compute_scores(
        featurizer.transform([text] + [" ".join(words[:n] + words[n + 1 :]) for n in range(len(words))])
    )
    np.testing.assert_allclose(credits.values, scores[0] - scores[1:], atol=1e-5)
