"""The files, keys and values with which our own encoders give sentence-transformers' vectors.

Each `check_` function yields a description of everything that is not on its allow-list.
"""

import json
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

AllowList = Mapping[str, Container[Any] | None]
"""By key: the allowed values, or None for any value. A key may be absent."""


def allow_any_value(keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys.split())


_CONFIG_SUFFIXES = (".json", ".jinja")
_BERT_FILES = allow_any_value("""
    config.json config_sentence_transformers.json data_config.json modules.json sentence_bert_config.json
    special_tokens_map.json tokenizer.json tokenizer_config.json vocab.json
""")
_ARCHITECTURE: AllowList = allow_any_value("""
    _name_or_path architectures attention_probs_dropout_prob bos_token_id classifier_dropout directionality dtype
    eos_token_id gradient_checkpointing hidden_act hidden_dropout_prob hidden_size id2label initializer_range
    intermediate_size label2id layer_norm_eps max_position_embeddings model_type num_attention_heads num_hidden_layers
    output_past pad_token_id pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head
    pooler_type tie_word_embeddings torch_dtype transformers_version type_vocab_size use_cache vocab_size
""") | {"position_embedding_type": ["absolute"], "is_decoder": [False], "add_cross_attention": [False]}
_SENTENCE_MODEL: AllowList = allow_any_value("__version__ default_prompt_name prompts similarity_fn_name") | {
    "model_type": ["SentenceTransformer"],
    "truncate_dim": [None],
}
_MODULE_ENTRY: AllowList = allow_any_value("idx name path type") | {"kwargs": [[]]}
_MODULE_CONFIGS: dict[str, AllowList] = {
    "Pooling": allow_any_value("""
        embedding_dimension include_prompt pooling_mode pooling_mode_cls_token pooling_mode_lasttoken
        pooling_mode_max_tokens pooling_mode_mean_sqrt_len_tokens pooling_mode_mean_tokens
        pooling_mode_weightedmean_tokens word_embedding_dimension
    """),
    "Normalize": {"module_input_name": ["sentence_embedding"], "module_output_name": [None, "sentence_embedding"]},
}


def read_json(path: Path) -> Any:
    """Return the content of `path`, or an empty dict if the file does not exist."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


def get_module_type(module: Mapping[str, Any]) -> str:
    return module["type"].rpartition(".")[2]


def check_settings(file_name: str, settings: Mapping[str, Any], allow_list: AllowList) -> Iterator[str]:
    for key, value in settings.items():
        if (allowed := allow_list.get(key, ())) is not None and value not in allowed:
            yield f"{key} in {file_name}"


def check_module(directory: Path, module: Mapping[str, Any]) -> Iterator[str]:
    """Check a module after the first, given its entry in modules.json."""
    if (module_type := get_module_type(module)) not in _MODULE_CONFIGS:
        yield f"the module {module_type}"
        return
    file = Path(module["path"], "config.json")
    yield from check_settings(str(file), read_json(directory / file), _MODULE_CONFIGS[module_type])


def check_pipeline(directory: Path, modules: list[dict[str, Any]], settings: Mapping[str, Any]) -> Iterator[str]:
    """Check what precedes and follows the network. `settings` is the content of config_sentence_transformers.json."""
    yield from check_settings("config_sentence_transformers.json", settings, _SENTENCE_MODEL)
    for module in modules:
        yield from check_settings("modules.json", module, _MODULE_ENTRY)
    for module in modules[1:]:
        yield from check_module(directory, module)
    body = directory / modules[0]["path"]
    for pattern in ("sentence_*_config.json", "*chat_template*"):
        yield from (file.name for file in body.glob(pattern) if file.name not in _BERT_FILES)
    if read_json(body / "tokenizer_config.json").get("chat_template"):
        yield "chat_template in tokenizer_config.json"


def check_bert(body: Path, architecture: Mapping[str, Any]) -> Iterator[str]:
    """Check the file names in the first module's directory `body`, and the content of its config.json."""
    for file in sorted(body.glob("[!.]*")):
        if file.suffix in _CONFIG_SUFFIXES and file.name not in _BERT_FILES:
            yield file.name
    yield from check_settings("config.json", architecture, _ARCHITECTURE)
