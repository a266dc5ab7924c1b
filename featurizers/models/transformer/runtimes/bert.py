"""A BERT-family model on OpenVINO: one stream for each core, and no PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from threading import Lock
from typing import Any

import numpy as np

from featurizers.models.transformer.config import Config, get_first_position, select_inner_layers
from featurizers.models.transformer.encoder import compute_norms
from featurizers.models.transformer.pieces import FEW_TOKENS, Batch, Piece, batch_by_length, pad_batch
from featurizers.models.transformer.runtimes import graph
from featurizers.models.transformer.runtimes.forking import ForkGuard
from featurizers.models.transformer.runtimes.openvino_import import openvino
from featurizers.models.transformer.tokenizer import read_tokenizer
from featurizers.models.transformer.weights import convert_to_float32, map_weights
from featurizers.threads import interleave_streams

_BATCH_TOKENS = 1024
_IGNORED = -1e9
"""Added to the attention scores of padding."""
_SMALL_MODEL = 2**24
"""Up to so many weights in the layers, a second, exact copy for pieces of `FEW_TOKENS` costs little."""

_FORK_GUARD = ForkGuard()

OutputReader = Callable[[list[np.ndarray], np.ndarray], np.ndarray]
"""Computes a batch's result from the graph's outputs and its token mask."""


class Bert:
    """A `Network`."""

    chunk_bytes = None

    def __init__(self, config: Config, threads: int) -> None:
        self.config, self.window, self.width = config, config.shape.window, config.shape.width
        self.tokenizer = read_tokenizer(config)
        self._threads = threads
        self._weights = weights = map_weights(config.body / "model.safetensors")
        self._words = weights["embeddings.word_embeddings.weight"]
        positions = weights["embeddings.position_embeddings.weight"][get_first_position(config.architecture) :]
        token_type = weights["embeddings.token_type_embeddings.weight"][0]
        self._positions = convert_to_float32(positions) + convert_to_float32(token_type)
        self._layers = [*select_inner_layers(config.shape.layers), config.shape.layers]
        self._norms = [graph.read_last_norm(weights, layer) for layer in self._layers]
        self._compiled: dict[tuple[str, int], tuple[Any, SimpleQueue[Any]]] = {}
        self._compiling = Lock()

    def group_pieces(self, pieces: Sequence[Piece], precision: str) -> list[Batch]:
        return list(batch_by_length(pieces, _BATCH_TOKENS))

    def compute_vectors(
        self, batches: Sequence[Batch], prompt: str, inner: bool, precision: str
    ) -> Iterator[np.ndarray]:
        def pool_outputs(outputs: list[np.ndarray], is_token: np.ndarray) -> np.ndarray:
            shares = (is_token / is_token.sum(axis=1, keepdims=True)).astype(np.float32)
            parts = [np.einsum("pt,ptw->pw", shares, output) for output in outputs]
            if self.config.pooling == "cls":
                parts[-1] = outputs[-1][:, 0]
            *means, sentence = self._apply_scale(parts)
            return np.hstack([*means, sentence / compute_norms(sentence) if self.config.normalized else sentence])

        return self._run_batches(batches, inner, precision, pool_outputs)

    def compute_states(self, batches: Sequence[Batch], inner: bool, precision: str) -> Iterator[np.ndarray]:
        return self._run_batches(batches, inner, precision, lambda outputs, _: np.dstack(self._apply_scale(outputs)))

    def free_other_precisions(self, precision: str) -> None:
        """Free the graphs that were compiled for the other precision."""
        with _FORK_GUARD.block_forks(), self._compiling:
            self._compiled = {key: compiled for key, compiled in self._compiled.items() if key[0] == precision}

    def _apply_scale(self, outputs: list[np.ndarray]) -> list[np.ndarray]:
        norms = self._norms[-len(outputs) :]
        return [output * norm.weight + norm.bias for output, norm in zip(outputs, norms, strict=True)]

    def _run_batches(
        self, batches: Sequence[Batch], inner: bool, precision: str, read_outputs: OutputReader
    ) -> Iterator[np.ndarray]:
        """Run one batch per core, which is fastest. With fewer batches than cores, all cores share each batch."""
        is_small = self.config.shape.layers * self.config.shape.layer_weights <= _SMALL_MODEL

        def run_stream(stream_batches: Sequence[Batch], stream_count: int) -> Iterator[np.ndarray]:
            for batch in stream_batches:
                ids, is_token = pad_batch(batch, 0)
                embeddings = convert_to_float32(self._words[ids]) + self._positions[: ids.shape[1]]
                mask = np.where(is_token, np.float32(0), np.float32(_IGNORED))[:, None, None]
                batch_precision = "float32" if is_small and ids.shape[1] <= FEW_TOKENS else precision
                with _FORK_GUARD.block_forks(), self._acquire_request(batch_precision, stream_count) as request:
                    outputs = request.infer([embeddings, mask], share_inputs=True, share_outputs=True)
                    result = read_outputs(list(outputs.values())[0 if inner else -1 :], is_token)
                yield result

        if _FORK_GUARD.threads_lost:  # with 0 streams, OpenVINO computes in the calling thread
            return run_stream(batches, 0)
        if (threads := self._threads) == 1 or len(batches) < threads:
            return run_stream(batches, 1)
        return interleave_streams([run_stream(batches[n::threads], threads) for n in range(threads)], ahead=4)

    @contextmanager
    def _acquire_request(self, precision: str, streams: int) -> Iterator[Any]:
        """Provide an inference request that no other thread uses. Its next batch overwrites its outputs."""
        with self._compiling:
            if (precision, streams) not in self._compiled:
                model = graph.build_graph(self.config, self._weights, self._layers)
                compiled = _compile_graph(model, precision, self._threads, streams)
                self._compiled[precision, streams] = compiled, SimpleQueue()
            compiled, idle = self._compiled[precision, streams]
            request = compiled.create_infer_request() if idle.empty() else idle.get()
        yield request
        idle.put(request)


def get_engine_name() -> str:
    return f"openvino {openvino.__version__}"


def get_device_name() -> str:
    return str(_get_core().get_property("CPU", "FULL_DEVICE_NAME"))


def has_bfloat16() -> bool:
    return "BF16" in _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def prepare_product(precision: str) -> Callable[[], object]:
    """Return a function that computes one matrix product in `precision` in the calling thread, for timing."""
    x = np.ones((1, 256, 1024), np.float32)
    request = _compile_graph(graph.build_product_graph(*x.shape[1:]), precision, 1, 0).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)


@cache
def _get_core() -> Any:
    return openvino.Core()


def _compile_graph(model: Any, precision: str, threads: int, streams: int) -> Any:
    """A processor without bfloat16 computes in float32, which is within bfloat16's error of what a run stored."""
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" and has_bfloat16() else "f32",
        "NUM_STREAMS": str(streams),
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # several workers on one machine would all take the first cores
    }
    return _get_core().compile_model(model, "CPU", settings)
