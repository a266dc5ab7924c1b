import os
import re
import shutil
import stat
from functools import partial

import pyarrow.parquet as pq
import pytest

from featurizers import load
from tests.support.commands import get_modification_times, read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv

SECRET = "zebulon quixote jabberwock"


def read_as_text(path):
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pydict())
    return path.read_bytes().decode(errors="ignore")


def test_no_texts_leaves_no_text_and_no_term_of_a_single_text(tmp_path):
    texts, labels = generate_tickets(150)
    secret, copies = f"{SECRET} {texts[0]}", 6
    data = write_csv(tmp_path / "data.csv", text=texts + [secret] * copies, label=labels + ["billing"] * copies)
    command = ["compare", data, "--out", run := tmp_path / "run", "--fasttext", "train"]
    command += ["--methods", "tfidf,nb,chars,fasttext-idf,fasttext-concat,stack"]

    def list_leaking_files():
        return {
            str(path.relative_to(run))
            for path in get_modification_times(run)
            if re.search("zebul|quixo|jabbe", read_as_text(path))
        }

    run_embedpool(*command)
    assert any(name.startswith("corpus/") for name in list_leaking_files())
    assert "invoice" in (run / "report.html").read_text()
    run_embedpool(*command, "--no-texts")
    assert not list_leaking_files()
    assert (
        not get_modification_times(run / "features")
        | get_modification_times(run / "corpus")
        | get_modification_times(run / "work")
    )
    assert "invoice" not in (run / "report.html").read_text() + (run / "results.json").read_text()
    for term in pq.read_table(run / "fitted/nb.parquet")["term"].to_pylist():
        assert sum(f" {term} " in " " + " ".join(re.findall(r"\w+|\S", x.lower())) + " " for x in [*texts, secret]) > 1
    assert len(read_results(run)["methods"]) == 6
    assert load(run, "nb").predict(["my invoice refund"]).tolist() == ["billing"]
    assert "To do" not in run_embedpool(*command, "--no-texts")


@pytest.mark.parametrize("is_private_initially", [True, False])
def test_a_run_is_no_more_readable_than_its_input(public_directory, data, is_private_initially):
    data = shutil.copy(data, public_directory)
    command = ["compare", data, "--methods", "tfidf", "--out", run := public_directory / "run"]

    def run_and_get_modes(input_mode):
        os.chmod(data, input_mode)
        run_embedpool(*command, before=partial(os.umask, 0o022))
        return {stat.S_IMODE(path.stat().st_mode) for path in get_modification_times(run) if path.name != ".lock"}

    if not is_private_initially:
        assert run_and_get_modes(0o644) == {0o644}
    assert run_and_get_modes(0o600) == {0o600}


def test_no_texts_persists_until_texts_is_passed(data):
    command = ["compare", data, "--out", run := data.parent / "run", "--methods"]
    run_embedpool(*command, "tfidf", "--no-texts")
    for options in (["nb"], ["nb", "--metric", "accuracy", "--overwrite"]):
        run_embedpool(*command, *options)
        assert not get_modification_times(run / "features") | get_modification_times(run / "corpus")
        assert "invoice" not in (run / "report.html").read_text()
    run_embedpool(*command, "nb", "--metric", "accuracy", "--texts")
    assert "invoice" in (run / "report.html").read_text()
