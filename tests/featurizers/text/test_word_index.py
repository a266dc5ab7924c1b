from hypothesis import given
from hypothesis import strategies as st

from featurizers.text.batches import convert_to_texts
from featurizers.text.word_index import WordIndex

WORDS = st.lists(st.text("abé\0", max_size=3), max_size=20)


@given(WORDS, WORDS)
def test_finds_what_a_dictionary_finds(known, queries):
    indices = {word: index for index, word in enumerate(known)}
    found = WordIndex.from_words(convert_to_texts(known)).find_words(convert_to_texts(["skipped", *queries])[1:])
    assert found.tolist() == [indices.get(word, -1) for word in queries]
