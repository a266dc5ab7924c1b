"""Exports of the models whose files or requirements differ from those in test_export.py."""

import shutil

import fasttext

from tests.jobs.commands.test_export import assert_serves, compare
from tests.support.commands import run_embedpool
from tests.support.transformers import write_tiny_static


def check_export(directory, method, option, *other_options):
    """Export a run of the model in `directory / "source"`, delete the source, and return the required packages."""
    [model] = (directory / "source").iterdir()
    run = compare(directory, option, model, "--methods", method, "--engine", "local", "--no-texts", *other_options)
    run_embedpool("export", run, "--out", directory / "export")
    shutil.rmtree(directory / "source")
    return assert_serves((directory / "export").rename(directory / "moved"), run, method)


def test_an_elmo_export_gives_the_runs_probabilities(elmo_modules, tmp_path):
    shutil.copytree(elmo_modules / "tiny", tmp_path / "source/tiny")
    assert not check_export(tmp_path, "elmo-mean", "--elmo", "--precision", "float32") & {"ray", "torch", "jax"}


def test_a_quantized_fasttext_export_gives_the_runs_probabilities(fasttext_corpus, tmp_path):
    model = fasttext.train_supervised(str(fasttext_corpus), dim=8, minn=2, maxn=4, bucket=500, thread=12, verbose=0)
    model.quantize()
    (tmp_path / "source").mkdir()
    model.save_model(str(tmp_path / "source/small.ftz"))
    assert not check_export(tmp_path, "fasttext-mean", "--fasttext") & {"ray", "tensorflow", "torch"}


def test_a_static_model_export_gives_the_runs_probabilities(tmp_path):
    write_tiny_static(tmp_path / "source/static")
    assert not check_export(tmp_path, "transformer", "--transformer") & {"ray", "tensorflow", "torch", "openvino"}
