"""Run a command and report its time and the peak memory of all its processes together.

Memory is PSS, which counts a shared page once. Where the system has none, as on macOS, it is RSS.

    python benchmarks/peak_memory.py embedpool compare ...
"""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class ProcessUsage(NamedTuple):
    status: int
    output: bytes | None
    seconds: float
    peak: int
    own_peak: int
    """Of the command's first process, which is a job's driver."""


def get_process_bytes(process):
    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return getattr(memory, "pss", memory.rss)
    return 0


def monitor_process(command, every=1, **options):
    """Run `command`, sampling its memory at intervals of `every` seconds. A sample blocks it for 0.1 s at 10 GB."""

    def sample_memory():
        while not over.wait(every):
            with suppress(psutil.Error):
                samples.append([get_process_bytes(each) for each in [process, *process.children(recursive=True)]])

    start, samples, over = time.monotonic(), [[0]], threading.Event()
    with subprocess.Popen(list(map(str, command)), **options) as child:
        process = psutil.Process(child.pid)
        threading.Thread(target=sample_memory, daemon=True).start()
        output = child.communicate()[0]
    over.set()
    seconds = time.monotonic() - start
    return ProcessUsage(child.returncode, output, seconds, max(map(sum, samples)), max(each[0] for each in samples))


if __name__ == "__main__":
    done = monitor_process(sys.argv[1:])
    print(f"{done.seconds:.1f} s; peak {done.peak / 1e9:.2f} GB; first process {done.own_peak / 1e9:.2f} GB")
    sys.exit(done.status)
