"""Real Ray clusters on loopback, with logical GPUs. Each node is a `ray start` of its node_environment."""

import itertools
import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

CHECKOUT = Path(__file__).parents[2]
CAN_MOUNT = not subprocess.run("unshare --mount mount -t tmpfs none /tmp", shell=True, capture_output=True).returncode
STORE_BYTES = 2**27
NODE_BYTES = 8 * 2**30
WORKER_GPUS = {"a": ["71"], "b": ["72"]}
LIST_NODES = "import json, ray; ray.init(); print(json.dumps(ray.nodes()))"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def list_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


class LoopbackCluster:
    def __init__(self, directory, session_directory, environment):
        self.directory, self.session_directory, self.nodes = directory, session_directory, {}
        self.host_numbers = itertools.count(2)
        self.port, self.dashboard_port = find_free_port(), find_free_port()
        self.head_only = directory / "head-only"
        """If `CAN_MOUNT`, the workers see an empty directory at this path."""
        self.head_only.mkdir()
        (directory / "ray_bootstrap_config.yaml").write_text("{}")
        self.base_environment = (os.environ | environment) | {
            "HOME": str(directory),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": session_directory,
            # Starting a worker takes 2 CPU seconds, so start none in advance and keep the idle ones.
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_num_workers_soft_limit": "16",
            "RAY_enable_metrics_collection": "0",
            "RAY_health_check_period_ms": "500",
        }
        self.environment = self.base_environment | {"RAY_ADDRESS": f"127.0.0.1:{self.port}"}

    def start_head(self, *options, environment=None):
        ports = [
            f"--port={self.port}",
            f"--dashboard-port={self.dashboard_port}",
            f"--ray-client-server-port={find_free_port()}",
        ]
        self._start_node("head", ["--head", "--num-cpus=0", "--num-gpus=0", *ports, *options], environment or {})

    def start_worker(self, name, gpus, cpus=1):
        """Start a worker node with logical GPUs whose ids are `gpus`."""
        options = [f"--address=127.0.0.1:{self.port}", f"--num-cpus={cpus}", f"--num-gpus={len(gpus)}"]
        options.append(f"--node-ip-address=127.0.0.{next(self.host_numbers)}")
        node_environment = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "EMBEDPOOL_CACHE": str(self.directory / name)}
        node_environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
        # Each node deletes a job's working directory before it unpacks its own copy, so nodes must not share that.
        (resources := Path(self.session_directory, "ray/session_latest/runtime_resources")).mkdir(exist_ok=True)
        mounts = (f"mount -t tmpfs none {shlex.quote(str(path))} && " for path in (self.head_only, resources))
        mount_command = "".join(mounts) + 'exec "$@"'
        self._start_node(
            name, options, node_environment, ["unshare", "--mount", "sh", "-c", mount_command, "sh"] * CAN_MOUNT
        )

    def _start_node(self, name, options, environment, prefix=()):
        common = [f"--object-store-memory={STORE_BYTES}", f"--memory={NODE_BYTES}", f"--labels=name={name}"]
        common += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0", "--block"]
        common.append("--include-log-monitor=false")
        self.nodes[name] = node = psutil.Popen(
            [*prefix, "ray", "start", *options, *common],
            env=self.base_environment | {"PYTHONUNBUFFERED": "1"} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        output_lines = []
        for line in node.stdout:
            output_lines.append(line)
            if "will now block" in line:
                return
        raise AssertionError("".join(output_lines))

    def remove_worker(self, name):
        """Terminate the node's raylet, which then unregisters without waiting for a failed health check."""
        if name not in self.nodes:  # the cluster has been stopped
            return
        processes = list_process_tree(self.nodes.pop(name))
        raylet = next(process for process in processes if process.name() == "raylet")
        raylet.terminate()
        psutil.wait_procs([raylet], 40)
        kill_processes(processes)

    def stop(self):
        kill_processes(processes := [process for node in self.nodes.values() for process in list_process_tree(node)])
        psutil.wait_procs(processes, 5)
        self.nodes.clear()

    def list_nodes(self):
        process = subprocess.run([sys.executable, "-c", LIST_NODES], env=self.environment, capture_output=True)
        return {node["NodeID"]: node for node in json.loads(process.stdout.splitlines()[-1])}

    def submit_job(self, *arguments):
        """Submit a job as in docs/cluster.md. Return whether it succeeded, and its output."""
        job = ["python", "-m", "jobs", *map(str, arguments)]
        process = subprocess.run(
            ["ray", "job", "submit", "--working-dir", ".", "--", *job],
            env=self.base_environment | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{self.dashboard_port}"},
            cwd=CHECKOUT,
            capture_output=True,
            text=True,
            timeout=400,
        )
        return not process.returncode, process.stdout + process.stderr


@contextmanager
def _create_cluster(directory, environment):
    if sys.platform != "linux":
        pytest.skip("Ray has clusters on Linux only")
    with tempfile.TemporaryDirectory(prefix="ray") as session_directory:  # socket paths have a length limit
        cluster = LoopbackCluster(directory, session_directory, environment)
        try:
            yield cluster
        finally:
            cluster.stop()


@contextmanager
def start_static_cluster(directory, environment):
    with _create_cluster(directory, environment) as cluster:
        cluster.start_head()
        for name, gpus in WORKER_GPUS.items():
            cluster.start_worker(name, gpus)
        yield cluster


@contextmanager
def start_autoscaling_cluster(directory, environment, workers):
    """Run Ray's autoscaler with its fake node provider. `workers` are the node types."""
    from ray.autoscaler._private.fake_multi_node import node_provider

    head = node_provider.FAKE_HEAD_NODE_ID
    with _create_cluster(directory, environment) as cluster:
        # As an external provider, because Ray's wheel lacks the defaults of the type "fake_multinode".
        provider = {"type": "external", "module": f"{node_provider.__name__}.FakeMultiNodeProvider"}
        provider |= {"use_node_id_as_ip": True, "launch_multiple": True}
        provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
        provider |= {"head_node_id": head, "gcs_address": f"127.0.0.1:{cluster.port}"}
        config = {
            "cluster_name": "test",
            "max_workers": 4,
            "provider": provider,
            "head_node_type": "ray.head.default",
            "available_node_types": workers | {"ray.head.default": {"resources": {"CPU": 0}, "node_config": {}}},
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{name}_commands": [] for name in ("setup", "head_setup", "worker_setup")},
        }
        (file := directory / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
        fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        fake |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), head)
        cluster.start_head(f"--autoscaling-config={file}", "--include-dashboard=false", environment=fake)
        yield cluster
