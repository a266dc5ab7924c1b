"""Measure the loop of --update, suggest and --add through the real commands.

    python benchmarks/updating.py time DATA.parquet ROWS      an update against the first run, with --quick
    python benchmarks/updating.py choosing DATA.parquet       suggest against predict, on 100,000 texts
    python benchmarks/updating.py embed DIRECTORY SET ...     copy each SET to DIRECTORY, with the transformer's vectors
    python benchmarks/updating.py suggest|noise|refit SET ...

A SET holds train.parquet and test.parquet, with the columns text and label. The last three need hundreds of runs, so
they take the sets that `embed` wrote, and compare those vectors instead of running the transformer each time.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from suite import time_process

import featurizers

SEEDS = range(3)
VECTORS = ["--vectors", "vectors", "--methods", "vectors"]


def run_compare(rows, scratch, *options, name="run"):
    """Return results.json, and the seconds."""
    rows.to_parquet(scratch / "data.parquet", index=False)
    seconds = time_process("-m", "jobs", "compare", scratch / "data.parquet", "--out", scratch / name, *options)[1]
    return json.loads((scratch / name / "results.json").read_text()), seconds


def get_score(results):
    return 100 * results["methods"][results["recommendation"]["method"]]["macro_f1"]


def measure_time(scratch, path, row_count):
    """Add 5% of new rows and change 2% of the labels. On small data, also compute everything again on that split."""
    rows, count = pd.read_parquet(path).sample(frac=1, random_state=0, ignore_index=True), int(row_count)
    first_seconds = run_compare(rows[:count], scratch, "--quick")[1]
    before = pd.read_parquet(scratch / "run/scores/history.parquet").drop_duplicates("text").set_index("text").role
    changed = rows[: count + count // 20].copy()
    for index in range(count // 50):
        changed.loc[index, "label"] = rows.label[rows.label != rows.label[index]].iloc[index]
    updated, seconds = run_compare(changed, scratch, "--quick", "--update")
    after = pd.read_parquet(scratch / "run/scores/history.parquet").drop_duplicates("text").set_index("text").role
    print(f"First run {first_seconds:.1f} s, update {seconds:.1f} s: {seconds / first_seconds:.0%}.")
    print(
        f"Rows that keep their side and fold: {(after[before.index] == before).mean():.1%}.", updated["stage_seconds"]
    )
    if first_seconds > 120:
        return
    for name in ("features", "fitted", "models"):
        shutil.rmtree(scratch / "run" / name)
    fresh = run_compare(changed, scratch, "--quick", "--update")[0]["methods"]
    differences = [
        abs(x[key] - fresh[name][key]) for name, x in updated["methods"].items() for key in ("macro_f1", "log_loss")
    ]
    print(f"Largest difference from a run that computes everything again: {max(differences):.1e}.")


def measure_choosing(scratch, path):
    rows, random = pd.read_parquet(path), np.random.default_rng(0)
    run_compare(rows.sample(1500, random_state=0), scratch, "--methods", "chars")
    first, second = (random.choice(rows.text, 100_000) for _ in range(2))
    pd.DataFrame({"text": first + " " + second}).to_parquet(pool := scratch / "pool.parquet")
    for command in ("predict", "suggest"):
        seconds = time_process("-m", "jobs", command, scratch / "run", pool, "--out", scratch / f"{command}.parquet")[1]
        print(f"{command}: {seconds:.1f} s")


def embed_sets(scratch, directory, *sets):
    featurizer = featurizers.Transformer().fit(["any text"])
    for source in map(Path, sets):
        (destination := Path(directory, source.name)).mkdir(parents=True, exist_ok=True)
        for name in ("train.parquet", "test.parquet"):
            rows = pd.read_parquet(source / name)
            rows.assign(vectors=list(featurizer.transform(rows.text))).to_parquet(
                destination / name, use_dictionary=False
            )


def measure_suggestions(scratch, directory, seed):
    """Return the test macro F1 of 300 random labels plus four rounds of 300 suggested ones, and of random labels."""
    pool = pd.read_parquet(directory / "train.parquet").sample(frac=1, random_state=seed, ignore_index=True)
    options = [*VECTORS, "--test", directory / "test.parquet"]
    pool.drop(columns="label").reset_index().to_parquet(unlabelled := scratch / "pool.parquet", use_dictionary=False)
    results = run_compare(pool[:300], scratch, *options)[0]
    for round_index in range(4):
        file = scratch / f"round-{round_index}.parquet"
        time_process("-m", "jobs", "suggest", scratch / "run", unlabelled, "--count", 300, "--out", file)
        (chosen := pd.read_parquet(file)).assign(label=pool.label[chosen["index"]].to_numpy()).to_parquet(file)
        results = run_compare(pool[:300], scratch, *options, "--add", file)[0]
    counts = (1500, 3000) if directory.name in ("banking77", "ag-news") else (1500,)
    random = {f"random {n}": get_score(run_compare(pool[:n], scratch, *options, name=str(n))[0]) for n in counts}
    method = results["methods"]["vectors"]
    checks = {"validation less test accuracy": 100 * (method["validation"]["accuracy"] - method["accuracy"])}
    checks |= {
        f"right at {x['min_precision']}": 100 * (x["precision"] or np.nan) for x in method["automation"]["promises"][3:]
    }
    return {"suggested 1500": get_score(results), **random, **checks}


def measure_noise(scratch, directory, seed):
    """Return the outcome of an update that adds 5% of rows with shuffled labels."""
    rows = pd.read_parquet(directory / "train.parquet", columns=["text", "label"]).sample(1050, random_state=seed)
    run_compare(rows[:1000], scratch, "--methods", "tfidf")
    noise = rows[1000:].assign(label=np.random.default_rng(seed).permutation(rows.label[1000:]))
    outcome = run_compare(pd.concat([rows[:1000], noise]), scratch, "--update")[0]["update"]["outcome"]
    return {name: outcome == name for name in ("better", "worse", "inconclusive")}


def measure_refit(scratch, directory, seed):
    """Return the scores on the set's own test file of runs on 300 rows, with and without the refit."""
    from sklearn.metrics import f1_score

    rows, test = pd.read_parquet(directory / "train.parquet"), pd.read_parquet(directory / "test.parquet")
    options, scores = ["--vectors", "vectors", "--methods", "chars,stack"], {}
    for name in ("no-refit", "refit"):
        run_compare(rows.sample(300, random_state=seed), scratch, *options, f"--{name}", name=name)
        classifier = featurizers.load(scratch / name)
        scores[name] = 100 * f1_score(test.label, classifier.predict(test), average="macro")
    for target in (0.8, 0.9):
        decisions = classifier.compute_decisions(test, target)
        is_right = (decisions.predicted == test.label)[decisions.accepted]
        scores |= {
            f"accepted at {target}": 100 * decisions.accepted.mean(),
            f"right at {target}": 100 * is_right.mean(),
        }
    return scores | {"misses": sum(scores[f"right at {target}"] < 100 * target for target in (0.8, 0.9))}


def main():
    command, *arguments = sys.argv[1:] or sys.exit(__doc__)
    if function := {"time": measure_time, "choosing": measure_choosing, "embed": embed_sets}.get(command):
        with tempfile.TemporaryDirectory() as scratch:
            function(Path(scratch), *arguments)
        return
    function = {"suggest": measure_suggestions, "noise": measure_noise, "refit": measure_refit}[command]
    for directory in map(Path, arguments):
        results = []
        for seed in range(20) if command == "noise" else SEEDS:
            with tempfile.TemporaryDirectory() as scratch:
                results.append(function(Path(scratch), directory, seed))
        print(
            f"{directory.name}, means of {len(results)} seeds:",
            pd.DataFrame(results).mean().round(2).to_dict(),
            flush=True,
        )


if __name__ == "__main__":
    main()
