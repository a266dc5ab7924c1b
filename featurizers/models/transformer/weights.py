"""A safetensors file as arrays that are mapped, not read: a large embedding table costs only the rows in use."""

import json
from pathlib import Path

import numpy as np

_STORED_AS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def map_weights(path: Path) -> dict[str, np.ndarray]:
    """Return the floating-point tensors as stored, by their names in a bare `BertModel`. See `convert_to_float32`."""
    data = np.asarray(np.memmap(path, np.uint8, "c"))  # OpenVINO shares only arrays that may be written
    start = 8 + int(data[:8].view("<u8")[0])
    tensors = {}
    for name, tensor in json.loads(data[8:start].tobytes()).items():
        if dtype := _STORED_AS.get(tensor.get("dtype")):
            first, last = tensor["data_offsets"]
            for old, new in _OLD_NAMES.items():
                name = name.replace(old, new)
            name = name.removeprefix("bert.").removeprefix("roberta.")
            tensors[name] = data[start + first : start + last].view(dtype).reshape(tensor["shape"])
    return tensors


def convert_to_float32(stored: np.ndarray) -> np.ndarray:
    if stored.dtype == np.uint16:  # NumPy has no bfloat16, which is the upper half of a float32
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return np.require(stored, np.float32, "A")
