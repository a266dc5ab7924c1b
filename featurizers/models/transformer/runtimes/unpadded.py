"""A BERT-family model on PyTorch, for GPUs. A batch is one [tokens, width] matrix, so no padding is computed."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from featurizers.models.transformer.config import Config, get_first_position, select_inner_layers
from featurizers.models.transformer.pieces import Batch, Piece, batch_by_length, pack_pieces
from featurizers.models.transformer.tokenizer import read_tokenizer
from featurizers.models.transformer.weights import convert_to_float32, map_weights
from featurizers.text.words import compute_offsets

_BATCH_TOKENS = 2**17
_PADDED_BATCH_TOKENS = 2**14
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


class UnpaddedBert:
    """A `Network`. Its precisions are float32 and float16, which holds for weights and states alike."""

    chunk_bytes = 1_000_000

    def __init__(self, config: Config, device: str) -> None:
        self.config, self.window, self.width = config, config.shape.window, config.shape.width
        self.tokenizer = read_tokenizer(config)
        self._device = torch.device(device)
        torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each shape, and every batch has a new one
        self._head_count = config.architecture["num_attention_heads"]
        self._get_weights = cache(self._load_weights)

    def group_pieces(self, pieces: Sequence[Piece], precision: str) -> list[Batch]:
        if self._has_flash_attention(precision):
            return list(pack_pieces(pieces, _BATCH_TOKENS))
        return list(batch_by_length(pieces, _PADDED_BATCH_TOKENS))

    def compute_vectors(
        self, batches: Sequence[Batch], prompt: str, inner: bool, precision: str
    ) -> Iterator[np.ndarray]:
        """Queue all batches on the device before returning. Only iterating over the result waits for it."""
        downloads = [
            self._start_download(self._pool_states(*self._run_layers(batch, inner, precision))) for batch in batches
        ]
        return (wait() for wait in downloads)

    def compute_states(self, batches: Sequence[Batch], inner: bool, precision: str) -> Iterator[Sequence[np.ndarray]]:
        for batch in batches:
            layers, offsets = self._run_layers(batch, inner, precision)
            yield np.split(self._start_download(torch.hstack(layers).float())(), offsets[1:-1].tolist())

    def _load_weights(self, precision: str) -> dict[str, Tensor]:
        """Return the weights by name, with each layer's query, key and value fused into one product."""
        arrays = map_weights(self.config.body / "model.safetensors")
        weights = {name: torch.from_numpy(convert_to_float32(array)).to(self._device) for name, array in arrays.items()}
        for prefix in (f"encoder.layer.{layer}.attention.self" for layer in range(self.config.shape.layers)):
            for suffix in ("weight", "bias"):
                parts = [weights.pop(f"{prefix}.{part}.{suffix}") for part in ("query", "key", "value")]
                weights[f"{prefix}.{suffix}"] = torch.cat(parts)
        weights["embeddings.position_embeddings.weight"] = (
            weights["embeddings.position_embeddings.weight"][get_first_position(self.config.architecture) :]
            + weights["embeddings.token_type_embeddings.weight"][0]
        )
        return {name: weight.to(getattr(torch, precision)) for name, weight in weights.items()}

    def _run_layers(self, batch: Batch, inner: bool, precision: str) -> tuple[list[Tensor], Tensor]:
        """Return the states [tokens, width] of the output layers, and each piece's offset [pieces + 1].

        Every size is known on the host, so nothing here waits for the device.
        """
        weights, architecture = self._get_weights(precision), self.config.architecture
        activate = _ACTIVATIONS[architecture.get("hidden_act", "gelu")]

        def apply_linear(states: Tensor, name: str) -> Tensor:
            return functional.linear(states, weights[f"{name}.weight"], weights[f"{name}.bias"])

        def apply_layer_norm(states: Tensor, name: str) -> Tensor:
            scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
            return functional.layer_norm(states, scale.shape, scale, shift, architecture.get("layer_norm_eps", 1e-12))

        def add_residual(update: Tensor, residual: Tensor, name: str) -> Tensor:
            return apply_layer_norm(apply_linear(update, f"{name}.dense").add_(residual), name)

        lengths = np.array([len(piece.ids) for piece in batch])
        starts = compute_offsets(lengths)
        token_ids = np.fromiter(chain.from_iterable(piece.ids for piece in batch), np.int32, starts[-1])
        positions, offsets = (
            self._upload_indices(np.arange(starts[-1]) - starts[:-1].repeat(lengths)),
            self._upload_indices(starts),
        )
        attend = _attend_unpadded if self._has_flash_attention(precision) else _attend_padded
        states = functional.embedding(self._upload_indices(token_ids), weights["embeddings.word_embeddings.weight"])
        states += functional.embedding(positions, weights["embeddings.position_embeddings.weight"])
        states, outputs = apply_layer_norm(states, "embeddings"), []
        for layer in range(self.config.shape.layers):
            if inner and layer in select_inner_layers(self.config.shape.layers):
                outputs.append(states)
            name = f"encoder.layer.{layer}"
            projections = apply_linear(states, f"{name}.attention.self").view(len(states), 3, self._head_count, -1)
            context = attend(projections, offsets, int(lengths.max())).flatten(1)
            states = add_residual(context, states, f"{name}.attention.output")
            states = add_residual(
                activate(apply_linear(states, f"{name}.intermediate.dense")), states, f"{name}.output"
            )
        return [*outputs, states], offsets

    def _pool_states(self, layers: list[Tensor], offsets: Tensor) -> Tensor:
        """Return [pieces, features] in float32: each inner layer's mean, then the model's own vector."""
        *means, own = (torch.segment_reduce(states.float(), "mean", offsets=offsets, unsafe=True) for states in layers)
        if self.config.pooling == "cls":
            own = layers[-1][offsets[:-1]].float()
        return torch.hstack([*means, functional.normalize(own) if self.config.normalized else own])

    def _has_flash_attention(self, precision: str) -> bool:
        if self._device.type != "cuda" or precision != "float16":
            return False
        return torch.cuda.get_device_capability() >= (8, 0) and self.width // self._head_count % 8 == 0

    def _upload_indices(self, indices: np.ndarray) -> Tensor:
        """Copying from memory that is not pinned would wait for the device."""
        tensor = torch.from_numpy(indices.astype(np.int32, copy=False))
        return tensor.pin_memory().to(self._device, non_blocking=True) if self._device.type == "cuda" else tensor

    def _start_download(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        """Queue the copy to the host, and return a function that waits for it."""
        if self._device.type != "cuda":
            return tensor.numpy
        copy, copied = tensor.to("cpu", non_blocking=True), torch.cuda.Event(blocking=True)
        copied.record()

        def wait_for_copy() -> np.ndarray:
            copied.synchronize()
            return copy.numpy()

        return wait_for_copy


def _attend_unpadded(projections: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    """Return [tokens, heads, head width] from the queries, keys and values [tokens, 3, heads, head width]."""
    from torch.nn.attention.varlen import varlen_attn

    return varlen_attn(*projections.unbind(1), offsets, offsets, max_length, max_length)


def _attend_padded(projections: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    """Compute `_attend_unpadded` without flash attention: in float32, on a CPU, or on a GPU older than Ampere."""
    token_indices = offsets[:-1, None] + torch.arange(max_length, device=offsets.device)
    is_token = token_indices < offsets[1:, None]
    queries, keys, values = projections[token_indices * is_token].permute(2, 0, 3, 1, 4)
    context = functional.scaled_dot_product_attention(queries, keys, values, is_token[:, None, None])
    return context.transpose(1, 2)[is_token]
