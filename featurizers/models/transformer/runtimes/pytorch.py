"""A model on sentence-transformers: every architecture that `bert.py` and `unpadded.py` do not cover."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from featurizers.models.transformer.config import Config, select_inner_layers
from featurizers.models.transformer.pieces import Batch, Piece, batch_by_length, pad_batch
from featurizers.models.transformer.runtimes.forking import ForkGuard

_FORK_GUARD = ForkGuard()


class Torch:
    """A `Network`. In bfloat16 only the products are rounded: weights, sums and norms stay in float32."""

    chunk_bytes = None

    def __init__(self, config: Config, gpu: bool, threads: int) -> None:
        from sentence_transformers import SentenceTransformer

        torch.set_num_threads(min(threads, torch.get_num_threads()))
        self.config, self._batch_tokens = config, 16_384 if gpu else 2048
        self._device = "cuda" if gpu else "cpu"  # a worker sees only the GPU that it was given
        # Left to itself, the library takes any GPU that it sees, and the type that the weights were saved in.
        with _guard_threads(), _disable_progress_bar():
            self._model = SentenceTransformer(
                str(config.directory), device=self._device, local_files_only=True, model_kwargs={"dtype": torch.float32}
            ).eval()
        self.window, self.width = self._model.max_seq_length, self._model.get_embedding_dimension()
        self.tokenizer = Tokenizer.from_str(self._model.tokenizer.backend_tokenizer.to_str())
        if config.strict:  # the serialized tokenizer lacks this setting
            self.tokenizer.encode_special_tokens = self._model.tokenizer.split_special_tokens
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def group_pieces(self, pieces: Sequence[Piece], precision: str) -> list[Batch]:
        return list(batch_by_length(pieces, self._batch_tokens))

    def compute_vectors(
        self, batches: Sequence[Batch], prompt: str, inner: bool, precision: str
    ) -> Iterator[np.ndarray]:
        for batch in batches:
            if self.config.pooling == "other":  # such a model may pad on the left, use a template or skip its prompt
                inputs = self._model.preprocess([piece.text for piece in batch], prompt=prompt or None)
            else:
                inputs = self._build_inputs(batch)
            outputs, layers = self._run_modules(inputs, inner, precision)
            is_token = outputs["attention_mask"][:, :, None]
            means = [(layer * is_token).sum(dim=1) / is_token.sum(dim=1) for layer in layers]
            yield torch.hstack([*means, outputs["sentence_embedding"][:, : self.width].float()]).cpu().numpy()

    def compute_states(self, batches: Sequence[Batch], inner: bool, precision: str) -> Iterator[np.ndarray]:
        for batch in batches:
            outputs, layers = self._run_modules(self._build_inputs(batch), inner, precision)
            yield torch.dstack([*layers, outputs["token_embeddings"].float()]).cpu().numpy()

    def _build_inputs(self, batch: Batch) -> dict[str, Any]:
        ids, is_token = pad_batch(batch, self._model.tokenizer.pad_token_id or 0)
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(is_token).long()}

    def _run_modules(self, inputs: dict[str, Any], inner: bool, precision: str) -> tuple[dict[str, Any], list[Any]]:
        """Return the last module's outputs, and the inner layers' states."""
        self._model[0].config.output_hidden_states = inner
        inputs = {name: value.to(self._device) if torch.is_tensor(value) else value for name, value in inputs.items()}
        autocast = torch.autocast(self._device, torch.bfloat16, enabled=precision == "bfloat16")
        with _guard_threads(), torch.inference_mode(), autocast:
            outputs = self._model(inputs)
        states = outputs.get("all_layer_embeddings", ())
        return outputs, [states[layer].float() for layer in select_inner_layers(len(states) - 1)] if states else []


def get_engine_name() -> str:
    return f"torch {torch.__version__}"


def get_device_name(gpu: bool) -> str:
    return str(torch.cuda.get_device_name() if gpu else torch.backends.cpu.get_cpu_capability())


def prepare_product(precision: str, gpu: bool) -> Callable[[], object]:
    """Return a function that computes one matrix product in `precision`, for timing."""
    rows, size, device = (8192, 8192, "cuda") if gpu else (256, 1024, "cpu")
    x, weight = (torch.ones(n, size, dtype=getattr(torch, precision), device=device) for n in (rows, size))
    return lambda: torch.nn.functional.linear(x, weight)[0, 0].item()


@contextmanager
def _guard_threads() -> Iterator[None]:
    """Block forks. In a forked child use one thread, because OpenMP would wait for those of the parent."""
    if _FORK_GUARD.threads_lost:
        torch.set_num_threads(1)
    with _FORK_GUARD.block_forks():
        yield


@contextmanager
def _disable_progress_bar() -> Iterator[None]:
    from transformers.utils import logging

    was_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()
