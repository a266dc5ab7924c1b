import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.corpora import generate_tickets
from tests.support.server import serve_models

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

EXPENSIVE_FIXTURES = ("cluster", "elmo_modules")
"""The tests of each form one xdist group, so that only one process builds the fixture."""


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would order the groups by test count, not by duration


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Schedule the two long groups first. Every other file is a group, which the next idle process takes."""
    fixtures_by_path = defaultdict(set)
    for item in items:
        fixtures_by_path[item.path].update(item.fixturenames)

    def get_group(item):
        shared = (name for name in EXPENSIVE_FIXTURES if name in fixtures_by_path[item.path])
        return next(shared, item.nodeid.partition("::")[0])

    items.sort(key=lambda item: [get_group(item) != name for name in EXPENSIVE_FIXTURES])
    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_group(item)))


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMBEDPOOL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="session")
def test_data():
    """Return a directory with imdb/{train,test}.parquet and bilm-fixture/; see docs/development.md."""
    if not (directory := os.environ.get("EMBEDPOOL_TEST_DATA")):
        pytest.skip("EMBEDPOOL_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def elmo_modules(tmp_path_factory):
    directory = tmp_path_factory.mktemp("elmo")
    script = Path(__file__).parent / "support/elmo_module.py"
    names = ["tiny", "hot", "boundary", "padded"]
    subprocess.run([sys.executable, script, directory, *names], check=True, capture_output=True)
    return directory


@pytest.fixture(scope="session")
def fasttext_corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("fasttext") / "corpus.txt"
    texts, labels = generate_tickets(1500, ("billing", "delivery", "account", "hardware"))
    path.write_text("".join(f"__label__{label} {text} naïve 映画\n" for text, label in zip(texts, labels, strict=True)))
    return path


@pytest.fixture(scope="session")
def fasttext_model(fasttext_corpus):
    import fasttext

    options = {"dim": 12, "minn": 3, "maxn": 5, "bucket": 997, "minCount": 1, "t": 1, "thread": 12, "verbose": 0}
    fasttext.train_unsupervised(str(fasttext_corpus), **options).save_model(
        str(path := fasttext_corpus.with_name("model.bin"))
    )
    return path


@pytest.fixture
def public_directory():
    """Return a directory that all users can enter. Inputs under the private `tmp_path` always count as private."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture
def server():
    with serve_models() as running:
        yield running
