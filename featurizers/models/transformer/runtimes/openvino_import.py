"""OpenVINO, imported without its telemetry. Nothing else in the product may import it.

`import openvino` also imports its model converter, which at once sends a usage event and writes under the user's home.
We need no converter, so it is left out until other code in this process asks for it.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_CONVERTER = "openvino.tools.ovc"


def _import_without_converter() -> ModuleType:
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]  # raises an ImportError, which openvino expects
    try:
        package = importlib.import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]

    def import_converter(name: str) -> Any:
        if name not in ("convert_model", "tools"):
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        vars(package)["convert_model"] = importlib.import_module(_CONVERTER).convert_model
        return vars(package)[name]

    vars(package)["__getattr__"] = import_converter
    return package


openvino: Any = _import_without_converter()
