"""Vectors that the user made elsewhere, and brings in a column of the data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from featurizers.errors import InputError
from featurizers.features import Features
from featurizers.models.components import CostEstimator, EncoderFactory, ModelDescription, ModelFiles
from featurizers.models.encoder import Encoder, FittedState, ProgressCallback, ignore_progress
from featurizers.models.model import Method, Model, TextSize


class VectorsFiles(ModelFiles["VectorsModel"]):
    def pin_column(self, keys: Mapping[str, str], dimensions: Mapping[str, int]) -> VectorsModel:
        return replace(self.model, digest=keys[self.model.source], dimensions=dimensions[self.model.source])

    def pin_model(self) -> VectorsModel:
        return self.model


class VectorsFactory(EncoderFactory["VectorsModel"], Encoder):
    """It is its own encoder, since nothing has to be loaded."""

    def open_encoder(self, methods: Sequence[Method], fitted: FittedState) -> Encoder:
        return self

    def encode_texts(self, texts: pa.Array, advance: ProgressCallback = ignore_progress) -> dict[str, Features]:
        column, dimensions = self.model.source, self.model.dimensions
        if len(texts) and (size := texts.type.list_size) != dimensions:
            raise InputError(f"The vectors in {column!r} have {size} numbers, and the run's had {dimensions}.")
        return {self.model.name: texts.flatten().to_numpy().reshape(len(texts), dimensions)}


class VectorsCost(CostEstimator["VectorsModel"]):
    def estimate_seconds(self, size: TextSize) -> float:
        """Return the seconds to copy the column, for planning. The results report the work as unknown."""
        return size.texts * self.model.dimensions / 500e6

    def estimate_feature_bytes(self, method: Method, size: TextSize) -> int:
        return 4 * size.texts * self.model.dimensions


class VectorsDescription(ModelDescription["VectorsModel"]):
    origin = "own file"

    @property
    def title(self) -> str:
        return self.model.source

    def list_count_notices(self, counts: Mapping[str, int]) -> list[str]:
        return [f"The cost of {self.model.name} is unknown: its vectors are computed elsewhere, for new texts too."]


@dataclass(frozen=True)
class VectorsModel(Model):
    """Its source is the column's name."""

    type_name = "vectors"
    summary = "your own vectors"
    is_quick = True
    is_on_request = True
    stored_keys = (*Model.stored_keys, "dimensions")

    dimensions: int = 0

    files = VectorsFiles()
    factory = VectorsFactory()
    cost = VectorsCost()
    description = VectorsDescription()

    @property
    def vector_column(self) -> str:
        return self.source
