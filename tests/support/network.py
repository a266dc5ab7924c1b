"""Run a command in a network namespace whose only route is an unconnected interface that counts packets."""

import json
import shlex
import subprocess
import sys

import pytest

NAMESPACE = """
echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
set -e
ip link set lo up
ip link add wire type veth peer name end
ip address add 192.0.2.2/24 dev wire
ip link set wire up
ip link set end up
ip route add default via 192.0.2.1
"""
WATCH = """
import json, psutil, subprocess, sys, time
job, listening = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL), set()
while job.poll() is None:
    listening |= {each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"}
    time.sleep(0.3)
time.sleep(2)
left = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
print(json.dumps([job.returncode, sorted(listening), psutil.net_io_counters(True)["wire"].packets_sent, left]))
"""


def monitor_network(*command):
    """Return the exit status, the listening addresses, the sent packet count, and the sockets left listening."""
    if subprocess.run(["sh", "-c", f"unshare --net sh -c {shlex.quote(NAMESPACE)}"], capture_output=True).returncode:
        pytest.skip("needs the right to make a network namespace")
    script = NAMESPACE + shlex.join([sys.executable, "-c", WATCH, *map(str, command)])
    return json.loads(subprocess.check_output(["unshare", "--net", "sh", "-c", script]))
