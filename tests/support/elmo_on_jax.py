"""Run the GPU engine on JAX's CPU back end, on many mixes of text lengths. Prints what it compiled, as JSON."""

import json

import jax
import numpy as np

from featurizers.models.elmo import weights
from featurizers.models.elmo.model_type import ElmoModel
from featurizers.models.embedder import Embedder
from featurizers.models.encoder import FittedState
from featurizers.text.batches import convert_to_texts

(model := ElmoModel("elmo")).runtime.claim_hardware(2, gpu=True)


from featurizers.models.elmo.engine import device_pooling, gpu_engine  # noqa: E402  after JAX is selected

gpu_engine.LANE_COUNTS, gpu_engine.RUN_WORDS, gpu_engine.ENCODED_WORDS = (4, 32), 256, 64
device_pooling.SORTED_WORDS = 256
engine = gpu_engine.GpuEngine(weights.create_untrained_weights(weights.SIZES["tiny"]), "float32")
embedder = Embedder(engine, model.list_methods(["native", "mean", "median", "concat"]), "tuned", FittedState())
random, events = np.random.default_rng(0), []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))


def count_compilations(lengths):
    events.clear()
    embedder.encode_texts(
        convert_to_texts([" ".join(map(str, random.integers(1000, size=length))) for length in lengths])
    )
    return events.count("/jax/core/compile/backend_compile_duration")


first_counts = [count_compilations(lengths) for lengths in ([1, 40, 100, 200], [5] * 100)]
mixes = [random.integers(0, random.integers(2, 257), random.integers(2, 120)) for _ in range(20)]
vector = embedder.encode_texts(convert_to_texts(["the refund was late"]))["elmo-mean"][0].tolist()
print(json.dumps({"first": first_counts, "later": list(map(count_compilations, mixes)), "vector": vector}))
