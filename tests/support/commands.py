"""Run embedpool as its users do."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile

COMMAND = [sys.executable, "-m", "jobs"]

_fork_context = multiprocessing.get_context("forkserver")
_fork_context.set_forkserver_preload(["jobs.cli", "jobs.commands.compare", "jobs.commands.predict", "pandas", __name__])


def run_embedpool(*arguments, status=0, env=None, cwd=None, before=None):
    """Run the command, assert that it exits with `status` and prints no traceback, and return its output.

    The process is forked from a server that has imported the package. It first calls `before`.
    """
    arguments, env = list(map(str, arguments)), os.environ | (env or {})
    with tempfile.NamedTemporaryFile("w+") as file:
        if sys.platform != "linux" and not before:  # where a fork after these imports is not safe
            process = subprocess.run([*COMMAND, *arguments], stdout=file, stderr=file, env=env, cwd=cwd, timeout=240)
            returncode = process.returncode
        else:
            process = _fork_context.Process(
                target=_run_cli, args=(arguments, env, cwd or os.getcwd(), file.name, before)
            )
            process.start()
            process.join(240)
            returncode = process.exitcode
            process.kill()
        file.seek(0)
        output = file.read()
    assert returncode == status, output
    assert "Traceback" not in output
    return output


def _run_cli(arguments, env, cwd, output, before):
    from jobs.cli import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = ["embedpool", *arguments]
    if before:
        before()
    main()


def read_results(run):
    return json.loads((run / "results.json").read_text())


def get_modification_times(directory):
    """Return the modification time of each file under `directory`."""
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}
