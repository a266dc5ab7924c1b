import pyarrow as pa
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from featurizers.models.transformer.runtimes.unknown_tokens import UnknownTokenFilter

KNOWN_TEXTS = ["ab ba", "AB, a", "", " a "]
OTHER_TEXTS = ["az", "a 映", "ac", "c", "a" * 11, "a [UNK]", "a\u0301"]


def create_word_piece():
    tokens = ["[UNK]", "a", "b", "c", ",", "\u0301", "##a", "##b", "##\u0301"]
    model = models.WordPiece({token: index for index, token in enumerate(tokens)}, max_input_chars_per_word=10)
    return model, pre_tokenizers.BertPreTokenizer()


def create_unigram():
    tokens = ["[UNK]", "▁", "a", "b", "c", ",", "\u0301"]
    return models.Unigram([(token, -1.0) for token in tokens], unk_id=0), pre_tokenizers.Metaspace()


@pytest.mark.parametrize("create_parts", [create_word_piece, create_unigram])
def test_the_candidates_include_each_text_with_an_unknown_token_and_no_ordinary_text(create_parts):
    model, pre_tokenizer = create_parts()
    tokenizer, texts = Tokenizer(model), [*KNOWN_TEXTS, *OTHER_TEXTS]
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.add_special_tokens(["[UNK]"])
    expected = {text for text in texts if 0 in tokenizer.encode(text).ids}
    candidates = {texts[index] for index in UnknownTokenFilter(tokenizer, 0).find_candidates(pa.array(texts), texts)}
    assert {"az", "a [UNK]", "a\u0301"} <= expected <= candidates <= set(OTHER_TEXTS)
