"""How fast `compare --dry-run` reads one large CSV file, against another checkout.

    python benchmarks/reading.py --other ../released [--megabytes 1000]

The default 100 MB take about half a minute, much of it start-up; 1,000 MB take three minutes.
The texts are made up: words of a Zipf law, some with accents, commas, quotation marks and line breaks.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

WORDS_PER_TEXT = {"sentences": 20, "reviews": 230}


def write_csv(path, megabytes, mean_words):
    random = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfwypvbgk"))
    words = ["".join(random.choice(letters, 1 + random.poisson(np.log(rank + 9) * 0.7))) for rank in range(50_000)]
    words[8], words[15], words[400], words[900], words[600] = "well,", "end.", '"so"', "end.\n", "café"
    shares = 1 / np.arange(1, len(words) + 1)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        while file.tell() < megabytes * 1e6:
            ends = np.cumsum(random.integers(mean_words // 3, mean_words * 5 // 3, 500_000 // mean_words)).tolist()
            drawn = np.array(words, object)[random.choice(len(words), ends[-1], p=shares / shares.sum())].tolist()
            texts = (" ".join(drawn[start:end]).capitalize() for start, end in zip([0, *ends], ends, strict=False))
            writer.writerows(zip(texts, random.choice(["good", "bad"], len(ends)).tolist(), strict=True))


def measure_dry_run(checkout, data):
    """Return the seconds, and the peak memory in MB."""
    command = [sys.executable, "-m", "jobs", "compare", data, "--methods", "nb", "--dry-run", "--out", f"{data}.run"]
    started = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)}, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The dry run failed in {checkout}.")
    return time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--other", type=Path, required=True, help="the checkout to compare with")
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--texts", choices=WORDS_PER_TEXT, nargs="+", default=list(WORDS_PER_TEXT))
    options = parser.parse_args()
    print("| texts | this checkout | the other | ratio |\n|---|--:|--:|--:|")
    for text_type in options.texts:
        with tempfile.TemporaryDirectory() as directory:
            write_csv(data := Path(directory, "data.csv"), options.megabytes, WORDS_PER_TEXT[text_type])
            ours, theirs = (
                measure_dry_run(each.resolve(), data) for each in (Path(__file__).parents[1], options.other)
            )
        cells = [f"{seconds:.1f} s, {memory:,.0f} MB" for seconds, memory in (ours, theirs)]
        print(
            f"| {options.megabytes:,} MB of {text_type} | {' | '.join(cells)} | {theirs[0] / ours[0]:.1f} |", flush=True
        )


if __name__ == "__main__":
    main()
