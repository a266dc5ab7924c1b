"""Each edit of a model's files gives sentence-transformers' vectors, or an `InputError`."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from featurizers import InputError, Transformer
from featurizers.models.encoder import FittedState
from featurizers.models.precision import compute_relative_error
from featurizers.models.registry import parse_model
from featurizers.models.transformer.config import read_config
from tests.support.transformers import VOCABULARY, write_tiny_bert, write_tiny_static

pytestmark = pytest.mark.filterwarnings("ignore:.*no modules.json")

TEXTS = ["my REFUND is late", "Naïve café 映画!", "a [MASK] parcel ", " lost refund"]
TOKENIZER, SENTENCE_MODEL = "tokenizer_config.json", "config_sentence_transformers.json"
BERT = {"tokenizer_class": "BertTokenizer"}
DEFAULT_PROMPT = {"prompts": {"query": "lost: "}, "default_prompt_name": "query"}
ADDED_TOKEN = {"content": "fund", "special": False, "normalized": True, "lstrip": False, "rstrip": False}


def list_modules(*names):
    paths = {"Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "2_Normalize"}
    return [
        {"idx": index, "name": str(index), "path": paths.get(name, ""), "type": f"sentence_transformers.models.{name}"}
        for index, name in enumerate(names)
    ]


def edit_files(directory, edits):
    """By file name: a dict updates its keys, None deletes it, and a list or a string replaces it."""
    for name, edit in edits.items():
        (file := directory / name).parent.mkdir(exist_ok=True)
        if edit is None:
            file.unlink()
            continue
        if isinstance(edit, dict) and file.exists():
            edit = json.loads(file.read_text()) | edit
        file.write_text(edit if isinstance(edit, str) else json.dumps(edit))
    return directory


def encode_texts(directory):
    return Transformer(directory, "plain", "float32").fit_transform(TEXTS)


EDITS = {
    "do_lower_case": {TOKENIZER: BERT | {"do_lower_case": False}},
    "strip_accents": {TOKENIZER: BERT | {"strip_accents": False}},
    "tokenize_chinese_chars": {TOKENIZER: BERT | {"tokenize_chinese_chars": False}},
    "split_special_tokens": {TOKENIZER: BERT | {"split_special_tokens": True}},
    "added_tokens_decoder": {TOKENIZER: {"added_tokens_decoder": {"9": ADDED_TOKEN | {"content": "e"}}}},
    "added_tokens_file": {"added_tokens.json": {"e": VOCABULARY.index("e")}},
    "special_token": {"special_tokens_map.json": {"mask_token": "e"}},
    "post_processor": {TOKENIZER: BERT, "tokenizer.json": {"post_processor": None}},
    "legacy_file_name": {
        "sentence_bert_config.json": None,
        "sentence_roberta_config.json": {"do_lower_case": True},
        "tokenizer.json": {"normalizer": None},
    },
    "prompt_without_modules": {"modules.json": None, SENTENCE_MODEL: DEFAULT_PROMPT},
    "window_without_modules": {"modules.json": None, "sentence_bert_config.json": {"max_seq_length": 6}},
    "chat_template": {"modules.json": None, "chat_template.jinja": "query: {{ messages[0]['content'] }}"},
    "normalize_key": {"modules.json": list_modules("Transformer", "Pooling"), "config.json": {"normalize": True}},
    "normalize_config": {"2_Normalize/config.json": {"module_input_name": "token_embeddings"}},
    "model_type": {SENTENCE_MODEL: {"model_type": "SparseEncoder"}},
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_model_gives_the_vectors_of_the_library(tmp_path, oracle, name):
    directory = edit_files(write_tiny_bert(tmp_path / "model"), EDITS[name])
    assert compute_relative_error(encode_texts(directory), oracle(directory).encode(TEXTS)) < 1e-5


def test_a_consistent_bert_tokenizer_runs_on_openvino(tmp_path, oracle):
    directory = edit_files(write_tiny_bert(tmp_path / "model"), {TOKENIZER: BERT, "data_config.json": []})
    assert read_config(directory).library == "openvino"
    assert compute_relative_error(encode_texts(directory), oracle(directory).encode(TEXTS)) < 1e-5


@pytest.mark.parametrize(("add_prefix_space", "library"), [(False, "openvino"), (True, "sentence_transformers")])
def test_a_roberta_tokenizer_follows_add_prefix_space(tmp_path, oracle, add_prefix_space, library):
    directory = write_tiny_bert(tmp_path / "model", model_type="roberta")
    tokenizer = Tokenizer(models.BPE(continuing_subword_prefix="", end_of_word_suffix=""))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=60, special_tokens=special_tokens))
    tokenizer.save(str(directory / "tokenizer.json"))
    settings = {"tokenizer_class": "RobertaTokenizer", "pad_token": "<pad>", "add_prefix_space": add_prefix_space}
    edit_files(directory, {TOKENIZER: settings})
    assert compute_relative_error(encode_texts(directory), oracle(directory).encode(TEXTS)) < 1e-5
    assert read_config(directory).library == library


def test_an_empty_classification_prompt_overrides_the_default_prompt(tmp_path, oracle):
    prompts = DEFAULT_PROMPT | {"prompts": {"query": "lost: ", "classification": ""}}
    directory = edit_files(write_tiny_bert(tmp_path / "model"), {SENTENCE_MODEL: prompts})
    expected = oracle(directory).encode(TEXTS, prompt_name="classification")
    assert compute_relative_error(encode_texts(directory), expected) < 1e-5


@pytest.mark.parametrize(
    ("edits", "message"),
    [({"1_Pooling/config.json": None}, "1_Pooling"), ({"adapter_config.json": {}}, "adapter_config.json")],
)
def test_a_missing_module_or_an_adapter_is_not_ignored(tmp_path, monkeypatch, edits, message):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=message):
        encode_texts(edit_files(write_tiny_bert(tmp_path / "model"), edits))


def test_a_static_model_keeps_unknown_tokens(tmp_path, oracle):
    directory, _ = write_tiny_static(tmp_path)
    assert compute_relative_error(encode_texts(directory), oracle(directory).encode(TEXTS)) < 1e-5


def test_a_static_model_with_token_weights_and_a_mapping(tmp_path, oracle):
    directory, random = write_tiny_static(tmp_path)[0], np.random.default_rng(0)
    tensors = {
        "embeddings": random.normal(size=(7, 8)).astype(np.float32),
        "weights": random.random(len(VOCABULARY), np.float32),
        "mapping": random.integers(7, size=len(VOCABULARY)),
    }
    save_file(tensors, directory / "model.safetensors")
    edit_files(directory, {"modules.json": list_modules("StaticEmbedding")})
    assert compute_relative_error(encode_texts(directory), oracle(directory).encode(TEXTS)) < 1e-5


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({SENTENCE_MODEL: {"truncate_dim": 4}}, "truncate_dim"),
        ({SENTENCE_MODEL: DEFAULT_PROMPT}, "prompt"),
        ({"modules.json": list_modules("StaticEmbedding", "Dense"), "2_Dense/config.json": {}}, "Dense"),
    ],
)
def test_a_static_model_with_unsupported_settings_is_refused(tmp_path, edits, message):
    with pytest.raises(InputError, match=message):
        encode_texts(edit_files(write_tiny_static(tmp_path)[0], edits))


@pytest.mark.parametrize("name", ["do_lower_case", "normalize_config", "model_type"])
def test_a_saved_model_of_version_2_keeps_its_vectors_without_pytorch(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    expected = encode_texts(write_tiny_bert(tmp_path / "original"))
    source = str(edit_files(write_tiny_bert(tmp_path / "edited"), EDITS[name]))
    model = parse_model({"model": "transformer", "recipe": "plain", "source": source, "version": 2}).files.pin_model()
    actual = model.factory.open_encoder(model.list_methods(), FittedState()).encode_texts(pa.array(TEXTS))[
        "transformer"
    ]
    np.testing.assert_array_equal(actual, expected)
