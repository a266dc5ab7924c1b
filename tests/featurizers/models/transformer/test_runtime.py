"""OpenVINO's telemetry, watched from a network namespace whose only route is an unconnected interface."""

import sys

from tests.support.network import monitor_network

SCRIPT = """
import sys
from featurizers.models.encoder import FittedState
from featurizers.models.precision import PROBES
from featurizers.models.transformer.model_type import TransformerModel

model = TransformerModel("it", sys.argv[1], precision="auto").files.pin_model().runtime.resolve_precision()
assert model.factory.open_encoder(model.list_methods(), FittedState()).encode_texts(PROBES)["it"].any()
assert "openvino" in sys.modules
assert not [name for name in sys.modules if "telemetry" in name or name == "torch"]

# The user's own converter still works. Without the telemetry package it falls back on a silent stand-in.
sys.modules["openvino_telemetry"] = None
import openvino
from openvino import convert_model
assert convert_model is openvino.tools.ovc.convert_model
assert not hasattr(openvino, "nothing")
"""


def test_running_a_model_sends_nothing_and_writes_nothing_at_home(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CI", raising=False)  # the telemetry keeps quiet there by itself
    assert monitor_network(sys.executable, "-c", SCRIPT, tiny) == [0, [], 0, []]
    assert not list(tmp_path.iterdir())
