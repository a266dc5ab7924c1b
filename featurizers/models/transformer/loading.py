"""Open a model with the library that its config and this process's device call for, and choose its precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from featurizers.errors import require_extra
from featurizers.models.transformer.config import Config, Library, read_config

Runtime = Library | Literal["torch"]
EXTRAS = {"torch": "gpu", "sentence_transformers": "transformer", "model2vec": "static"}


@dataclass(frozen=True)
class Hardware:
    threads: int
    gpu: bool = False

    def select_library(self, config: Config) -> Runtime:
        return "torch" if self.gpu and config.library == "openvino" else config.library


def require_library(library: Runtime, title: str, unsupported: Sequence[str] = ()) -> None:
    """Raise `MissingExtraError` if `library` is missing. `unsupported` names the settings that require it."""
    if library in EXTRAS:
        settings = f", because of {', '.join(unsupported)}," if unsupported else ""
        require_extra(EXTRAS[library], [library], f"The model {title}{settings}")


@lru_cache(maxsize=4)
def load_network(directory: Path, digest: str, hardware: Hardware, strict: bool) -> Any:
    """Return a `Network`, or model2vec's model. Cached, so that the clones of an estimator share one."""
    config = read_config(directory, strict=strict)
    match hardware.select_library(config):
        case "openvino":
            from featurizers.models.transformer.runtimes.bert import Bert

            return Bert(config, hardware.threads)
        case "torch":
            from featurizers.models.transformer.runtimes.unpadded import UnpaddedBert

            return UnpaddedBert(config, "cuda")
        case "sentence_transformers":
            from featurizers.models.transformer.runtimes.pytorch import Torch

            return Torch(config, hardware.gpu, hardware.threads)
        case "model2vec":
            from featurizers.models.transformer.runtimes.static import read_model

            return read_model(config)


def choose_precision(config: Config, digest: str, prompt: str, hardware: Hardware) -> str:
    from featurizers.models import precision
    from featurizers.models.transformer.encoder import TransformerEncoder

    get_network = partial(load_network, config.directory, digest, hardware, config.strict)
    library, layer_weights = hardware.select_library(config), config.shape.layer_weights

    def compute_vectors(dtype: str) -> np.ndarray:
        encoder = TransformerEncoder(get_network(), "", dtype, prompt, inner=False)
        return np.asarray(encoder.encode_texts(precision.PROBES)[""])

    if library in ("torch", "sentence_transformers"):
        from featurizers.models.transformer.runtimes import pytorch

        cache_key = digest, pytorch.get_engine_name(), pytorch.get_device_name(hardware.gpu)
        if library == "torch":
            return precision.choose_by_accuracy("float16", cache_key, compute_vectors)
        product = partial(pytorch.prepare_product, gpu=hardware.gpu)
        return precision.choose_precision(cache_key, layer_weights, product, compute_vectors)
    if library == "openvino":
        from featurizers.models.transformer.runtimes import bert

        if bert.has_bfloat16():
            cache_key = digest, bert.get_engine_name(), bert.get_device_name()
            chosen = precision.choose_precision(cache_key, layer_weights, bert.prepare_product, compute_vectors)
            get_network().free_other_precisions(chosen)
            return chosen
    return "float32"
