"""ELMo's weights, read from a TF-Hub module or bilm's HDF5 file, or drawn at random."""

import json
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featurizers.errors import InputError

CHARACTERS = 261


class Dense(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray


class Cell(NamedTuple):
    kernel: np.ndarray
    """[2 * width, 4 * cells]: rows for the input, then for the last output; gates i, j, f, o."""
    bias: np.ndarray
    projection: np.ndarray
    """[cells, width]"""


@dataclass(frozen=True)
class Options:
    """The defaults are those of the TF-Hub module."""

    cell_clip: float = 3.0
    projection_clip: float = 3.0
    residual: bool = True
    activation: str = "relu"
    word_length: int = 50
    boundaries: bool = False
    """Whether a text is wrapped in <S> and </S>."""


@dataclass(frozen=True)
class Weights:
    characters: np.ndarray
    """[261, character dimension]"""
    convolutions: list[Dense]
    """Kernels [window, character dimension, filters]."""
    highways: list[tuple[Dense, Dense]]
    """The gate and the transform of each."""
    projection: Dense
    cells: list[list[Cell]]
    """By direction, then by layer."""
    mix: np.ndarray = field(default_factory=lambda: np.full(3, 1 / 3, np.float32))
    """The factors of the word layer and the two LSTM layers."""
    options: Options = Options()

    @property
    def width(self) -> int:
        return self.projection.kernel.shape[1]


def read_variables(read: Callable[[str], np.ndarray], names: Container[str], cell_names: tuple[str, ...]) -> Weights:
    """Return the weights that `read` gives by name. Modules and HDF5 files differ only in `cell_names`."""

    def list_layer_indices(pattern: str) -> list[int]:
        return list(takewhile(lambda n: pattern.format(n) in names, count()))

    def read_dense(pattern: str) -> Dense:
        return Dense(read(pattern.format("W")), read(pattern.format("b")))

    def read_cell(direction: int, layer: int) -> Cell:
        return Cell(*(read(f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/{name}") for name in cell_names))

    return Weights(
        characters=read("char_embed"),
        convolutions=[
            Dense(read(f"CNN/W_cnn_{n}")[0], read(f"CNN/b_cnn_{n}")) for n in list_layer_indices("CNN/W_cnn_{}")
        ],
        highways=[
            (read_dense(f"CNN_high_{n}/{{}}_carry"), read_dense(f"CNN_high_{n}/{{}}_transform"))
            for n in list_layer_indices("CNN_high_{}/W_carry")
        ],
        projection=read_dense("CNN_proj/{}_proj"),
        cells=[[read_cell(direction, layer) for layer in range(2)] for direction in range(2)],
    )


def is_module(path: Path | None) -> bool:
    return path is not None and (path / "saved_model.pb").exists()


def find_bilm_files(directory: Path) -> tuple[Path, Path]:
    """Return the options file and the weights file."""
    options, weights = sorted(directory.glob("*options*.json")), sorted(directory.glob("*weights*.h*5"))
    if len(options) != 1 or len(weights) != 1:
        raise InputError(
            f"{directory} is no ELMo model. It should hold either a TF-Hub module (saved_model.pb), "
            "or one *options*.json and one *weights*.hdf5."
        )
    return options[0], weights[0]


def read_bilm(directory: Path) -> Weights:
    import h5py

    options_path, weights_path = find_bilm_files(directory)
    settings = json.loads(options_path.read_bytes())
    lstm, cnn = settings["lstm"], settings["char_cnn"]
    if lstm["n_layers"] != 2:
        raise InputError(f"{options_path} describes {lstm['n_layers']} LSTM layers; only ELMo's 2 are supported.")
    options = Options(
        cell_clip=lstm.get("cell_clip") or np.inf,
        projection_clip=lstm.get("proj_clip") or np.inf,
        residual=lstm["use_skip_connections"],
        activation=cnn["activation"],
        word_length=cnn["max_characters_per_token"],
        boundaries=True,
    )
    with h5py.File(weights_path) as file:
        weights = read_variables(lambda name: file[name][()], file, ("LSTMCell/W_0", "LSTMCell/B", "LSTMCell/W_P_0"))
    return replace(weights, options=options)


class Size(NamedTuple):
    filters: tuple[int, ...]
    highways: int
    cells: int
    width: int

    @property
    def weight_count(self) -> int:
        """The weight count of the highway and LSTM layers, which is nearly the total."""
        return 2 * self.highways * sum(self.filters) ** 2 + 4 * 9 * self.width * self.cells


_FILTERS = (32, 32, 64, 128, 256, 512, 1024)
SIZES = {
    "tiny": Size((4, 8, 16, 20), 2, 64, 16),
    "small": Size(_FILTERS, 1, 1024, 128),
    "medium": Size(_FILTERS, 1, 2048, 256),
    "original": Size(_FILTERS, 2, 4096, 512),
    "5.5b": Size(_FILTERS, 2, 4096, 512),
}


def create_untrained_weights(size: Size) -> Weights:
    """Return seeded random weights, as a control for the untrained architecture."""
    # RandomState's stream is frozen across NumPy releases, and saved classifiers rely on these very numbers.
    random = np.random.RandomState(0)
    channels = sum(size.filters)

    def draw_matrix(*shape: int) -> np.ndarray:
        bound = np.sqrt(3 / np.prod(shape[:-1]))
        return random.uniform(-bound, bound, shape).astype(np.float32)

    def draw_dense(*shape: int) -> Dense:
        return Dense(draw_matrix(*shape), np.zeros(shape[-1], np.float32))

    def draw_cell() -> Cell:
        return Cell(*draw_dense(2 * size.width, 4 * size.cells), draw_matrix(size.cells, size.width))

    return Weights(
        characters=random.uniform(-1, 1, (CHARACTERS, 16)).astype(np.float32),
        convolutions=[draw_dense(window, 16, filters) for window, filters in enumerate(size.filters, 1)],
        highways=[(draw_dense(channels, channels), draw_dense(channels, channels)) for _ in range(size.highways)],
        projection=draw_dense(channels, size.width),
        cells=[[draw_cell(), draw_cell()], [draw_cell(), draw_cell()]],
    )
