"""On PYTHONPATH, this records every model load of every process, and kills the first worker that writes a shard."""

import os
import sys
from contextlib import suppress
from pathlib import Path

TRACE_DIRECTORY = Path(os.environ["TRACE_DIRECTORY"])


def record_call(code, _):
    if code.co_qualname in ("Bert.__init__", "read_weights"):
        with (TRACE_DIRECTORY / "loads").open("a") as file:
            file.write(f"{os.getpid()} {code.co_qualname}\n")
    elif code.co_qualname == "write_shard":
        with suppress(FileExistsError):
            (TRACE_DIRECTORY / "killed").touch(exist_ok=False)
            os._exit(1)
    else:
        return sys.monitoring.DISABLE
    return None


sys.monitoring.use_tool_id(sys.monitoring.PROFILER_ID, "model loads")
sys.monitoring.register_callback(sys.monitoring.PROFILER_ID, sys.monitoring.events.PY_START, record_call)
sys.monitoring.set_events(sys.monitoring.PROFILER_ID, sys.monitoring.events.PY_START)
