"""Tiny sentence models with random weights, in the layout of published ones. Making one needs no PyTorch."""

import json
import string

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.support.corpora import FILLER, TOPICS

SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
_LETTERS = string.ascii_lowercase + string.digits
VOCABULARY = list(
    dict.fromkeys(
        [
            *SPECIAL,
            *FILLER,
            *" ".join(TOPICS.values()).split(),
            "query",
            *_LETTERS,
            *".,!:",
            *(f"##{c}" for c in _LETTERS),
        ]
    )
)


def create_word_piece_tokenizer(lowercase=True):
    """Return a tokenizer with a token for each word of `tickets`. It splits other words into letters."""
    tokenizer = Tokenizer(models.WordPiece({token: n for n, token in enumerate(VOCABULARY)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def write_tiny_bert(
    directory,
    seed=0,
    width=32,
    layers=3,
    window=48,
    pooling="mean",
    normalize=True,
    prompts=None,
    lower_case=False,
    **config,
):
    """Write the model to `directory`, and return that. `config` goes into config.json.

    With `lower_case`, it is the sentence model that asks for lower case, and not its tokenizer.
    """
    random, weights = np.random.default_rng(seed), {}

    def add_weights(name, *shape, scale=1.0):
        weights[f"{name}.weight"] = random.normal(len(shape) == 1, scale, shape).astype(np.float32)
        if not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0]).astype(np.float32)

    add_weights("embeddings.word_embeddings", len(VOCABULARY), width)
    add_weights("embeddings.position_embeddings", window + 2, width, scale=0.2)
    add_weights("embeddings.token_type_embeddings", 2, width, scale=0.2)
    add_weights("embeddings.LayerNorm", width, scale=0.2)
    add_weights("pooler.dense", width, width)
    for layer in (f"encoder.layer.{n}" for n in range(layers)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            add_weights(f"{layer}.attention.{part}", width, width, scale=0.6 / width**0.5)
        add_weights(f"{layer}.intermediate.dense", 2 * width, width, scale=0.6 / width**0.5)
        add_weights(f"{layer}.output.dense", width, 2 * width, scale=0.6 / width**0.5)
        add_weights(f"{layer}.attention.output.LayerNorm", width, scale=0.2)
        add_weights(f"{layer}.output.LayerNorm", width, scale=0.2)

    modules = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if normalize else {})
    files = {
        "config.json": {
            "model_type": "bert",
            "vocab_size": len(VOCABULARY),
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": 2,
            "max_position_embeddings": window + 2,
            "layer_norm_eps": 1e-12,
            "pad_token_id": 1,
            **config,
        },
        "modules.json": [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{name}"}
            for n, (name, path) in enumerate(modules.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": window, "do_lower_case": lower_case},
        "config_sentence_transformers.json": {"prompts": prompts or {}},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"},
        "1_Pooling/config.json": {"word_embedding_dimension": width, "pooling_mode": pooling},
    }
    (directory / "1_Pooling").mkdir(parents=True)
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content))
    create_word_piece_tokenizer(lowercase=not lower_case).save(str(directory / "tokenizer.json"))
    save_file(weights, directory / "model.safetensors", {"format": "pt"})
    return directory


def write_tiny_static(directory):
    """Return a model2vec model's directory, and its vector for each token."""
    vectors = np.random.default_rng(0).normal(size=(len(VOCABULARY), 8)).astype(np.float32)
    pytest.importorskip("model2vec").StaticModel(
        vectors, create_word_piece_tokenizer(), normalize=True
    ).save_pretrained(directory)
    return directory, dict(zip(VOCABULARY, vectors, strict=True))
