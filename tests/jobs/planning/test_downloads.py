"""Default models that are unreachable, or slow to download."""

import json
from functools import partial

from featurizers import load
from featurizers.models.elmo import model_type as elmo
from tests.support.commands import read_results, run_embedpool

FASTTEXT = "facebook/fasttext-en-vectors"


def set_elmo_url(url):
    elmo.HUB_MODULE = url


def test_unreachable_default_models_are_left_out_and_named_ones_are_errors(data, tmp_path, server, no_downloads):
    compare = partial(
        run_embedpool, "compare", data, env=no_downloads, before=partial(set_elmo_url, f"{server.url}/elmo")
    )
    output = compare("--out", tmp_path / "run")
    results = read_results(tmp_path / "run")
    assert {"tfidf", "nb", "stack"} <= set(results["methods"])
    assert {"fasttext-mean", "elmo-mean", "transformer"} <= set(results["left_out"])
    assert f"each needs {FASTTEXT}, which cannot be downloaded" in output
    assert "Dry run" not in output
    assert load(tmp_path / "run").predict(["my invoice refund"]).tolist() == ["billing"]
    for named in (["--methods", "tfidf,fasttext-mean"], ["--fasttext", FASTTEXT]):
        assert f"Cannot download {FASTTEXT}" in compare(*named, "--out", tmp_path / "named", status=2)


def test_cheap_results_do_not_wait_for_a_download(data, tmp_path, server, no_downloads, fasttext_model):
    class Repo(dict):
        def get(self, name):
            if server.requests[-1].startswith("GET"):
                ready.extend(read_results(tmp_path / "run")["methods"])
            return super().get(name)

    ready, server.repos[FASTTEXT] = [], Repo({"model.bin": fasttext_model.read_bytes()})
    run_embedpool("compare", data, "--methods", "tfidf,fasttext-mean", "--out", tmp_path / "run", env=no_downloads)
    assert ready == ["tfidf"]
    assert json.loads((tmp_path / "run/run.json").read_text())["models"]["fasttext"]["revision"] == server.commit


def test_language_corrects_the_defaults_that_a_run_has_recorded(data, tmp_path, server, no_downloads, fasttext_model):
    for language in ("en", "de"):
        server.repos[f"facebook/fasttext-{language}-vectors"] = {"model.bin": fasttext_model.read_bytes()}
    compare = partial(
        run_embedpool, "compare", data, "--methods", "fasttext-mean", "--out", tmp_path / "run", env=no_downloads
    )
    compare()
    assert "another fasttext model" in compare("--language", "de", status=2)
    compare("--language", "de", "--overwrite")
    assert "To do" not in compare()
    assert read_results(tmp_path / "run")["methods"]["fasttext-mean"]["weights"]["title"] == "fasttext-de-vectors"
