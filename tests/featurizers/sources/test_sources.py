import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from packaging.version import Version

from featurizers import Elmo, FastText, InputError, Transformer
from featurizers.models.elmo.model_type import ElmoModel
from featurizers.models.registry import MODEL_TYPES
from tests.support.transformers import write_tiny_bert

SMALL = "/2x1024_128_2048cnn_1xhighway/elmo_2x1024_128_2048cnn_1xhighway"


def parse_source(type_name, source):
    return MODEL_TYPES[type_name](type_name, source).files.locate_source()


@pytest.fixture
def hub_handle(server, elmo_modules):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        tar.add(elmo_modules / "tiny", ".")
    server.files["/google/elmo/3?tf-hub-format=compressed"] = archive.getvalue()
    return f"{server.url}/google/elmo/3"


def test_a_hub_module_is_downloaded_once(server, hub_handle, elmo_modules):
    expected = Elmo(elmo_modules / "tiny").fit_transform(["a b"])
    for _ in range(2):
        np.testing.assert_allclose(Elmo(hub_handle).fit_transform(["a b"]), expected, atol=1e-6)
    assert len(server.requests) == 1


def test_an_archive_member_outside_the_directory_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.setenv("EMBEDPOOL_CACHE", str(tmp_path))
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../escaped"))
    server.files["/elmo?tf-hub-format=compressed"] = archive.getvalue()
    with pytest.raises(InputError, match="outside the destination"):
        parse_source("elmo", f"{server.url}/elmo").fetch_files()
    assert not list(tmp_path.rglob("escaped"))


def test_a_hub_module_is_what_tensorflow_hub_downloads(server, hub_handle, elmo_modules, tmp_path, monkeypatch):
    # All that it needs of pkg_resources, which went with setuptools 81.
    monkeypatch.setitem(sys.modules, "pkg_resources", SimpleNamespace(parse_version=Version))
    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path))
    import tensorflow_hub

    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        tar.add(elmo_modules / "tiny", ".")
    server.files["/google/elmo/3?tf-hub-format=compressed"] = archive.getvalue()
    actual, expected = (
        {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*") if file.is_file()}
        for directory in (parse_source("elmo", hub_handle).fetch_files(), Path(tensorflow_hub.resolve(hub_handle)))
    )
    assert actual == expected
    assert Path("saved_model.pb") in actual
    assert len(set(server.requests)) == 1


def test_a_truncated_download_is_not_cached(server, hub_handle):
    server.cut_short = 99
    with pytest.raises(InputError, match=r"Cannot download .* Give --elmo"):
        Elmo(hub_handle).fit(["a"])
    assert parse_source("elmo", hub_handle).needs_download
    server.cut_short = 0
    assert Elmo(hub_handle).fit_transform(["a"]).any()


def test_a_truncated_download_is_retried_and_an_emptied_cache_is_refilled(server, hub_handle):
    server.cut_short = 2
    directory = parse_source("elmo", hub_handle).fetch_files()
    contents = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    for path in contents:
        path.unlink()
    assert parse_source("elmo", hub_handle).needs_download
    parse_source("elmo", hub_handle).fetch_files()
    assert {path: path.read_bytes() for path in contents} == contents


def test_an_unreadable_download_is_not_kept(server, monkeypatch):
    monkeypatch.setenv("EMBEDPOOL_ALLENAI_URL", server.url)
    server.files |= {f"{SMALL}_{name}": b"<html>Please log in</html>" for name in ("options.json", "weights.hdf5")}
    with pytest.raises(InputError, match="web page"):
        ElmoModel("elmo", "small").files.pin_model().files.validate_model()
    assert parse_source("elmo", "small").needs_download


def test_an_error_while_opening_a_download_does_not_delete_it(server, monkeypatch):
    monkeypatch.setenv("EMBEDPOOL_ALLENAI_URL", server.url)
    server.files |= {f"{SMALL}_{name}": b"{}" for name in ("options.json", "weights.hdf5")}
    with (
        pytest.raises(InputError, match=r"Too many open files\. To download it again, delete"),
        ElmoModel("elmo", "small").files.pin_model().files.open_pinned_path(),
    ):
        raise OSError("Too many open files")
    assert not parse_source("elmo", "small").needs_download


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    """Return `server`, configured as the Hugging Face hub, with an empty cache in `tmp_path`."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    return server


@pytest.fixture
def partial_snapshot(hub, tmp_path):
    """Cache only the files of shop/encoder that `AutoModel` downloads, and return the complete model's directory."""
    from huggingface_hub import hf_hub_download

    directory = write_tiny_bert(tmp_path / "complete", pooling="cls")
    files = {str(file.relative_to(directory)): file.read_bytes() for file in directory.rglob("*.*")}
    hub.repos["shop/encoder"] = files
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        hf_hub_download("shop/encoder", name)
    return directory


def test_a_partly_cached_hub_model_is_completed(partial_snapshot):
    assert parse_source("transformer", "shop/encoder").needs_download
    actual, expected = (
        Transformer(source, precision="float32").fit_transform(["my refund"])
        for source in ("shop/encoder", partial_snapshot)
    )
    np.testing.assert_array_equal(actual, expected)


def test_an_unverified_snapshot_is_refused_when_the_hub_is_unavailable(partial_snapshot, hub):
    hub.get_error = lambda path: (404, {})
    with pytest.raises(InputError, match="may be incomplete"):
        parse_source("transformer", "shop/encoder").fetch_files()


@pytest.mark.parametrize("method", ["get_download_size", "fetch_files"])
def test_a_gated_model_reports_the_reason(hub, method):
    hub.repos["shop/gated"] = {"model.bin": b"weights"}
    headers = {"X-Error-Code": "GatedRepo", "X-Error-Message": "Accept the licence first."}
    hub.get_error = lambda path: (403, headers) if "/resolve/" in path else None
    with pytest.raises(InputError, match="Accept the licence first"):
        getattr(parse_source("fasttext", "shop/gated"), method)()


@pytest.mark.parametrize("method", ["get_download_size", "fetch_files"])
@pytest.mark.parametrize(("type_name", "name"), [("fasttext", "shop/vectors"), ("elmo", "small")])
def test_http_429_is_retried(hub, monkeypatch, type_name, name, method):
    monkeypatch.setenv("EMBEDPOOL_ALLENAI_URL", hub.url)
    hub.files |= {f"{SMALL}_{name}": b"{}" for name in ("options.json", "weights.hdf5")}
    hub.repos["shop/vectors"] = {"model.bin": b"weights"}
    hub.get_error = lambda path: (429, {"Retry-After": "0"}) if len(hub.requests) == 1 else None
    assert getattr(parse_source(type_name, name), method)()
    assert hub.requests[0] == hub.requests[1]


def test_a_hub_model_works_offline_and_is_downloaded_again_at_its_revision(
    server, hub, fasttext_model, tmp_path, monkeypatch
):
    server.repos["shop/vectors"] = {"model.bin": fasttext_model.read_bytes()}
    assert parse_source("fasttext", "shop/vectors").get_download_directory() == tmp_path / "hub"
    model = MODEL_TYPES["fasttext"]("fasttext", "shop/vectors").files.pin_model()
    monkeypatch.setenv("EMBEDPOOL_CACHE", str(tmp_path / "empty"))  # as if another program had fetched it
    server.requests.clear()
    assert not parse_source("fasttext", "shop/vectors").needs_download
    assert not server.requests
    for blob in tmp_path.glob("hub/*/blobs/*"):
        blob.unlink()
    assert model.files.pin_model() == model
    assert any(f"/resolve/{server.commit}/model.bin" in request for request in server.requests)
    assert not any("main" in request for request in server.requests)


def test_allenai_models(server, test_data, monkeypatch):
    directory = test_data / "bilm-fixture"
    monkeypatch.setenv("EMBEDPOOL_ALLENAI_URL", server.url)
    server.files[f"{SMALL}_options.json"] = (directory / "options.json").read_bytes()
    server.files[f"{SMALL}_weights.hdf5"] = (directory / "lm_weights.hdf5").read_bytes()
    assert parse_source("elmo", "small").get_download_size() == sum(map(len, server.files.values()))
    server.cut_short = 99
    with pytest.raises(InputError, match="bytes early"):
        Elmo("small").fit(["a"])
    server.cut_short = 0
    np.testing.assert_allclose(Elmo("small").fit_transform(["a b"]), Elmo(directory).fit_transform(["a b"]), atol=1e-6)


def test_fasttext_from_the_hugging_face_hub(server, fasttext_model, tmp_path):
    server.repos["facebook/fasttext-en-vectors"] = {"model.bin": fasttext_model.read_bytes(), "other.bin": b"unused"}
    # In a process of its own, as the hub's client reads its address at import.
    script = (
        "import sys, featurizers; print(featurizers.FastText().fit_transform(['a refund'])[0, 0]);"
        "print({'ray', 'tensorflow', 'fasttext'} & set(sys.modules))"
    )
    environment = os.environ | {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "EMBEDPOOL_CACHE": str(tmp_path)}
    for downloads in (1, 0):
        server.requests.clear()
        value, heavy = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()
        assert float(value) == pytest.approx(FastText(fasttext_model).fit_transform(["a refund"])[0, 0])
        assert heavy == "set()"
        assert sum(request.startswith("GET") and request.endswith(".bin") for request in server.requests) == downloads
    assert not server.requests


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        ("fasttext", "models/gone.bin", "does not exist"),
        ("elmo", "owner/gone", "does not exist"),
        ("elmo", "untrained:huge", "no ELMo size"),
    ],
)
def test_bad_names(model, name, message):
    with pytest.raises(InputError, match=message):
        parse_source(model, name)
