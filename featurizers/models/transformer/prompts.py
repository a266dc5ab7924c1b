"""The prompt that a model requires before a text for classification."""

import re
from pathlib import Path

import xxhash

from featurizers.models.transformer.config import Config
from featurizers.models.transformer.weights import convert_to_float32, map_weights

# E5 names its prompt only in the prose of its model card, so it has to be recognised.
_E5_PROMPT = "query: "
_E5_NAME = re.compile(r"(?<![a-z0-9])e5-(small|base|large)(?!-instruct)", re.IGNORECASE)
_CARD_TITLE = re.compile(r"^(?:- name:|# ).*", re.MULTILINE)
_E5_FINGERPRINTS = {"8d77fa31016b1a99"}
"""e5-small-v2's `_compute_fingerprint`."""


def get_classification_prompt(config: Config, source: str) -> str:
    if config.library == "model2vec":
        return ""
    if "classification" in config.prompts:  # even an empty one overrides the default prompt
        return config.prompts["classification"]
    return config.default_prompt or (_E5_PROMPT if _is_e5(config, source) else "")


def _is_e5(config: Config, source: str) -> bool:
    """Detect E5 by its source, by the names in its files, or by its weights."""
    card = config.directory / "README.md"
    titles = _CARD_TITLE.findall(card.read_text("utf-8", "replace")) if card.is_file() else []
    directory = config.directory.resolve()
    in_hub_cache = directory.parent.parent.name if directory.parent.name == "snapshots" else ""
    names = [Path(source).name, in_hub_cache, Path(config.architecture.get("_name_or_path") or "").name, *titles]
    return any(map(_E5_NAME.search, names)) or _compute_fingerprint(config) in _E5_FINGERPRINTS


def _compute_fingerprint(config: Config) -> str:
    """Hash one small tensor, so that saving the model again does not change the result."""
    file = config.body / "model.safetensors"
    if not file.is_file() or (scales := map_weights(file).get("embeddings.LayerNorm.weight")) is None:
        return ""
    return xxhash.xxh3_64_hexdigest(convert_to_float32(scales).astype("<f2").tobytes())
