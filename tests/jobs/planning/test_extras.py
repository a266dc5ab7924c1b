"""The base install, which lacks the modules of the extras `elmo` and `fasttext`."""

import pickle
import sys
from functools import partial

import pytest

from featurizers import Elmo, FastText, InputError
from featurizers.models import pooled
from featurizers.models.elmo import model_type as elmo
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets

EXTRA_MODULES = dict.fromkeys(["tensorflow", "keras", "h5py", "jax", "fasttext"])


def hide_extra_modules():
    sys.modules.update(EXTRA_MODULES)
    elmo.HUB_MODULE = "untrained:tiny"


compare = partial(run_embedpool, "compare", "--engine", "local", before=hide_extra_modules)


def test_a_default_method_is_left_out_and_a_bin_file_needs_no_extra(data, tmp_path, fasttext_model, no_downloads):
    output = compare(data, "--fasttext", fasttext_model, "--out", tmp_path / "run", env=no_downloads)
    results = read_results(tmp_path / "run")
    assert "fasttext-mean" in results["methods"]
    assert "elmo-mean" in results["left_out"]
    assert 'pip install ".[elmo]"' in " ".join(output.split())


@pytest.mark.parametrize(
    ("options", "extra"),
    [(["--methods", "elmo-mean"], "elmo"), (["--methods", "fasttext-mean", "--fasttext", "train"], "fasttext")],
)
def test_a_named_method_is_an_error(data, tmp_path, options, extra):
    output = compare(data, *options, "--out", tmp_path / "run", status=2)
    assert f'pip install ".[{extra}]"' in " ".join(output.split())


def test_featurizers_give_the_install_command(monkeypatch):
    texts = generate_tickets(20)[0]
    pickled = pickle.dumps(Elmo("untrained:tiny", precision="float32").fit(texts))
    pooled._load_cached_weights.cache_clear()  # an earlier test may have loaded this model
    for name in EXTRA_MODULES:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=r'pip install "\.\[fasttext\]"'):
        FastText("train").fit(texts)
    with pytest.raises(InputError, match=r'pip install "\.\[elmo\]"'):
        pickle.loads(pickled).transform(texts)
