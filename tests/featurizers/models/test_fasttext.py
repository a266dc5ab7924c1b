import shutil
from collections import Counter
from dataclasses import replace

import fasttext
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks import baseline
from featurizers import FastText, InputError
from featurizers.models.fasttext import training
from featurizers.text.batches import convert_to_texts
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

TEXTS = [*generate_tickets(120)[0], "", "Naïve 映画 </s> x 😀\tunheard-of", "refund " * 150]
WORDS = st.text(
    st.sampled_from("refund<>ï映😀") | st.characters(codec="utf-8", exclude_categories=("Z", "C")),
    min_size=1,
    max_size=12,
)


@pytest.fixture(scope="module")
def oracle(fasttext_model):
    return fasttext.load_model(str(fasttext_model))


def get_word_vectors(model, text):
    return np.array([model.get_word_vector(word) for word in text.split()] or [np.zeros(model.get_dimension())])


@given(st.lists(WORDS, min_size=1, max_size=5))
def test_word_vectors_are_the_packages(fasttext_model, oracle, words):
    actual = FastText(fasttext_model, recipe="plain").fit_transform(words)
    np.testing.assert_allclose(actual, [oracle.get_word_vector(word) for word in words], atol=1e-6)


@pytest.mark.parametrize("pooling", ["mean", "idf", "concat"])
def test_plain_equals_the_baseline(fasttext_model, oracle, pooling):
    tfidf = baseline.Tfidf()
    tfidf.fit_transform(TEXTS)
    expected = baseline.pool_words(TEXTS, oracle, pooling, tfidf.idf())
    np.testing.assert_allclose(FastText(fasttext_model, pooling, "plain").fit_transform(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "statistics"), [("max", [np.max]), ("median", [np.median]), ("pmeans", [np.mean, np.min, np.max])]
)
def test_order_statistics(fasttext_model, oracle, pooling, statistics):
    expected = [np.concatenate([each(get_word_vectors(oracle, text), axis=0) for each in statistics]) for text in TEXTS]
    np.testing.assert_allclose(FastText(fasttext_model, pooling, "plain").fit_transform(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(("pooling", "recipe"), [("mean", "tuned"), ("idf", "plain")])
def test_a_vector_does_not_depend_on_its_batch(fasttext_model, pooling, recipe, monkeypatch):
    monkeypatch.setattr("featurizers.models.fasttext.model._WORDS_HASHED", 20)
    monkeypatch.setattr("featurizers.models.fasttext.model._WORDS_GATHERED", 7)
    featurizer = FastText(fasttext_model, pooling, recipe)
    expected = featurizer.fit_transform(TEXTS)[-8:]
    np.testing.assert_array_equal(np.vstack([featurizer.transform([text]) for text in TEXTS[-8:]]), expected)


def test_sif(fasttext_model, oracle):
    texts = [text.lower() for text in generate_tickets(100)[0]]
    document_frequencies = Counter(word for text in texts for word in set(text.split()))
    counts = Counter(word for text in texts for word in text.split() if document_frequencies[word] > 1)
    weights = [[1e-3 / (1e-3 + counts.get(word, 1) / counts.total()) for word in text.split()] for text in texts]
    means = np.array(
        [np.average(get_word_vectors(oracle, text), 0, each) for text, each in zip(texts, weights, strict=True)]
    )
    common = np.linalg.svd(means)[2][0]
    sif = FastText(fasttext_model, "sif", "plain")
    np.testing.assert_allclose(sif.fit_transform(texts), means - np.outer(means @ common, common), atol=1e-5)
    np.testing.assert_allclose(sif.transform(texts[:3]), sif.fit(texts).transform(texts)[:3], atol=1e-6)


def test_tuned_idf_counts_every_word(fasttext_model, oracle):
    train = ["refund late", "Refund card", "refund"]
    reference = TfidfVectorizer().fit(train)
    idf = dict(zip(reference.get_feature_names_out(), reference.idf_, strict=True))
    expected = np.average(get_word_vectors(oracle, "REFUND unheard"), 0, [idf["refund"], idf["late"]])
    np.testing.assert_allclose(
        FastText(fasttext_model, "idf").fit(train).transform(["REFUND unheard"])[0], expected, atol=1e-6
    )


@pytest.mark.parametrize(("name", "ngrams"), [("labels.bin", (0, 0)), ("letters.bin", (1, 2)), ("small.ftz", (2, 4))])
def test_supervised_and_quantised_models(fasttext_corpus, tmp_path, name, ngrams):
    model = fasttext.train_supervised(
        str(fasttext_corpus), dim=8, minn=ngrams[0], maxn=ngrams[1], bucket=500, thread=12, verbose=0
    )
    if name.endswith("ftz"):
        model.quantize()
    model.save_model(str(tmp_path / name))
    expected = [get_word_vectors(model, text).mean(axis=0) for text in TEXTS]
    np.testing.assert_allclose(FastText(tmp_path / name, recipe="plain").fit_transform(TEXTS), expected, atol=1e-5)


def test_training_on_the_corpus_learns_topics(monkeypatch):
    monkeypatch.setattr(training, "get_epoch_count", lambda words: 5)
    vectors = FastText("train").fit(generate_tickets(1500)[0]).transform(["invoice", "refund", "parcel", "courier"])
    vectors -= vectors.mean(axis=0)
    assert vectors[0] @ vectors[1] > 0 > vectors[0] @ vectors[2]


@pytest.mark.parametrize("kept", [0, 40, 400, 5000])
def test_damaged_model(fasttext_model, tmp_path, kept):
    (tmp_path / "cut.bin").write_bytes(fasttext_model.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.bin, which may be damaged"):
        FastText(tmp_path / "cut.bin").fit_transform(["a"])


def test_a_changed_model_file_is_detected(fasttext_model, tmp_path):
    fitted = FastText(shutil.copy(fasttext_model, tmp_path / "copy.bin")).fit(["a"])
    with open(tmp_path / "copy.bin", "ab") as file:
        file.write(b"more")
    with pytest.raises(InputError, match="its content differs"):
        fitted.transform(["a"])


def test_the_tuned_recipe_falls_back_on_lower_case_since_version_2(tmp_path):
    (path := tmp_path / "words.vec").write_text("3 2\nkettle 0 1\nUS 2 3\nus 4 5\n")
    texts, without = ["Kettle", "US", "Us", "Other"], [[0, 0], [2, 3], [0, 0], [0, 0]]
    tuned = FastText(path)
    assert tuned.fit_transform(texts).tolist() == [[0, 1], [2, 3], [4, 5], [0, 0]]
    assert FastText(path, recipe="plain").fit_transform(texts).tolist() == without
    earlier = replace(tuned.spec_, version=1).factory.open_encoder([tuned.method_], tuned.fitted_)
    assert earlier.encode_texts(convert_to_texts(texts))["fasttext-mean"].tolist() == without


def run_compare(directory, texts, *options):
    data = write_csv(directory / "data.csv", text=texts, label=[n % 2 for n in range(len(texts))])
    run_embedpool("compare", data, "--out", directory / "run", *options)
    return directory / "run"


@pytest.mark.parametrize(("known", "shares"), [(1, ["50%"]), (9, [])])
def test_a_run_reports_once_that_many_words_are_unknown(tmp_path, known, shares):
    (tmp_path / "words.vec").write_text("2 2\nkettle 0 1\nladder 2 3\n")
    texts = [f"{'Kettle ' * known if n % 2 else 'ladder ' * known}w{n}" for n in range(60)]
    run = run_compare(tmp_path, texts, "--methods", "fasttext-mean,fasttext-max", "--fasttext", tmp_path / "words.vec")
    assert [x.split()[0] for x in read_results(run)["notices"] if "not in the vocabulary" in x] == shares


def test_a_trained_model_holds_no_word_of_a_single_text(tmp_path):
    texts = [f"{text} secret{n} secret{n} secret{n}" for n, text in enumerate(generate_tickets(40)[0])]
    run = run_compare(tmp_path, texts, "--methods", "fasttext-mean", "--fasttext", "train")
    (learned,) = run.rglob("*.bin")
    assert "the" in fasttext.load_model(str(learned)).words
    assert b"secret" not in learned.read_bytes()
