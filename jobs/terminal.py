"""What the user sees while a job runs. The libraries' output goes to a log file instead."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from featurizers.storage.location import Location, remove_password

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 30


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Continue the run when the reader closes the pipe, as `head` does."""
        self.quiet = True
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), self.file.fileno())


console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_COLUMNS = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[status]}")
_progress_bars = Progress(*_COLUMNS, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
"""One display, as two models may be at work side by side."""


def sanitize_text(text: object) -> str:
    """Return `text` with control characters escaped and passwords removed."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], remove_password(str(text)))


def print_message(message: str, style: str | None = None) -> None:
    console.print(sanitize_text(message), style=style)


def print_notice(message: str) -> None:
    print_message(f"Note: {message}", "yellow")


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def show_progress(title: str, total: float, unit: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar with a rate and the remaining time, or a periodic line if the output is no terminal."""
    started = last_line = time.monotonic()
    completed = 0.0

    def advance_bar(amount: float) -> None:
        nonlocal last_line, completed
        completed, now = min(completed + amount, total), time.monotonic()
        _progress_bars.update(bar, completed=completed)
        if completed > total / 200:  # else too early for a rate
            rate = completed / (now - started)
            status = f"{rate:,.{0 if rate > 10 else 2}f} {unit}/s, {format_duration((total - completed) / rate)} left"
            _progress_bars.update(bar, status=status)
            if not console.is_terminal and now - last_line > _SECONDS_BETWEEN_LINES:
                print_message(f"{title}: {completed / total:.0%}, {status}")
                last_line = now

    bar = _progress_bars.add_task(title, total=total, status="starting")
    try:
        yield advance_bar
    finally:
        _progress_bars.update(bar, visible=False)


@contextmanager
def capture_library_output() -> Iterator[None]:
    """Redirect all output but `console`'s. This works on descriptors, as Ray and TensorFlow also write from C++."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # closed by the caller
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    with (
        open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as out,
        open(os.dup(2), "w") as err,
        tempfile.TemporaryFile("a+b") as library_output,
    ):
        console.file = out
        _redirect_output(library_output, library_output)
        try:
            with _progress_bars if console.is_terminal else nullcontext():
                yield
        finally:
            _redirect_output(out, err)
            console.file = sys.stdout


@contextmanager
def write_library_log(log: Location) -> Iterator[None]:
    """Write the captured output, past and future, to `log`, continuously if it is local."""
    log_descriptor = os.dup(2)

    def read_output() -> bytes:
        return os.pread(log_descriptor, os.fstat(log_descriptor).st_size, 0)

    try:
        if log.is_local:
            with open(log.path, "ab", buffering=0) as file:
                log.apply_umask()
                file.write(read_output())
                _redirect_output(file, file)
        yield
    finally:
        if not log.is_local:
            log.write_bytes(read_output())
        os.close(log_descriptor)


def _redirect_output(out: IO[Any], err: IO[Any]) -> None:
    for stream, file in ((sys.stdout, out), (sys.stderr, err)):
        with suppress(OSError):  # the log's disk may be full
            stream.flush()
        os.dup2(file.fileno(), stream.fileno())
