"""Allow one writer to a run directory at a time."""

import os
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from featurizers.errors import InputError, get_first_line
from featurizers.storage.location import Location
from jobs import terminal

LEASE_RENEWAL_SECONDS = 2
LEASE_TIMEOUT_SECONDS = 15
"""A lease that is not renewed within this time has expired."""


@contextmanager
def lock_directory(directory: Location) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            if directory.is_local:
                directory.system.create_dir(directory.path)
                stack.enter_context(FileLock((directory / ".lock").path, blocking=False))
            else:
                stack.enter_context(_hold_lease(directory / ".leases"))
        except Timeout:
            raise InputError(f"Another run is writing to {directory}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {directory}: {get_first_line(error)}.") from error
        yield


@contextmanager
def _hold_lease(leases: Location) -> Iterator[None]:
    """Hold a lease in `leases`, because object stores have no locks.

    Each run writes its lease before it lists the others, so at least one of two concurrent runs detects the other.
    Expiry is detected by unchanged content, so clock skew between machines has no effect.
    """
    lease_file, released = leases / uuid.uuid4().hex, threading.Event()

    def renew_lease() -> None:
        while not released.wait(LEASE_RENEWAL_SECONDS):
            with suppress(OSError):
                if not lease_file.exists():
                    problem = f"The lease on {leases.parent} was not renewed within {LEASE_TIMEOUT_SECONDS} s"
                    terminal.print_message(f"{problem}, and another run acquired it.", "red")
                    os.kill(os.getpid(), signal.SIGINT)
                    return
                lease_file.write_bytes(uuid.uuid4().bytes)

    lease_file.write_bytes(uuid.uuid4().bytes)
    (renewal_thread := threading.Thread(target=renew_lease, daemon=True)).start()
    try:
        _wait_for_lease_expiry([lease for lease in leases.list_files() if lease.name != lease_file.name])
        yield
    finally:
        released.set()
        renewal_thread.join()
        lease_file.remove_file()


def _wait_for_lease_expiry(others: list[Location]) -> None:
    def read_lease(lease: Location) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(lease.read_buffer())
        return None

    initial_contents, deadline = list(map(read_lease, others)), time.monotonic() + LEASE_TIMEOUT_SECONDS
    if any(initial_contents):
        terminal.print_message(f"Waiting {LEASE_TIMEOUT_SECONDS} s for the lease of the previous run to expire.")
    while any(contents := list(map(read_lease, others))) and time.monotonic() < deadline:
        if any(content and content != initial for content, initial in zip(contents, initial_contents, strict=True)):
            raise Timeout(str(others[0]))
        time.sleep(LEASE_RENEWAL_SECONDS / 4)
    for lease in others:
        lease.remove_file()
