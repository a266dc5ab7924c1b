"""A local run, in a network namespace whose only route is an unconnected veth pair that counts packets."""

import sys

from tests.support.commands import COMMAND
from tests.support.corpora import generate_tickets, write_csv
from tests.support.network import monitor_network


def test_a_local_run_stays_on_loopback_and_stops_ray(tmp_path, monkeypatch):
    assert (
        monitor_network(
            sys.executable, "-c", "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('192.0.2.1', 9))"
        )[2]
        > 0
    )
    texts, labels = generate_tickets(60)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    data = write_csv(tmp_path / "data.csv", text=texts, label=labels)
    status, listening, packets, remaining_listeners = monitor_network(
        *COMMAND, "compare", data, "--methods", "tfidf", "--engine", "ray", "--out", tmp_path / "run"
    )
    assert (status, packets, remaining_listeners) == (0, 0, [])
    assert listening
    assert set(listening) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not list((tmp_path / "home").glob("*ray*"))
