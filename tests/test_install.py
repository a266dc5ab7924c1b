"""What `make install` reads, and what the `gpu` extra installs."""

import tomllib
from collections import defaultdict
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]


def read_pins(file_name):
    requirements = map(Requirement, (CHECKOUT / file_name).read_text().splitlines())
    return {each.name: next(iter(each.specifier)).version for each in requirements}


def test_the_python_that_uv_selects_is_supported():
    assert (CHECKOUT / ".python-version").read_text().strip() in SpecifierSet(PROJECT["requires-python"])


def test_cpu_and_gpu_nodes_get_the_same_versions():
    cpu_pins, gpu_pins = read_pins("requirements.txt"), read_pins("requirements-gpu.txt")
    assert "torch" not in cpu_pins
    assert {"torch", "jax-cuda13-plugin", "sentence-transformers", "ray"} <= gpu_pins.keys()
    assert {name for name in cpu_pins.keys() & gpu_pins.keys() if cpu_pins[name] != gpu_pins[name]} == set()


def test_no_two_packages_of_the_gpu_extra_own_one_file():
    installed = {canonicalize_name(each.name): each for each in metadata.distributions()}
    if "jax-cuda13-plugin" not in installed:
        pytest.skip("needs the gpu extra")
    package_names = defaultdict(set)
    for name in read_pins("requirements-gpu.txt").keys() & installed.keys():
        for file in installed[name].files:
            package_names[str(file)].add(name)
    assert any("libcudnn" in file for file in package_names)
    # Two of Ray's own dependencies share a namespace package's __init__.py, on every node.
    cpu_names = read_pins("requirements.txt").keys()
    assert {file: names for file, names in package_names.items() if len(names) > 1 and names - cpu_names} == {}
