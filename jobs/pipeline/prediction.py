"""Apply a saved classifier to chunks of rows, here or on Ray. `predict`, `evaluate` and `suggest` share this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from featurizers.errors import InputError
from featurizers.models.model import Method, Model
from featurizers.models.registry import group_by_model
from featurizers.prediction.decisions import Decisions, check_top_k
from featurizers.prediction.drift import BatchStatistics
from featurizers.saved.calibration import Calibration
from featurizers.saved.classifier import Classifier, choose_method, explain_read_errors, read_methods
from featurizers.saved.inputs import ModelInputs
from featurizers.saved.layout import RunFiles, open_saved_run, read_versioned
from featurizers.storage.location import Location
from featurizers.storage.temporary import create_temporary_directory
from featurizers.text.batches import TEXT_BYTES
from jobs import terminal
from jobs.engines.choice import Engines
from jobs.engines.placement import claim_resources
from jobs.engines.ray.session import check_output_persistence, joins_cluster
from jobs.engines.reach import check_node_access, locate_local_models
from jobs.engines.resources import ResourceRequest
from jobs.spec import DataSpec, PredictSpec

_MAX_LOCAL_BYTES = {False: 64_000_000, True: 4_000_000}
"""The input size above which Ray is started, by whether the classifier has a neural model."""

type _ChunkResult = tuple[int, BatchStatistics]
"""The row count of a chunk, and the statistics of its non-empty texts."""


@dataclass(frozen=True)
class _Chunk:
    """Scratch files for some of the rows: `rows` as they were read, their `inputs`, and their `predictions`."""

    directory: Location

    def __str__(self) -> str:
        return str(self.directory)

    def write_table(self, name: str, table: pa.Table) -> None:
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema, options=options) as writer:
            writer.write_table(table)
        (self.directory / f"{name}.arrow").write_bytes(sink.getvalue())

    def read_table(self, name: str) -> pa.Table:
        return pa.ipc.open_stream((self.directory / f"{name}.arrow").read_buffer()).read_all()


type Tabulator = Callable[[Classifier, ModelInputs, Decisions], pa.Table]
"""Returns the columns to store for a chunk's rows."""


@dataclass
class Predictor:
    """Writes a chunk's predictions. Loads the classifier when it is given its first chunk."""

    spec: PredictSpec
    files: RunFiles
    method: str
    methods: Sequence[Method]
    """Whose features the classifier needs."""
    metadata: Mapping[str, Any]
    run_columns: Mapping[str, Any]
    tabulate: Tabulator
    needs: ResourceRequest = field(default_factory=ResourceRequest)

    @classmethod
    def from_spec(cls, spec: PredictSpec, tabulate: Tabulator) -> Self:
        """Validate the options before any data is read, and announce the guaranteed precision."""
        files = open_saved_run(spec.run, terminal.print_notice)
        with explain_read_errors(files):
            method = choose_method(files, spec.method)
            methods, metadata = read_methods(files, method, spec.sources), files.read_metadata(method)
            self = cls(spec, files, method, methods, metadata, read_versioned(files.manifest_file)["columns"], tabulate)
        check_top_k(spec.top_k, len(self.calibration.classes))
        self.calibration.find_thresholds(spec.min_precision, spec.per_class)
        if spec.min_precision is not None:
            terminal.print_notice(self.calibration.describe_guarantee(spec.min_precision, spec.per_class))
            if notice := self.calibration.describe_missing_check():
                terminal.print_notice(notice)
        return self

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.from_metadata(self.metadata)

    @property
    def models(self) -> list[Model]:
        return list(group_by_model(self.methods))

    @property
    def data_spec(self) -> DataSpec:
        """The command's, with the run's truncation and vector columns."""
        data, vectors = self.spec.data, tuple(x.vector_column for x in self.models if x.vector_column)
        return replace(data, truncate=data.truncate or self.run_columns["truncate"], vector_columns=vectors)

    @cached_property
    def classifier(self) -> Classifier:
        with claim_resources(self.models, self.needs):
            return Classifier(self.files, self.method, self.spec.sources)

    def __call__(self, chunk: _Chunk) -> _ChunkResult:
        table = chunk.read_table("inputs")
        inputs = ModelInputs({name: table[name].combine_chunks() for name in table.column_names})
        decisions = self.classifier.compute_decisions(inputs, self.spec.min_precision, self.spec.per_class)
        chunk.write_table("predictions", self.tabulate(self.classifier, inputs, decisions))
        return len(table), decisions.compute_statistics()


@dataclass
class Chunks:
    """The chunks in one scratch directory."""

    directory: Location
    items: list[_Chunk] = field(default_factory=list)
    row_count: int = 0
    byte_count: int = 0

    def add_inputs(self, inputs: pa.Table) -> _Chunk:
        self.items.append(chunk := _Chunk(self.directory / str(len(self.items))))
        chunk.write_table("inputs", inputs)
        self.row_count += len(inputs)
        self.byte_count += max(inputs.nbytes, TEXT_BYTES * len(inputs))
        return chunk

    def predict_all(self, predictor: Predictor, engines: Engines) -> list[BatchStatistics]:
        """Write each chunk's predictions, and return their statistics."""
        results = []
        with terminal.show_progress("Predicting", self.row_count, "texts") as advance:
            for row_count, statistics in _predict_chunks(predictor, self.items, self.byte_count, engines):
                results.append(statistics)
                advance(row_count)
        return results


def check_output_file(spec: PredictSpec, option: str) -> Location:
    check_output_persistence(spec.out)
    if (out := Location.from_path(spec.out)).exists() and not spec.overwrite:
        raise InputError(f"{out} exists. Choose another {option}, or pass --overwrite.")
    return out


def _predict_chunks(
    predictor: Predictor, chunks: list[_Chunk], byte_count: int, engines: Engines
) -> Iterator[_ChunkResult]:
    models, placement = predictor.models, predictor.spec.placement
    is_large = len(chunks) > 1 and byte_count > _MAX_LOCAL_BYTES[any(model.is_neural for model in models)]
    if placement.engine == "local" or (placement.engine == "auto" and not is_large and not placement.needs_ray):
        if not is_large and not placement.needs_ray:  # a CPU is done before a GPU's libraries have loaded
            placement = replace(placement, gpus_per_actor=0)
        return map(replace(predictor, needs=engines.local.place_models(models, placement).needs), chunks)
    if joins_cluster():
        check_node_access(
            engines.ray, chunks[0].directory.parent, {"the run": predictor.files.root} | locate_local_models(models)
        )
    pool = engines.ray.place_models(models, placement)
    terminal.print_message(f"Spreading {len(chunks)} chunks over Ray.")
    return engines.ray.map_actors(replace(predictor, needs=pool.needs), chunks, pool)


@contextmanager
def create_scratch_directory(out: Location) -> Iterator[Location]:
    """On a cluster, only the output's directory is known to be accessible to every worker."""
    out.remove_temporary_siblings()
    if not joins_cluster():
        with create_temporary_directory() as directory:
            yield replace(Location.from_path(directory), umask=0o077)
        return
    scratch = out.get_temporary_sibling("work")
    try:
        yield scratch
    finally:
        scratch.remove_directory()
