import os
from pathlib import Path

import pytest

from featurizers.storage.location import Location, _compute_umask


@pytest.mark.parametrize("name", ["my data", "café", "a#1", "why?", "part-[0-3]", "100%"])
def test_a_uri_keeps_its_whole_path(tmp_path, name):
    Location.from_path(f"file://{tmp_path}/{name}/x.csv").write_bytes(b"text")
    assert (tmp_path / name / "x.csv").read_bytes() == b"text"
    assert Location.from_path(f"s3://bucket/{name}/x.csv?region=eu-west-1").path == f"bucket/{name}/x.csv"


def test_a_uri_may_still_be_encoded_and_have_options():
    location = Location.from_path("s3://bucket/my%20data?region=eu-west-1&endpoint_override=http://127.0.0.1:9")
    assert (location.path, location.system.region) == ("bucket/my data", "eu-west-1")


def test_the_umask_excludes_users_who_cannot_read_the_file(tmp_path):
    assert _compute_umask(Path("/etc/passwd")) == 0
    (file := tmp_path / "data").touch(0o644)
    os.chmod(tmp_path, 0o700)
    assert _compute_umask(file) == 0o077
