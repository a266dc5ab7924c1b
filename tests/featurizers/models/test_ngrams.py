import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks import baseline
from featurizers import InputError, Tfidf
from featurizers.models.encoder import FittedState
from featurizers.models.ngrams.model_type import CharsModel
from featurizers.models.registry import MODEL_TYPES
from featurizers.prediction.linear import Linear
from featurizers.text.batches import convert_to_texts
from featurizers.text.vocabulary import add_counts
from featurizers.text.words import Words
from tests.support.corpora import generate_tickets
from tests.support.matrices import featurize_texts

SHORT_TEXTS = st.lists(st.lists(st.sampled_from("abcd"), max_size=6).map(" ".join), min_size=1, max_size=8)
SPELLED_TEXTS = st.lists(st.text("abéж𐐨 ", max_size=12), min_size=1, max_size=5)


def list_character_ngrams(text):
    return [f" {word} "[at : at + n] for word in text.split() for n in range(2, 6) for at in range(len(word) + 3 - n)]


def get_counting(type_name, recipe):
    return MODEL_TYPES[type_name](type_name, recipe=recipe).factory.list_vocabularies([])[type_name]


def test_plain_equals_scikit_learn():
    train, test = generate_tickets(300)[0], [*generate_tickets(50, seed=1)[0], "", "unseen words only"]
    actual, expected = (
        Tfidf("plain").fit(train),
        TfidfVectorizer(ngram_range=(1, 2), min_df=5, stop_words="english").fit(train),
    )
    assert list(actual.get_feature_names_out()) == list(expected.get_feature_names_out())
    assert abs(actual.transform(test) - expected.transform(test)).max() < 1e-6


def test_tuned_is_sublinear_and_keeps_stop_words():
    texts = generate_tickets(200)[0]
    expected = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=r"\w+|\S")
    assert abs(Tfidf().fit_transform(texts) - expected.fit_transform(texts)).max() < 1e-6


@given(SHORT_TEXTS, SHORT_TEXTS)
def test_trigram_counts_are_scikit_learns(train, test):
    train, rules = [*train, "a", "a"], get_counting("nb", "tuned")
    vocabulary, expected = (
        rules.fit_vocabulary(rules.split(convert_to_texts(train))),
        CountVectorizer(ngram_range=(1, 3), min_df=2, token_pattern=r"\w").fit(train),
    )
    assert vocabulary.terms.to_pylist() == list(expected.get_feature_names_out())
    assert (
        rules.create_term_counter(vocabulary)(rules.split(convert_to_texts(test))) != expected.transform(test)
    ).nnz == 0


@given(SPELLED_TEXTS, SPELLED_TEXTS)
def test_character_counts_are_scikit_learns(train, test):
    train, rules = [*train, "abc", "abc"], get_counting("chars", "tuned")
    vocabulary, reference = (
        rules.fit_vocabulary(rules.split(convert_to_texts(train))),
        CountVectorizer(analyzer=list_character_ngrams, min_df=2),
    )
    expected = reference.fit_transform(train)
    assert vocabulary.terms.to_pylist() == list(reference.get_feature_names_out())
    assert vocabulary.table["texts"].to_pylist() == expected.getnnz(axis=0).tolist()
    assert (
        rules.create_term_counter(vocabulary)(rules.split(convert_to_texts(test))) != reference.transform(test)
    ).nnz == 0


def test_chars_is_tfidf_beside_the_tfidf_of_characters():
    train, test = generate_tickets(200)[0], [*generate_tickets(20, seed=1)[0], "", "refnud"]
    characters = TfidfVectorizer(analyzer=list_character_ngrams, sublinear_tf=True, min_df=2)
    spaced = [[" ".join(re.findall(r"\w+|\S", text.lower())) for text in texts] for texts in (train, test)]
    characters.idf_ = characters.fit(spaced[0]).idf_ ** 1.5
    expected = sparse.hstack([Tfidf().fit(train).transform(test), characters.transform(spaced[1])])
    assert abs(featurize_texts(CharsModel("chars"), train)[2](test) - expected).max() < 1e-6


@pytest.mark.parametrize("pruned", [False, True])
def test_chars_credits_whole_words_with_all_of_the_score(pruned):
    model, train = CharsModel("chars"), convert_to_texts(generate_tickets(200)[0])
    fitted = FittedState(
        {name: rules.fit_vocabulary(rules.split(train)) for name, rules in model.factory.list_vocabularies([]).items()}
    )
    encoder, texts = (
        model.factory.open_encoder([], fitted),
        convert_to_texts(["My refundd, my refund", "", train[0].as_py()]),
    )
    features = encoder.encode_texts(texts)["chars"]
    columns = np.arange(0, features.shape[1], 1 + pruned)
    coef = np.random.default_rng(0).normal(size=(len(columns), 3))
    linear = Linear(coef, np.zeros(3), columns=columns if pruned else None)
    credits = encoder.compute_attributions(texts, {"chars": linear})["chars"]
    sums = [credits.values[span].sum(axis=0) for span in credits.terms.iterate_spans()]
    np.testing.assert_allclose(sums, linear.compute_scores(features), atol=1e-5)
    first = set(credits.terms.distinct.take(credits.terms.ids[next(credits.terms.iterate_spans())]).to_pylist())
    assert {"refundd", "refund"} <= first
    assert {word for term in first for word in term.split()} <= {"my", "refundd", ",", "refund"}


def test_chars_keeps_nothing_that_one_text_holds():
    texts = convert_to_texts(["call me at home", "call zyxwq at home"])
    for rules in CharsModel("chars").factory.list_vocabularies([]).values():
        assert set(rules.fit_vocabulary(rules.split(texts)).table["texts"].to_pylist()) == {2}


@pytest.mark.parametrize("name", ["nb", "chars"])
@given(SHORT_TEXTS, SHORT_TEXTS)
def test_counts_of_batches_add_up(name, first, second):
    rules = get_counting(name, "tuned")
    *apart, together = (
        rules.count_terms(rules.split(convert_to_texts(texts)), np.array(["a" in text for text in texts]))
        for texts in (first, second, first + second)
    )
    assert add_counts(apart).sort_by("term").equals(together.sort_by("term"))


def test_too_few_texts_for_the_plain_recipe():
    with pytest.raises(InputError, match="5 or more of the 2 training texts"):
        Tfidf("plain").fit(["red apple", "green pear"])


def test_plain_on_imdb(test_data):
    train, test = (pq.read_table(test_data / f"imdb/{split}.parquet") for split in ("train", "test"))
    actual, expected = Tfidf("plain"), baseline.Tfidf()
    features = actual.fit_transform(train["text"])
    assert abs(features - expected.fit_transform(train["text"].to_pylist())).max() < 1e-5
    classifier = LogisticRegression(max_iter=1000).fit(features, np.array(train["label"]))
    assert classifier.score(actual.transform(test["text"]), np.array(test["label"])) == pytest.approx(0.882, abs=0.002)


def test_threads_and_pieces_change_nothing(monkeypatch):
    texts = [*generate_tickets(300)[0], "", "lone", "", "lone"]
    expected = Tfidf().fit_transform(texts)
    monkeypatch.setattr("featurizers.estimators._MIN_BATCH_BYTES", 1)
    monkeypatch.setattr("featurizers.text.ngram_keys._TALLIED_TOKENS", 7)
    monkeypatch.setattr("featurizers.text.ngram_keys._LOOKED_UP_TOKENS", 7)
    tfidf = Tfidf()
    assert (tfidf.fit_transform(texts) != expected).nnz == (tfidf.transform(texts) != expected).nnz == 0


def test_keys_that_would_overflow_with_the_text_index():
    count = 1_500_000
    distinct = pa.array(np.arange(count)).cast(pa.large_string())
    words = Words(distinct, np.full(12, count - 1, np.int32), np.arange(0, 13, 4))
    counted = get_counting("nb", "tuned").count_terms(words, np.ones(3, bool))
    assert counted["term"].to_pylist() == [" ".join([str(count - 1)] * n) for n in (1, 2, 3)]
    assert (counted["count"].to_pylist(), counted["texts"].to_pylist()) == ([12, 9, 6], [3, 3, 3])
