"""Four fastText actors on one model: how much of it do they hold together? Linux only.

python benchmarks/shared_model.py MODEL.bin TEXTS OUT
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def main():
    model, texts, out = Path(sys.argv[1]).resolve(), *sys.argv[2:]
    command = ["-m", "jobs", "featurize", texts, "--methods", "fasttext-mean", "--fasttext", model, "--out", out]
    command += ["--engine", "ray"]
    job, peak = (
        psutil.Popen([sys.executable, *command], env=os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 4}'}),
        (0, 0),
    )
    while job.poll() is None:
        with suppress(psutil.Error):
            actors = [each for each in job.children(recursive=True) if each.name().startswith("ray::MapWorker")]
            peak = max(peak, (sum(actor.memory_full_info().pss for actor in actors), len(actors)))
        time.sleep(0.5)
    print(f"{peak[1]} actors, {peak[0] / 1e9:.2f} GB together: {peak[0] / model.stat().st_size:.2f}x the model's file")
    sys.exit(job.returncode)


if __name__ == "__main__":
    main()
