import os

import pytest

from tests.support.commands import read_results, run_embedpool


def close_output():
    import sys

    os.close(1)
    sys.stdout = None  # as Python leaves it when it starts without one


def break_pipe():
    reader, writer = os.pipe()
    os.dup2(writer, 1)
    os.close(reader)


@pytest.mark.parametrize("fault", [close_output, break_pipe])
def test_a_run_outlives_its_standard_output(data, tmp_path, fault):
    assert run_embedpool("compare", data, "--methods", "tfidf", "--out", tmp_path / "run", before=fault) == ""
    assert list(read_results(tmp_path / "run")["methods"]) == ["tfidf"]
