import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.transformers import write_tiny_bert

SCRIPT = """
import os, signal, sys, threading
import numpy as np
from featurizers import Transformer

texts = ["my refund is late " * 10] * 200
featurizer = Transformer(sys.argv[1], precision="float32").fit(texts)
expected, started, stopped = featurizer.transform(texts), threading.Event(), threading.Event()

def transform_repeatedly():
    while not stopped.is_set():
        started.set()
        featurizer.transform(texts)
        featurizer.transform(texts[:1])

(thread := threading.Thread(target=transform_repeatedly)).start()
try:
    for _ in range(2):
        started.clear()
        started.wait()
        if not (child := os.fork()):
            signal.alarm(20)
            correct = [np.allclose(featurizer.transform(texts[:n]), expected[:n], atol=1e-5) for n in (1, 200)]
            sys.exit(0 if all(correct) else 1)
        assert os.waitstatus_to_exitcode(status := os.waitpid(child, 0)[1]) == 0, status
finally:
    stopped.set()
    thread.join()
"""


@pytest.mark.parametrize(("library", "activation"), [("openvino", "gelu"), ("sentence_transformers", "silu")])
def test_a_process_that_is_forked_during_inference_can_use_the_model(tmp_path, library, activation):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    directory = write_tiny_bert(tmp_path / "model", hidden_act=activation)
    subprocess.run([sys.executable, "-c", SCRIPT, directory], check=True, timeout=120)
