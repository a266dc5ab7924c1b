"""Compare what a run reports with what its classifier scores in the next period, by time and with a random split.

python benchmarks/dated.py WORK_DIRECTORY DATA.parquet [DATA.parquet ...]

Each file has the columns `date`, `text` and `label`. The largest run stays in WORK_DIRECTORY, and the others start from
a copy of it, so that training embeds each text once.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

CUT_QUANTILES = (0.85, 0.7, 0.55)
NEXT_PERIOD_SHARE = 0.15
MIN_PRECISIONS = {"nyt-front-page": 0.8}
DEFAULT_MIN_PRECISION = 0.9
SPLIT_OPTIONS = {"default": [], "random": ["--split-by", "random"]}


def run_embedpool(*arguments):
    process = subprocess.run([sys.executable, "-m", "jobs", *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout + process.stderr


def measure_next_period(run, next_file, min_precision):
    """Return the run's figures, and those of its recommended method on `next_file`. Scores are accuracies."""
    results = json.loads((run / "results.json").read_text())
    method, output_file = results["methods"][results["recommendation"]["method"]], run.parent / "predicted.parquet"
    can_guarantee = any(
        each["min_precision"] == min_precision and each["threshold"] is not None and not each["contradicted"]
        for each in method["automation"]["promises"]
    )
    options = ["--min-precision", min_precision] if can_guarantee else []
    output = run_embedpool("predict", run, next_file, "--out", output_file, "--overwrite", *options)
    rows = pd.read_parquet(output_file)
    is_correct = rows["predicted"] == rows["label"]
    is_accepted = rows["accepted"] if can_guarantee else is_correct & False
    random_split = (results["time"] or {}).get("random_split") or {}
    return {
        "split": results["data"]["split_strategy"],
        "reported": 100 * method["accuracy"],
        "next_period": 100 * is_correct.mean(),
        "random_estimate": 100 * random_split.get("accuracy", float("nan")),
        "accepted": 100 * is_accepted.mean(),
        "precision": 100 * is_correct[is_accepted].mean(),
        "drift_notice": "drift" in output.lower(),
    }


def measure_cuts(data_file, directory):
    directory.mkdir(parents=True, exist_ok=True)
    rows, min_precision = pd.read_parquet(data_file), MIN_PRECISIONS.get(data_file.stem, DEFAULT_MIN_PRECISION)
    dates = pd.to_datetime(rows["date"], format="mixed")
    past_file, next_file, largest_run = directory / "past.parquet", directory / "next.parquet", directory / "largest"
    for quantile in CUT_QUANTILES:
        cut, end = dates.quantile([quantile, min(quantile + NEXT_PERIOD_SHARE, 1)], interpolation="lower")
        rows[dates <= cut].to_parquet(past_file)
        rows[(dates > cut) & (dates <= end)].to_parquet(next_file)
        for name, options in SPLIT_OPTIONS.items():
            run = largest_run
            if (quantile, name) != (CUT_QUANTILES[0], "default"):
                shutil.rmtree(directory / "run", ignore_errors=True)
                run = shutil.copytree(largest_run, directory / "run")
            run_embedpool("compare", past_file, "--quick", "--out", run, "--overwrite", *options)
            figures = {"data": data_file.stem, "cut": str(cut.date())} | measure_next_period(
                run, next_file, min_precision
            )
            print(figures, file=sys.stderr, flush=True)
            yield figures


def main():
    work_directory, *data_files = map(Path, sys.argv[1:])
    table = pd.DataFrame(row for file in data_files for row in measure_cuts(file, work_directory / file.stem))
    print(table.sort_values(["data", "split", "cut"]).round(1).to_string(index=False))
    errors = (table["reported"] - table["next_period"]).groupby([table["data"], table["split"]])
    print(errors.agg(mean_error="mean", mean_absolute_error=lambda values: values.abs().mean()).round(1))


if __name__ == "__main__":
    main()
