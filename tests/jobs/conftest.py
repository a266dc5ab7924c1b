import shutil
from types import SimpleNamespace

import pytest

from featurizers.models.registry import MODEL_TYPES
from tests.support.clusters import start_static_cluster
from tests.support.commands import run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.s3 import serve_s3

CLASSES = ("billing", "delivery", "<script>document.title='run'</script>")
MARKUP = "<img src=http://127.0.0.1:9/x.png onerror=\"document.title='run'\">"


@pytest.fixture(scope="session")
def everything(tmp_path_factory, fasttext_model, elmo_modules):
    """Return one run of every method on three classes. Tests that modify it use `copy_of_run`."""
    directory = tmp_path_factory.mktemp("everything")
    for split, count, seed in (("train", 400, 0), ("test", 150, 1)):
        texts, labels = generate_tickets(count, CLASSES, seed, shares=(0.5, 0.3, 0.2))
        texts = [f"{MARKUP} {text}" for text in texts]
        write_csv(directory / f"{split}.csv", key=[f"{n:04}" for n in range(count)], text=texts, label=labels)
    methods = [
        x.name
        for name, model_type in MODEL_TYPES.items()
        if name not in ("transformer", "vectors")
        for x in model_type(name).list_methods()
    ]
    methods.append("stack")
    models = {"--fasttext": shutil.copy(fasttext_model, directory / "vectors.bin"), "--elmo": elmo_modules / "hot"}
    command = ["compare", directory / "train.csv", "--test", directory / "test.csv", "--id-column", "key"]
    command += [part for option in models.items() for part in option]
    options = ["--methods", ",".join(methods), "--learning-curves"]
    output = run_embedpool(*command, *options, "--out", directory / "run")
    return SimpleNamespace(
        folder=directory,
        run=directory / "run",
        methods=methods,
        models=models,
        command=command,
        options=options,
        output=output,
        markup=MARKUP,
    )


@pytest.fixture
def copy_of_run(everything, tmp_path):
    return shutil.copytree(everything.run, tmp_path / "moved run")


@pytest.fixture
def data(tmp_path):
    texts, labels = generate_tickets(120)
    return write_csv(tmp_path / "data.csv", text=texts, label=labels)


@pytest.fixture
def no_downloads(server, tmp_path):
    """Return the environment of a machine that has no model cached, and whose hub is `server`."""
    return {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub"), "EMBEDPOOL_ALLENAI_URL": server.url}


@pytest.fixture(scope="session")
def s3():
    with serve_s3() as server:
        yield server


@pytest.fixture(scope="session")
def shared_cluster(s3, tmp_path_factory):
    with start_static_cluster(tmp_path_factory.mktemp("cluster"), s3.environment) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, request):
    """Yield the session's cluster, and stop it after its last test, because idle nodes use CPU time."""
    yield shared_cluster
    if request.node is [item for item in request.session.items if "cluster" in item.fixturenames][-1]:
        shared_cluster.stop()
