import pytest

from tests.support.transformers import write_tiny_bert


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_tiny_bert(tmp_path_factory.mktemp("tiny") / "tiny", prompts={"Classification": "the query: "})


@pytest.fixture(scope="session")
def oracle():
    """Return a function that loads a directory with sentence-transformers itself."""
    library = pytest.importorskip("sentence_transformers")
    return lambda directory, **options: library.SentenceTransformer(str(directory), device="cpu", **options)
