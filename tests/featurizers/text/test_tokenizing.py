import html
import re
import unicodedata
from functools import partial
from unittest import mock

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from featurizers.text import tokenizing
from featurizers.text.batches import convert_to_texts

TEXTS = st.lists(
    st.text(st.sampled_from("ab ΣİThe\t\n\x85\x1c\xa0\u3000_.'é") | st.characters(codec="utf-8"), max_size=30),
    max_size=6,
)

EDGE_CASES = st.sampled_from(
    [
        *"aZ1_ \t\n\x00\x1c\x85\xa0\u2000'\u2019\u2014\u00ad\u200d\u0301\u0338=.,-(/\"!#&;<>é映ก\u0e31\u3099か😀",
        *["'t", "&amp;", "&eacute;", "&#769;", "&#10;", "&#39;", "&nbsp;", "&not", "<br />", "</P\n>", "<br"],
    ]
)
TUNED_WORD = regex.compile(rf"(?V1)[\w--[{tokenizing.UNSPACED}]]+|(?<=\w)'[a-zA-Z]+|\S\p{{M}}*")


def split_by_definition(text):
    """Return the tuned words of one text by their definition. Saved classifiers depend on it."""
    text = " ".join(re.sub(r"(?i)</?(br|p)[\t\n\f\r ]*/?>", " ", text).split())
    text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    text = unicodedata.normalize("NFC", re.sub("[\u00ad\u200b\u200e\u200f\ufeff]", "", text))
    return TUNED_WORD.findall(text.translate(str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")))


def split_texts(splitter, texts):
    """Return each text's words, which must be the same from the path for short batches and from that for long ones."""
    results = []
    for short_batch_bytes in (-1, 2**62):
        with mock.patch.object(tokenizing, "_SHORT_BATCH_BYTES", short_batch_bytes):
            words = splitter(convert_to_texts(texts))
        results.append([words.distinct.take(words.ids[span]).to_pylist() for span in words.iterate_spans()])
    assert results[0] == results[1]
    return results[0]


@given(TEXTS)
def test_plain_words_are_pythons(texts):
    assert split_texts(tokenizing.split_on_whitespace, texts) == [text.split() for text in texts]
    assert split_texts(tokenizing.split_on_spaces, texts) == [
        [word for word in text.split(" ") if word] for text in texts
    ]


@given(TEXTS)
def test_plain_terms_are_scikit_learns(texts):
    analyse = CountVectorizer(stop_words="english").build_analyzer()
    assert split_texts(tokenizing.split_like_scikit_learn, texts) == list(map(analyse, texts))


@settings(max_examples=200)
@given(TEXTS | st.lists(st.lists(EDGE_CASES, max_size=15).map("".join), max_size=6))
def test_tuned_words_follow_their_definition_whatever_the_other_texts(texts):
    assert split_texts(tokenizing.split_tuned, texts) == list(map(split_by_definition, texts))


@given(TEXTS)
def test_lowercased_tuned_words_are_arrows(texts):
    expected = [[pc.utf8_lower(word).as_py() for word in split_by_definition(text)] for text in texts]
    assert split_texts(partial(tokenizing.split_tuned, lowercase=True), texts) == expected


def test_every_character_follows_the_definition():
    characters = [chr(code) for code in range(0x3400)]
    texts = [f"a{character}b .{character}" for character in characters]
    assert split_texts(tokenizing.split_tuned, texts) == list(map(split_by_definition, texts))


@pytest.mark.parametrize("data_type", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("text", ["two, three", "two,<br>three"])
def test_a_slice_of_a_column(text, data_type, monkeypatch):
    monkeypatch.setattr(tokenizing, "_SHORT_BATCH_BYTES", 0)
    words = tokenizing.split_tuned(pa.array(["one", text, "four"], data_type)[1:2])
    assert words.distinct.take(words.ids).to_pylist() == ["two", ",", "three"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Great!<br /><br />I didn\u2019t", ["Great", "!", "I", "didn", "'t"]),
        ("R&amp;D&nbsp;a&#10;b this&not", ["R", "&", "D", "a", "b", "this", "&", "not"]),
        ("cafe\u0301 so\u00adft", ["café", "soft"]),
        ("好电影 ok", ["好", "电", "影", "ok"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        (" \n", []),
    ],
)
def test_tuned_words(text, words):
    assert split_texts(tokenizing.split_tuned, [text]) == [words]
