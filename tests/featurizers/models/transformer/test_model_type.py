import json
import pickle
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.base import clone

from featurizers import InputError, Transformer
from featurizers.models.encoder import FittedState
from featurizers.models.model import TextSize
from featurizers.models.registry import parse_model
from featurizers.models.transformer.model_type import TransformerModel
from tests.support.commands import run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.transformers import write_tiny_bert


def pin_model(directory, **fields):
    return TransformerModel("transformer", str(directory), **fields).files.pin_model()


def test_remote_code_is_refused(tmp_path):
    by_config = write_tiny_bert(tmp_path / "a", auto_map={"AutoModel": "modelling.Model"})
    by_module = write_tiny_bert(tmp_path / "b")
    (by_module / "modules.json").write_text(json.dumps([{"path": "", "type": "custom.Transformer"}]))
    for directory in (by_config, by_module):
        with pytest.raises(InputError, match="needs Python code from its own repository"):
            Transformer(directory).fit(["a"])


@pytest.mark.parametrize(
    ("config", "module", "extra"),
    [
        ({"model_type": "mpnet"}, "sentence_transformers", "transformer"),
        ({"model_type": "model2vec"}, "model2vec", "static"),
    ],
)
def test_a_missing_extra_comes_with_its_install_command(tmp_path, monkeypatch, config, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install \".\[{extra}\]"):
        pin_model(write_tiny_bert(tmp_path / "model", **config)).files.validate_model()


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_damaged_file_is_a_one_line_error(tmp_path, file):
    path = write_tiny_bert(tmp_path / "model") / file
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"^Cannot read the model .*damaged.*$"):
        Transformer(path.parent).fit_transform(["a"])


def test_a_directory_of_something_else_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("a")
    with pytest.raises(InputError, match=r"has no config\.json"):
        pin_model(tmp_path)


@pytest.mark.parametrize(
    ("name", "card", "prompt"),
    [
        ("multilingual-e5-base", "", "query: "),
        ("copy", "---\nmodel-index:\n- name: e5-large-v2\n---", "query: "),
        ("multilingual-e5-large-instruct", "", ""),
        ("mine", "# Mine\nIt beats e5-base.", ""),
    ],
)
def test_e5_gets_its_prompt(tmp_path, name, card, prompt):
    (write_tiny_bert(tmp_path / name) / "README.md").write_text(card)
    assert pin_model(tmp_path / name).prompt == prompt


def test_a_saved_model_keeps_its_prompt_when_its_directory_is_renamed(tmp_path):
    saved = pin_model(write_tiny_bert(tmp_path / "e5-base")).to_json()
    moved = parse_model(saved | {"source": str((tmp_path / "e5-base").rename(tmp_path / "other"))})
    assert moved.factory.open_encoder(moved.list_methods(), FittedState()).prompt == "query: "
    assert moved.features_key != pin_model(tmp_path / "other").features_key


def test_files_that_other_programs_add_to_a_hub_snapshot_do_not_change_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    snapshot = write_tiny_bert(tmp_path / "models--some--model/snapshots" / (commit := "0" * 40))
    model = replace(pin_model(snapshot, version=2), source="some/model", revision=commit)  # no tree is cached
    (snapshot / "README.md").write_text("a")
    earlier = replace(model, digest=pin_model(snapshot).digest)
    (snapshot / "bpe.codes").write_text("a")
    assert model.files.pin_model() == model != earlier
    (snapshot / "bpe.codes").unlink()
    for each in (model, earlier):
        each.files.validate_model()


def test_clones_share_one_loaded_model_and_pickles_leave_it_out(tiny):
    first = Transformer(tiny)
    second, vectors = clone(first), first.fit_transform(["refund"])
    second.fit_transform(["parcel"])
    assert first._encoder.network is second._encoder.network
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(first)).transform(["refund"]), vectors)


def test_costs_follow_the_models_shape(tmp_path):
    size = TextSize(texts=10, words=200)
    shallow, deep = (pin_model(write_tiny_bert(tmp_path / str(layers), layers=layers)) for layers in (3, 6))
    assert deep.cost.estimate_seconds(size) == pytest.approx(2 * shallow.cost.estimate_seconds(size))
    assert (
        deep.cost.estimate_feature_bytes(deep.list_methods()[0], size)
        == Transformer(deep.source).fit_transform(["a"] * 10).nbytes
    )


def test_a_run_records_the_prompt(tiny, tmp_path):
    texts, labels = generate_tickets(60)
    data = write_csv(tmp_path / "data.csv", text=texts, label=labels)
    run_embedpool("compare", data, "--methods", "transformer", "--transformer", tiny, "--out", tmp_path / "run")
    assert json.loads((tmp_path / "run/models/transformer.json").read_text())["model"]["prompt"] == "the query: "


def test_a_worker_limits_its_threads_and_needs_the_extra_for_a_gpu(tiny, monkeypatch):
    monkeypatch.setattr("featurizers.models.transformer.model_type.TransformerRuntime._claimed", None)
    monkeypatch.setenv("RAYON_NUM_THREADS", "")
    monkeypatch.setitem(sys.modules, "torch", None)
    (model := pin_model(tiny)).runtime.claim_hardware(1, gpu=False)
    (encoder := model.factory.open_encoder(model.list_methods(), FittedState())).encode_texts(
        pa.array(generate_tickets(300)[0])
    )
    assert {each.get_property("INFERENCE_NUM_THREADS") for each, _ in encoder.network._compiled.values()} == {1}
    assert ".[gpu]" in model.runtime.find_gpu_problem()
    model.runtime.claim_hardware(1, gpu=True)
    with pytest.raises(InputError, match="pip install torch"):
        model.factory.open_encoder(model.list_methods(), FittedState())


def test_work_does_not_depend_on_the_precision_that_timing_chose(tiny):
    size = TextSize(1_000, 50_000)
    assert (
        len(
            {
                replace(pin_model(tiny), precision=x).cost.estimate_seconds(size)
                for x in ("float32", "bfloat16", "float16")
            }
        )
        == 1
    )
