"""old-pickles.zip holds pickles of commit 924c343, and their output for the first five texts of format-2.zip."""

import copy
import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from featurizers import Classifier, Elmo, FastText, InputError, Tfidf, Transformer, migrate_pickle

PUBLIC_CLASSES = {
    "tfidf": Tfidf,
    "fasttext": FastText,
    "elmo": Elmo,
    "transformer": Transformer,
    "stack": Classifier,
    "fasttext-sif": Classifier,
}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """The pickles name their models by relative paths."""
    shutil.unpack_archive(Path(__file__).with_name("old-pickles.zip"), tmp_path)
    shutil.unpack_archive(Path(__file__).parents[2] / "jobs/store/format-2.zip", tmp_path / "format-2")
    for name in ("data.csv", "words.vec", "encoder"):
        (tmp_path / "format-2" / name).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module in ("featurizers", "featurizers.estimators") or not module.startswith("featurizers")
        return super().find_class(module, name)


def assert_stored_output(instance, name):
    texts = pd.read_csv("data.csv")["text"][:5]
    output = instance.predict_proba(texts) if isinstance(instance, Classifier) else instance.transform(texts)
    output = output.toarray() if sparse.issparse(output) else output
    np.testing.assert_allclose(output, np.load("expected.npz")[name], atol=1e-4)


@pytest.mark.parametrize("name", PUBLIC_CLASSES)
def test_an_old_pickle_keeps_its_output_and_is_pickled_again_without_internal_classes(name):
    migrated = migrate_pickle(f"{name}.pickle")
    assert type(migrated) is PUBLIC_CLASSES[name]
    assert_stored_output(migrated, name)
    Path("new.pickle").write_bytes(content := pickle.dumps(migrated))
    for restored in (PublicUnpickler(io.BytesIO(content)).load(), migrate_pickle("new.pickle"), copy.copy(migrated)):
        assert_stored_output(restored, name)


def test_an_old_pipeline_from_joblib_keeps_its_output():
    assert_stored_output(migrate_pickle("pipeline.joblib"), "fasttext")


def test_an_old_unfitted_featurizer_keeps_its_parameters():
    for restored in (migrate_pickle("unfitted.pickle"), pickle.loads(Path("unfitted.pickle").read_bytes())):
        assert restored.get_params() == Elmo("small", "max").get_params()


@pytest.mark.parametrize("name", ["tfidf", "stack"])
def test_a_newer_pickle_format_is_refused(name):
    instance = migrate_pickle(f"{name}.pickle")
    with pytest.raises(InputError, match="has format 99"):
        instance.__setstate__(instance.__getstate__() | {"pickle_format": 99})
