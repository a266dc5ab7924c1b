"""Each fault is injected during featurization, and the run must still produce the expected features."""

import os
import shlex
import signal
import subprocess
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from featurizers import FastText, read_features
from jobs.store import lock
from tests.support.clusters import CAN_MOUNT, WORKER_GPUS, kill_processes, list_process_tree
from tests.support.commands import COMMAND, get_modification_times, run_embedpool
from tests.support.corpora import generate_tickets

ROW_COUNT, SHARD_COUNT = 45_000, 5
ONE_CPU = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}


@pytest.fixture(scope="module")
def job(tmp_path_factory, fasttext_model):
    texts = generate_tickets(1000)[0]
    texts = [f"{texts[n % 1000]} code{n}" for n in range(ROW_COUNT)]
    pq.write_table(pa.table({"text": texts}), data := tmp_path_factory.mktemp("faults") / "data.parquet")
    expected = FastText(fasttext_model).fit_transform(texts)

    def has_expected_features(run):
        rows, features = read_features(run, "fasttext-mean", "all")
        return np.array_equal(rows, np.arange(ROW_COUNT)) and np.allclose(features, expected, atol=1e-6)

    command = ["featurize", data, "--methods", "fasttext-mean", "--fasttext", fasttext_model, "--out"]
    return SimpleNamespace(command=command, has_expected_features=has_expected_features)


def create_upload_hook(inject_fault):
    """Return an S3 hook that calls `inject_fault` at the third shard upload, and lists the shards in `uploads`."""
    upload_lock = threading.Lock()

    def hook(method, key):
        if method == "PUT" and "/features/" in key and key.endswith(".parquet"):
            with upload_lock:
                hook.uploads.append(key)
                if len(hook.uploads) == 3 and inject_fault:
                    inject_fault()

    hook.uploads = []
    return hook


def shorten_lease_timeout():
    lock.LEASE_TIMEOUT_SECONDS = 0.5


def test_a_killed_actor_and_a_lost_node(job, cluster, s3, tmp_path):
    killed_actors, lost_nodes = [], []

    def kill_node():
        actor = s3.get_client_process()
        lost_nodes.append(next(name for name in WORKER_GPUS if actor in list_process_tree(cluster.nodes[name])))
        kill_processes(list_process_tree(cluster.nodes[lost_nodes[0]]))

    def hook(method, key):
        if method == "PUT" and key.endswith("fasttext-mean/all/00000.parquet") and not killed_actors:
            killed_actors.append(s3.get_client_process())
            kill_processes(killed_actors)
        else:
            upload_hook(method, key)

    upload_hook = create_upload_hook(kill_node)
    with s3.install_hook(hook):
        run_embedpool(*job.command, "s3://bucket/node", env=cluster.environment)
    alive = {node["Labels"]["name"] for node in cluster.list_nodes().values() if node["Alive"]}
    cluster.start_worker(lost_nodes[0], WORKER_GPUS[lost_nodes[0]])
    assert killed_actors
    assert alive == {"head", *WORKER_GPUS} - {*lost_nodes}
    assert job.has_expected_features(s3.download_prefix("node", tmp_path))


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGINT], ids=["killed driver", "Ctrl-C"])
def test_a_stopped_driver_is_resumed_with_other_workers(job, cluster, s3, tmp_path, fault):
    started, out = [], f"s3://bucket/{fault.name}"

    def inject_fault():
        started.extend(
            each for each in list_process_tree(driver) if "Agent" not in each.name()
        )  # Ray's agents take 60 s
        worker = s3.get_client_process()
        (os.killpg if fault == signal.SIGINT else os.kill)(driver.pid, fault)  # a terminal signals the process group
        deadline = time.monotonic() + 30
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)

    with s3.install_hook(create_upload_hook(inject_fault)):
        driver = psutil.Popen(
            [*COMMAND, *map(str, job.command), out],
            env=os.environ | s3.environment | ONE_CPU,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        stderr = driver.communicate(timeout=200)[1]
    assert (driver.returncode, b"takes the work up" in stderr) == (
        (130, True) if fault == signal.SIGINT else (-9, False)
    )
    assert not [each for each in psutil.wait_procs(started, 30)[1] if each.status() != psutil.STATUS_ZOMBIE]
    finished = set(s3.list_keys(f"{fault.name}/features"))
    assert 2 <= len(finished) < SHARD_COUNT
    with s3.install_hook(hook := create_upload_hook(None)):
        environment = cluster.environment if fault == signal.SIGKILL else s3.environment
        output = run_embedpool(*job.command, out, env=environment, before=shorten_lease_timeout)
    assert ("lease" in output) == (fault == signal.SIGKILL)
    assert len(hook.uploads) == len(set(hook.uploads) - finished) == SHARD_COUNT - len(finished)
    assert job.has_expected_features(s3.download_prefix(fault.name, tmp_path))


def test_a_repeatable_crash_stops_and_names_its_shard(job, cluster, s3, tmp_path):
    def crash(method, key):
        if method == "PUT" and key == "crash/features/fasttext-mean/all/00003.parquet":
            s3.get_client_process().kill()
            crashes.append(key)

    crashes = []
    with s3.install_hook(crash):
        output = run_embedpool(*job.command, "s3://bucket/crash", env=cluster.environment, status=1)
    assert "3 workers in turn died on the shard all/00003.parquet (rows 27,000 to 35,999)" in output
    assert len(crashes) == 3
    run_embedpool(*job.command, "s3://bucket/crash", env=s3.environment)
    assert job.has_expected_features(s3.download_prefix("crash", tmp_path))


def test_a_second_run_on_one_directory_is_refused(job, s3, tmp_path):
    second = []

    def inject_fault():
        second.append(run_embedpool(*job.command, "s3://bucket/twice", env=s3.environment, status=2))

    with s3.install_hook(create_upload_hook(inject_fault)):
        run_embedpool(*job.command, "s3://bucket/twice", env=s3.environment)
    assert "Another run is writing" in second[0]
    assert not s3.list_keys("twice/.leases")
    assert job.has_expected_features(s3.download_prefix("twice", tmp_path))


def test_a_full_disk_and_a_truncated_shard(job, tmp_path):
    if not CAN_MOUNT:
        pytest.skip("needs the right to mount")
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=64m none {shlex.quote(str(disk))} && echo mounted && exec cat"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", mount], stdin=-1, stdout=-1) as owner:
        assert owner.stdout.readline()
        disk = tmp_path.joinpath(f"/proc/{owner.pid}/root", disk.relative_to("/"))

        def fill_disk():
            """After the plan's disk check, fill the disk except for the size of two shards."""
            while not (disk / f"run/corpus/all/{SHARD_COUNT - 1:05}.parquet").exists():
                time.sleep(0.02)
            with open(disk / "filler", "wb", buffering=0) as filler:
                with suppress(OSError):
                    while filler.write(bytes(2**20)):
                        pass
                filler.truncate(filler.tell() - 1_400_000)

        threading.Thread(target=fill_disk, daemon=True).start()
        assert "The disk is full at" in run_embedpool(*job.command, disk / "run", status=1)
        truncated, *complete = sorted((disk / "run/features/fasttext-mean/all").iterdir())
        assert 1 <= len(complete) < SHARD_COUNT - 1
        (disk / "filler").unlink()
        truncated.write_bytes(truncated.read_bytes()[:-100])
        before = get_modification_times(disk / "run/features")
        run_embedpool(*job.command, disk / "run")
        assert {
            path for path, stamp in get_modification_times(disk / "run/features").items() if before.get(path) == stamp
        } == {*complete}
        assert job.has_expected_features(disk / "run")
