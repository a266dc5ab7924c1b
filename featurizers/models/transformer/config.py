"""Read a model's shape, pooling, prompts and required library from its directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from featurizers.errors import InputError
from featurizers.models.transformer import allow_lists
from featurizers.models.transformer.allow_lists import get_module_type, read_json
from featurizers.models.transformer.tokenizer_check import check_tokenizer

Library = Literal["openvino", "sentence_transformers", "model2vec"]

_CONFIG = "config.json"
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# Any other setting of the first module changes how sentence-transformers tokenizes or runs the model.
_DEFAULT_SETTINGS = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}
_BERT_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")
_ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")


@dataclass(frozen=True)
class Shape:
    layers: int
    """0 for a static model."""
    width: int
    inner: int
    """The width inside a feed-forward block."""
    window: int
    """The most tokens that the model reads at once, special ones included."""

    @property
    def layer_weights(self) -> int:
        return 4 * self.width**2 + 2 * self.width * self.inner


@dataclass(frozen=True)
class Config:
    directory: Path
    body: Path
    """The directory of the first module, with the weights and the tokenizer."""
    architecture: dict[str, Any]
    """The first module's config.json."""
    library: Library
    """What runs it on a CPU."""
    shape: Shape
    pooling: str
    """"mean", "cls", or "other" for whatever else makes a vector of the tokens' states."""
    normalized: bool
    lower_case: bool
    prompts: dict[str, str]
    """By task, in lower case."""
    default_prompt: str
    """What sentence-transformers uses when it is given none."""
    strict: bool
    """Whether the files were checked against the allow-lists. Models before version 3 run as they did without them."""
    unsupported: tuple[str, ...]
    """The files and settings that are not on the allow-lists."""


def read_config(directory: Path, name: str = "", strict: bool = True) -> Config:
    """Return the config. `name` is for errors. A directory without modules.json is a mean-pooled transformer."""
    name = name or str(directory)
    modules = read_json(directory / "modules.json")
    pipeline_config = read_json(directory / "config_sentence_transformers.json")
    if strict and pipeline_config.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        modules = []  # sentence-transformers ignores the modules of its other model types
    is_bare, modules = not modules, modules or [{"type": "sentence_transformers.Transformer", "path": ""}]
    body, types = directory / modules[0]["path"], list(map(get_module_type, modules))
    architecture, settings = read_json(body / _CONFIG), read_json(body / "sentence_bert_config.json")
    if strict and is_bare:
        pipeline_config, settings = {}, {}  # and without modules it reads neither file
    static = types[0] == "StaticEmbedding" or architecture.get("model_type") == "model2vec"
    _check_loadable(directory, name, modules, architecture, static, strict)
    prompts = {key.lower(): prompt or "" for key, prompt in (pipeline_config.get("prompts") or {}).items()}
    default_prompt = prompts.get((pipeline_config.get("default_prompt_name") or "").lower(), "")
    unsupported = list(allow_lists.check_pipeline(directory, modules, pipeline_config)) if strict else []
    if static and strict:
        _check_static(name, unsupported, prompts.get("classification", default_prompt))
    pooling = "mean" if static else _read_pooling(directory, [] if is_bare else modules, architecture)
    if unsupported or pipeline_config.get("truncate_dim") or not _has_default_settings(settings):
        pooling = "other"
    is_native = pooling != "other" and _is_plain_bert(body, architecture)
    if is_native and strict:
        unsupported = [*allow_lists.check_bert(body, architecture), *check_tokenizer(body, architecture["model_type"])]
    normalized = types[-1] == "Normalize" and not (strict and any(allow_lists.check_module(directory, modules[-1])))
    if (static and is_bare) or not strict:
        normalized = normalized or bool(architecture.get("normalize"))
    return Config(
        directory=directory,
        body=body,
        architecture=architecture,
        library="model2vec" if static else "openvino" if is_native and not unsupported else "sentence_transformers",
        shape=_read_shape(body, architecture, settings, static),
        pooling=pooling,
        normalized=normalized and not pipeline_config.get("truncate_dim"),
        lower_case=bool(settings.get("do_lower_case")),
        prompts=prompts,
        default_prompt=default_prompt,
        strict=strict,
        unsupported=tuple(unsupported),
    )


def select_inner_layers(layers: int) -> list[int]:
    """Return the layers that the tuned recipe adds to the model's own vector. Layer 0 is the embeddings."""
    return sorted({layers * third // 3 for third in range(3)} - {layers})


def get_first_position(architecture: dict[str, Any]) -> int:
    """Return the first position id. For RoBERTa and its variants, it is the padding token's id plus 1."""
    return architecture.get("pad_token_id", 1) + 1 if architecture.get("model_type") in _BERT_TYPES[1:] else 0


def _check_loadable(
    directory: Path, name: str, modules: list[dict[str, str]], architecture: dict[str, Any], static: bool, strict: bool
) -> None:
    """Raise an `InputError` if a module lacks its config.json, or needs code from the model's repository."""
    if not architecture and not static and get_module_type(modules[0]) == "Transformer":
        raise InputError(f"{name} is no sentence model: it has no config.json.")
    has_custom_code = any(not module["type"].startswith("sentence_transformers.") for module in modules)
    if has_custom_code or "AutoModel" in architecture.get("auto_map", {}):
        raise InputError(
            f"The model {name} needs Python code from its own repository, and embedpool never runs such "
            "code. Choose another model, or make its vectors yourself and compare them with --vectors."
        )
    for module in modules:
        if strict and get_module_type(module) == "Pooling" and not (directory / module["path"] / _CONFIG).exists():
            raise InputError(f"The model {name} is incomplete: {module['path']}/config.json is missing.")


def _check_static(name: str, unsupported: list[str], prompt: str) -> None:
    """Raise an `InputError` unless the model computes only the mean of its token vectors, normalized or not."""
    if problems := [*unsupported, "a prompt"] if prompt else unsupported:
        raise InputError(
            f"The static model {name} uses {', '.join(problems)}, which embedpool does not support. "
            "Compute its vectors with sentence-transformers, and compare them with --vectors."
        )


def _read_pooling(directory: Path, modules: list[dict[str, str]], architecture: dict[str, Any]) -> str:
    if not modules:
        return "other" if (architecture.get("architectures") or [""])[0].endswith("ForCausalLM") else "mean"
    if list(map(get_module_type, modules)) not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return "other"
    settings = read_json(directory / modules[1]["path"] / _CONFIG)
    modes = settings.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if settings.get(flag)]
    mode = modes if isinstance(modes, str) else "+".join(modes) or "mean"
    return mode if mode in ("mean", "cls") and settings.get("include_prompt", True) else "other"


def _has_default_settings(settings: dict[str, Any]) -> bool:
    others = settings.keys() - {"max_seq_length", "do_lower_case"}
    return all(settings[key] == _DEFAULT_SETTINGS.get(key) for key in others if settings[key])


def _is_plain_bert(body: Path, architecture: dict[str, Any]) -> bool:
    """Return whether `bert.py` implements the architecture."""
    return (
        architecture.get("model_type") in _BERT_TYPES
        and architecture.get("hidden_act", "gelu") in _ACTIVATIONS
        and architecture.get("position_embedding_type", "absolute") == "absolute"
        and not architecture.get("is_decoder")
        and "quantization_config" not in architecture
        and all((body / file).is_file() for file in ("model.safetensors", "tokenizer.json"))
    )


def _read_shape(body: Path, architecture: dict[str, Any], settings: dict[str, Any], static: bool) -> Shape:
    """Return the shape, which is exact for a BERT. A size under an unknown key defaults to BERT-base's."""

    def get_size(default: int, *keys: str) -> int:
        return next((architecture[key] for key in keys if isinstance(architecture.get(key), int)), default)

    if static:
        return Shape(0, get_size(256, "hidden_dim"), 0, 0)
    tokenizer = read_json(body / "tokenizer_config.json")
    width = get_size(768, "hidden_size", "dim", "d_model", "n_embd")
    positions = get_size(512, "max_position_embeddings", "n_positions") - get_first_position(architecture)
    return Shape(
        layers=get_size(12, "num_hidden_layers", "n_layers", "num_layers", "n_layer"),
        width=width,
        inner=get_size(4 * width, "intermediate_size", "hidden_dim", "d_ff"),
        window=int(min(settings.get("max_seq_length") or tokenizer.get("model_max_length") or positions, positions)),
    )
