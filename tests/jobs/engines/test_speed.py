from dataclasses import replace

import pytest

from featurizers.models.model import TextSize
from featurizers.models.registry import MODEL_TYPES
from featurizers.models.transformer.runtimes import bert
from jobs.engines import speed
from jobs.engines.choice import Engines
from jobs.planning.footprints import CorpusSize
from jobs.spec import Placement

IMDB = CorpusSize(TextSize(50_000, 11_500_000, 2_470), TextSize(25_000, 5_800_000, 2_470))


@pytest.fixture
def probe_seconds(monkeypatch, tmp_path):
    """A new machine, on which each probe advances the clock by its value in the returned dict."""
    seconds, clock = {"float32": 0.016, "bfloat16": 0.016}, []
    monkeypatch.setenv("EMBEDPOOL_CACHE", str(tmp_path))
    monkeypatch.setattr(speed, "thread_time", lambda: sum(clock))
    monkeypatch.setattr(bert, "prepare_product", lambda precision: lambda: clock.append(seconds[precision]))
    return seconds


def test_a_machine_is_probed_once(probe_seconds, monkeypatch):
    first = speed.measure_neural_slowdown("auto")
    probe_seconds.update(float32=0.004, bfloat16=0.004)
    assert speed.measure_neural_slowdown("auto") == first
    monkeypatch.setattr("platform.node", lambda: "another host with the same home directory")
    assert speed.measure_neural_slowdown("auto") == pytest.approx(first / 4)


def test_bfloat16_shortens_the_estimate_unless_float32_is_requested(probe_seconds):
    probe_seconds["bfloat16"] = 0.008
    model = MODEL_TYPES["elmo"]("elmo", "untrained")
    auto, float32 = (
        IMDB.estimate_seconds(replace(model, precision=precision).list_methods(["native"]), [], 2)
        for precision in ("auto", "float32")
    )
    assert 0.5 < auto / float32 < 0.7


@pytest.mark.parametrize(("fraction", "cpus", "expected"), [(1, 2, "Ray"), (0.1, 2, "local"), (1, 1, "local")])
def test_auto_chooses_ray_where_its_processes_make_up_for_its_start(monkeypatch, fraction, cpus, expected):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("jobs.planning.footprints.measure_scalar_slowdown", lambda: 1)
    size = CorpusSize(
        *(TextSize(int(fraction * x.texts), int(fraction * x.words)) for x in (IMDB.whole, IMDB.training))
    )
    tfidf, fasttext = (MODEL_TYPES[name](name, recipe="plain") for name in ("tfidf", "fasttext"))
    methods = [*tfidf.list_methods(), *fasttext.list_methods(["mean", "idf", "concat"])]
    local_seconds, ray_seconds = (size.estimate_seconds(methods, methods, cpus, on_ray=x) for x in (False, True))
    with Engines() as engines:
        assert engines.choose_engine(Placement(), local_seconds, ray_seconds).name == expected
