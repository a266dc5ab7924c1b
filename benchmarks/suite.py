"""Print the test macro F1 and the whole-process seconds of `compare --quick` beside those of the peers.

    python benchmarks/suite.py DIRECTORY ... [--peer svm --peer intfloat/e5-small-v2] [--rare CLASS] [--methods tfidf]

Each DIRECTORY holds train.parquet and test.parquet, with the columns text and label. The peers are those of peers.py.
With a column labels instead, they are those of tag_peers.py, and all scores include the copies of training rows.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def time_process(*arguments):
    """Return the output of a Python process, and its seconds."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout, time.perf_counter() - start


def write_rare_class_copy(directory, destination, rare_class, one_in):
    """Copy a set as one class against the rest, keeping so few of the class that one row in `one_in` has it."""
    destination.mkdir()
    train, test = (pd.read_parquet(directory / f"{split}.parquet") for split in ("train", "test"))
    rare_class = rare_class or train.label.astype(str).value_counts().index[0]
    for split, rows in (("train", train), ("test", test)):
        rows = rows.assign(label=(rows.label.astype(str) == rare_class).astype(int))
        common, rare = rows[rows.label == 0], rows[rows.label == 1]
        if rare.empty:
            sys.exit(f"No {split} row of {directory} has the label {rare_class!r}.")
        size = min(len(rare), len(common) // (one_in - 1))
        kept = [rare.sample(size, random_state=0), common.sample(size * (one_in - 1), random_state=0)]
        pd.concat(kept).sort_index().to_parquet(destination / f"{split}.parquet", index=False)
    return destination


def measure_dataset(directory, run, args):
    """Return one row of the table of scores, and one of the table of seconds."""
    chosen = ["--methods", args.methods] if args.methods else ["--quick"]
    _, ours = time_process("-m", "jobs", "compare", directory, "--out", run, *chosen)
    results = json.loads((run / "results.json").read_text())
    best = results["recommendation"]["method"]
    is_multi_label = bool(results["data"]["label_separator"])
    methods = {name: x["all_test_rows"] if is_multi_label else x for name, x in results["methods"].items()}
    scores = {name: 100 * method["macro_f1"] for name, method in methods.items()}
    scores |= {"recommended": best, "its F1": scores[best]}
    if is_multi_label:
        scores["its micro F1"] = 100 * methods[best]["micro_f1"]
    if args.rare is not None:
        predictions = pd.read_parquet(run / f"predictions/{best}.parquet")
        scores["probability / rate"] = predictions.probability_1.mean() / predictions.label.mean()
    seconds = {"ours": ours}
    for peer in [] if args.peer == ["none"] else args.peer or ["svm"]:
        output, theirs = time_process(
            Path(__file__).with_name("tag_peers.py" if is_multi_label else "peers.py"), directory, peer
        )
        name = f"peer {peer.rpartition('/')[2]}"
        scores[name] = 100 * (peer_scores := json.loads(output.splitlines()[-1]))["macro_f1"]
        if is_multi_label:
            scores[f"{name}, micro"] = 100 * peer_scores["micro_f1"]
        seconds |= {name: theirs, f"{name} / ours": theirs / ours}
    return scores, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--peer", action="append", help="svm (the default), none, or a sentence-transformers name")
    parser.add_argument("--methods", help="compare these, instead of those of --quick")
    parser.add_argument("--rare", nargs="?", const="", metavar="CLASS", help="make CLASS (or the largest class) rare")
    parser.add_argument("--one-in", type=int, default=20, help="how rare")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="keep the runs there")
    args = parser.parse_args()
    rows = []
    for directory in args.directories:
        with tempfile.TemporaryDirectory() as scratch:
            if args.rare is not None:
                directory = write_rare_class_copy(directory, Path(scratch, "data"), args.rare, args.one_in)
            rows.append(measure_dataset(directory, Path(args.keep or scratch, directory.name + "-run"), args))
    scores, seconds = (pd.DataFrame(list(each), [x.name for x in args.directories]) for each in zip(*rows, strict=True))
    scores.loc["mean"] = scores.select_dtypes(np.number).mean()
    for title, table in (("Test macro F1", scores), ("Seconds of the whole process", seconds)):
        print(f"{title}\n{table.to_string(float_format='{:.2f}'.format, na_rep='')}\n")


if __name__ == "__main__":
    main()
