"""`embedpool check`"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
from rich import box
from rich.table import Table

from featurizers.models.encoder import FittedState
from featurizers.models.model import Model
from featurizers.models.naming import Sources, create_named_models
from featurizers.models.precision import PROBES, TOLERANCES, compute_relative_error
from featurizers.models.registry import MODEL_TYPES
from jobs import terminal
from jobs.engines.choice import Engines
from jobs.engines.placement import claim_resources, place_models
from jobs.engines.ray.engine import RayEngine
from jobs.engines.ray.worker import get_assigned_gpus
from jobs.engines.resources import Node, ResourceRequest
from jobs.features.preparing import fetch_with_progress
from jobs.pipeline.run import describe_failure
from jobs.spec import Placement

_COLUMNS = ("Node", "Device", "Model", "Precision", "Error", "Words/s", "Result")


@dataclass(frozen=True)
class _Measurement:
    device: str
    precision: str
    probe_vectors: np.ndarray
    words_per_second: float


def check_devices(sources: Sources, precision: str, placement: Placement, engines: Engines) -> bool:
    """Return whether every neural model gave the right values on every device."""
    defaults = {name: [kind.get_default_source("en") or ""] for name, kind in MODEL_TYPES.items() if kind.is_neural}
    models, ray = create_named_models({**defaults, **sources}), engines.ray
    for model in models:
        fetch_with_progress(model)
    models = [replace(model, recipe="plain", precision=precision).files.pin_model() for model in models]
    terminal.print_message(
        f"Checking {' and '.join(model.description.title for model in models)} against float32 on a CPU."
    )
    # Where the cluster can launch a GPU node but has none, asking for one of its GPUs starts it.
    ray.submit_task(get_assigned_gpus, place_models(models, placement, ray.list_nodes()).needs)()
    nodes = [node for node in ray.list_nodes() if node.id and node.cpus]
    on_cpu = place_models(models, Placement(gpus_per_actor=0), nodes).needs
    get_expected = cache(lambda model: ray.submit_task(partial(_compute_reference, model, on_cpu), on_cpu)())
    started = [(node, *each) for node in nodes for each in _start_measurements(ray, models, placement, node)]
    table, passed = Table(*_COLUMNS, box=box.SIMPLE_HEAD, show_edge=False), True
    for node, model, wait in started:
        try:
            found = wait()
        except Exception as failure:
            terminal.print_message(f"{model.name} failed on {node.name}: {describe_failure(failure)}", "red")
            passed = False
            continue
        error = compute_relative_error(found.probe_vectors, get_expected(model))
        passed &= (is_accurate := error <= TOLERANCES[found.precision])
        rate, result = f"{found.words_per_second:,.0f}", "ok" if is_accurate else "WRONG"
        table.add_row(node.name, found.device, model.name, found.precision, f"{error:.1e}", rate, result)
    if table.rows:
        terminal.console.print(table)
    return passed


def _start_measurements(
    ray: RayEngine, models: Sequence[Model], placement: Placement, node: Node
) -> list[tuple[Model, Callable[[], _Measurement]]]:
    needs = place_models(models, placement, [node]).needs
    submitters = ray.reserve_each_gpu(needs, node) if node.gpus else [partial(ray.submit_task, needs=needs, node=node)]
    return [(model, submit(partial(_measure_model, model, needs))) for submit in submitters for model in models]


def _compute_reference(model: Model, needs: ResourceRequest) -> np.ndarray:
    with claim_resources([model], needs):
        return _encode_texts(replace(model, precision="float32").runtime.resolve_precision(), PROBES)


def _measure_model(model: Model, needs: ResourceRequest) -> _Measurement:
    """The probes are encoded among other texts, as in a job. The first pass compiles, and the second is timed."""
    texts, word_count = _generate_texts(*((3_000, 230) if needs.uses_gpu else (300, 20)))
    with claim_resources([model], needs):
        _encode_texts(model := model.runtime.resolve_precision(), batch := pa.concat_arrays([PROBES, texts]))
    start = time.perf_counter()
    vectors = _encode_texts(model, batch)
    words_per_second = word_count / (time.perf_counter() - start)
    device = f"GPU {get_assigned_gpus()}" + " (on CPU)" * (not needs.uses_gpu) if needs.gpus else f"{needs.cpus} CPUs"
    return _Measurement(device, model.precision, vectors[: len(PROBES)], words_per_second)


def _encode_texts(model: Model, texts: pa.Array) -> np.ndarray:
    method = model.list_methods(model.default_poolings)[0]
    return np.asarray(model.factory.open_encoder([method], FittedState()).encode_texts(texts)[method.name])


def _generate_texts(text_count: int, mean_words: int) -> tuple[pa.Array, int]:
    """Return texts whose lengths and word frequencies are distributed about as in reviews, and their word count."""
    random = np.random.default_rng(0)
    lengths = np.ceil(mean_words * random.lognormal(-0.2, 0.63, text_count)).astype(int)
    texts = np.split(random.zipf(1.2, lengths.sum()) % 2**16, np.cumsum(lengths)[:-1])
    return pa.array([" ".join(map(str, words)) for words in texts], PROBES.type), int(lengths.sum())
