"""Check that tokenizer.json, which our encoders read, equals the tokenizer that transformers builds.

transformers builds it from tokenizer_config.json and a class of its own, and takes little but the vocabulary from
tokenizer.json.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from featurizers.models.transformer.allow_lists import AllowList, allow_any_value, check_settings, read_json
from featurizers.storage import cache

_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
"""These use tokenizer.json as it is."""
_DEFAULT_CLASSES = {"bert": "BertTokenizer", "roberta": "RobertaTokenizer", "xlm-roberta": "XLMRobertaTokenizer"}
_TOKEN_KEYS = ("cls_token", "sep_token", "unk_token", "pad_token", "mask_token", "bos_token", "eos_token")
_ROBERTA_TOKENS = ("<s>", "</s>", "<unk>", "<pad>", "<mask>", "<s>", "</s>")
_DEFAULT_TOKENS = {
    "BertTokenizer": ("[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"),
    "RobertaTokenizer": _ROBERTA_TOKENS,
    "XLMRobertaTokenizer": _ROBERTA_TOKENS,
}
_SPECIAL_TOKENS: AllowList = dict.fromkeys(_TOKEN_KEYS)
_SETTINGS: AllowList = {
    **_SPECIAL_TOKENS,
    **allow_any_value("""
        add_prefix_space added_tokens_decoder backend clean_up_tokenization_spaces do_basic_tokenize do_lower_case
        errors is_local local_files_only max_length model_max_length name_or_path never_split pad_to_multiple_of
        special_tokens_map_file stride strip_accents tokenize_chinese_chars tokenizer_class trim_offsets
        truncation_side truncation_strategy
    """),
    **{key: [None, [], {}] for key in ("additional_special_tokens", "extra_special_tokens", "sp_model_kwargs")},
    "pad_token_type_id": [0],
    "padding_side": ["right"],
    "split_special_tokens": [False],
}


def check_tokenizer(body: Path, model_type: str) -> Iterator[str]:
    """Yield a description of each setting in the directory `body` that tokenizer.json may not reflect."""
    settings, token_map = read_json(body / "tokenizer_config.json"), read_json(body / "special_tokens_map.json")
    yield from check_settings("tokenizer_config.json", settings, _SETTINGS)
    yield from check_settings("special_tokens_map.json", token_map, _SPECIAL_TOKENS)
    class_name = (settings.get("tokenizer_class") or _DEFAULT_CLASSES.get(model_type, "")).removesuffix("Fast")
    if class_name not in (*_GENERIC_CLASSES, *_DEFAULT_TOKENS):
        yield "tokenizer_class in tokenizer_config.json"
        return
    stored = _read_without_vocabulary(body / "tokenizer.json")
    added_tokens = {str(token.pop("id")): token for token in stored["added_tokens"]}
    if settings.get("added_tokens_decoder", added_tokens) != added_tokens:
        yield "added_tokens_decoder in tokenizer_config.json"
    token_ids = {token["content"]: int(token_id) for token_id, token in added_tokens.items()}
    tokens = dict(zip(_TOKEN_KEYS, _DEFAULT_TOKENS.get(class_name, ()), strict=False)) | _get_special_tokens(settings)
    mapped_tokens = _get_special_tokens(token_map)
    for key, token in (mapped_tokens | tokens).items():
        if token not in token_ids or mapped_tokens.get(key, token) != token:
            yield f"the tokenizer's {key}"
            return
    if class_name not in _GENERIC_CLASSES:
        stored["post_processor"] = _get_template(stored["post_processor"] or {})
        for name, expected in _describe_components(class_name, settings, tokens, token_ids).items():
            if not _matches_expected(stored[name], expected):
                yield f"{name} in tokenizer.json"


def _read_without_vocabulary(file: Path) -> Any:
    """Return `file` without its vocabulary. Cached, because a multilingual tokenizer.json has 10 MB or more."""

    def strip_vocabulary() -> str:
        content = read_json(file)
        content["model"] = {key: value for key, value in content["model"].items() if key not in ("vocab", "merges")}
        return json.dumps(content)

    return json.loads(cache.get_cached_value("tokenizers", cache.compute_digest([file]), strip_vocabulary))


def _get_special_tokens(settings: Mapping[str, Any]) -> dict[str, str]:
    tokens = {key: settings[key] for key in _TOKEN_KEYS if settings.get(key)}
    return {key: token if isinstance(token, str) else token["content"] for key, token in tokens.items()}


def _get_template(processor: Mapping[str, Any]) -> list[int | None]:
    """Return the token ids that a post-processor gives a single text, with None for the text."""
    if "cls" in processor:
        return [processor["cls"][1], None, processor["sep"][1]]
    template: list[int | None] = []
    for item in processor.get("single", []):
        template += processor["special_tokens"][item["SpecialToken"]["id"]]["ids"] if "SpecialToken" in item else [None]
    return template


def _describe_components(
    class_name: str, settings: Mapping[str, Any], tokens: Mapping[str, str], token_ids: Mapping[str, int]
) -> dict[str, Any]:
    """Return the components that the transformers class builds, in the format of tokenizer.json."""
    first, last = ("bos_token", "eos_token") if class_name == "XLMRobertaTokenizer" else ("cls_token", "sep_token")
    components: dict[str, Any] = {"post_processor": [token_ids[tokens[first]], None, token_ids[tokens[last]]]}
    if class_name == "BertTokenizer":
        return components | {
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
                "strip_accents": settings.get("strip_accents"),
                "lowercase": settings.get("do_lower_case", True),
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {
                "type": "WordPiece",
                "unk_token": tokens["unk_token"],
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
            },
        }
    if class_name == "RobertaTokenizer":
        unset = dict.fromkeys(["dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"])
        prefix_space = settings.get("add_prefix_space", False)
        return components | {
            "normalizer": None,
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": prefix_space, "use_regex": True},
            "model": {**unset, "type": "BPE", "byte_fallback": False, "ignore_merges": False},
        }
    prefix_space = settings.get("add_prefix_space", True)
    metaspace = {"type": "Metaspace", "replacement": "▁", "split": True, "add_prefix_space": prefix_space}
    metaspace["prepend_scheme"] = "always" if prefix_space else "never"
    return components | {
        "normalizer": {"type": "Precompiled"},
        "pre_tokenizer": {"pretokenizers": [{"type": "WhitespaceSplit"}, metaspace], "type": "Sequence"},
        "model": {"type": "Unigram", "unk_id": 3, "byte_fallback": False},
    }


def _matches_expected(stored: Any, expected: Any) -> bool:
    """Compare recursively. Older files lack the keys that had only one possible value, and write "" for null."""
    if isinstance(expected, dict):
        matches = (_matches_expected(stored.get(key, value), value) for key, value in expected.items())
        return isinstance(stored, dict) and all(matches)
    if isinstance(expected, list):
        return len(stored) == len(expected) and all(map(_matches_expected, stored, expected))
    return stored == expected or (expected is None and stored == "")
