"""cluster.yaml, as Ray's launcher reads it. Nothing here contacts AWS."""

import re
import subprocess
import tomllib

import pytest
import yaml
from packaging.specifiers import SpecifierSet
from ray.autoscaler._private.util import prepare_config, validate_config

from featurizers.models.elmo.model_type import ElmoModel
from jobs.engines.placement import place_models
from jobs.engines.resources import Node, list_launchable_nodes
from jobs.spec import Placement
from tests.support.clusters import CHECKOUT


@pytest.fixture(scope="module")
def config():
    """Return cluster.yaml merged with Ray's defaults, some of which it must override."""
    return prepare_config(yaml.safe_load((CHECKOUT / "cluster.yaml").read_text()))


def list_commands(config):
    return [command for name, commands in config.items() if name.endswith("_commands") for command in commands]


def test_the_config_is_valid(config):
    validate_config(config)
    assert all((CHECKOUT / source).exists() for source in config["file_mounts"].values())
    for command in list_commands(config):
        subprocess.run(["bash", "-n", "-c", command], check=True)
    # A node type's own commands would replace the common ones.
    assert not [
        name for node_type in config["available_node_types"].values() for name in node_type if "commands" in name
    ]


def test_the_config_exposes_no_public_port(config):
    assert config["auth_mode"] == "token"
    assert re.findall(r"--dashboard-host=(\S+)", " ".join(list_commands(config))) == ["127.0.0.1"]
    assert "security_group" not in config["provider"]


def test_every_node_gets_the_projects_versions(config):
    supported = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["requires-python"]
    uv = re.search(r"uv==\S+", (CHECKOUT / "Makefile").read_text())[0]
    for role in ("head", "worker"):
        setup = "\n".join(config[f"{role}_setup_commands"])
        assert re.search(r"--python (3\.\d+\.\d+) ", setup)[1] in SpecifierSet(supported)  # Ray compares the patch
        for part in (uv, "--requirements ~/requirements.txt", "--requirements ~/requirements-gpu.txt"):
            assert part in setup
        assert "ray-wheels" not in setup


def test_elmo_requests_every_gpu_that_can_be_launched(config, tmp_path, monkeypatch):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("HOME", str(tmp_path))
    for running in ([Node(0, 0, 2**34, "head")], [Node(0, 0, 2**34, "head"), Node(8, 1, 2**34, "worker")]):
        pool = place_models([ElmoModel("elmo")], Placement(), running + list_launchable_nodes(running))
        assert (pool.needs.gpus, pool.actors) == (1, config["available_node_types"]["gpu_worker"]["max_workers"])
