"""Check that the verdict's promises hold. These are counts, not timings, so a busy machine does no harm.

python benchmarks/verdict.py recommendation [--runs 1000]     about two minutes of one core
python benchmarks/verdict.py acceptance RUN [RUN ...]         a second for each finished run directory
python benchmarks/verdict.py suspects DATA [compare options]  one `compare`; DATA holds train.parquet and test.parquet
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from featurizers.prediction.decision_rule import create_targets
from jobs.corpus.builder import build_labelled_corpus
from jobs.engines.local import LocalEngine
from jobs.evaluation.automation import fit_acceptance_curve
from jobs.evaluation.evaluation import ScoredRows
from jobs.evaluation.recommendation import Candidate, recommend_method
from jobs.spec import DataSpec
from jobs.tasks.single_label.metrics import SingleLabelMetricConfig

ACCURACY, TOLERANCE, BEHIND = 0.88, 1, 0.0105
RESAMPLES = 100
CHANGED_SHARE = 0.04


def simulate_verdict(random, rows, copies, gaps, disagreement):
    """Simulate two balanced classes, one expensive method, and a cheaper one behind it by each of `gaps`."""
    texts = rows // copies
    truth, right = random.integers(2, size=texts), random.random(texts) < ACCURACY

    def create_candidate(is_right, work):
        return Candidate("", create_targets(np.repeat(np.where(is_right, truth, 1 - truth), copies), 2), work)

    candidates = {"dear": create_candidate(right, 100)}
    for number, gap in enumerate(gaps):
        either = max(disagreement, gap)
        chance = np.where(right, (either + gap) / 2 / ACCURACY, (either - gap) / 2 / (1 - ACCURACY))
        candidates[f"cheap {number}"] = create_candidate(right ^ (random.random(texts) < chance), 1)
    units = np.repeat(np.arange(texts), copies)
    return recommend_method(
        create_targets(truth[units], 2), units, candidates, SingleLabelMetricConfig("macro_f1", 1), TOLERANCE
    )


def check_recommendation(options):
    random = np.random.default_rng(0)

    def print_row(title, counted, rows, copies, first_gap, disagreement):
        shares, differing = [], max(disagreement, first_gap)
        for cheaper in (1, 6, 15):
            gaps = [first_gap] + [BEHIND] * (cheaper - 1)
            verdicts = (simulate_verdict(random, rows, copies, gaps, disagreement) for _ in range(options.runs))
            shares.append(f"{np.mean([counted(verdict) for verdict in verdicts]):.1%}")
        print(f"| {title} | {rows:,} | {copies} | {differing:.0%} | {' | '.join(shares)} |", flush=True)

    print("| Outcome | Rows | Copies | Disagreement | 1 cheaper | 6 | 15 |\n|---|--:|--:|--:|--:|--:|--:|")
    for copies, disagreement in ((1, 0), (1, 0.06), (10, 0), (10, 0.06)):
        print_row("Wrong claim", lambda verdict: verdict.reason == "cheaper", 3_000, copies, BEHIND, disagreement)
    for disagreement in (0.06, 0.1):
        print_row("Equal one picked", lambda verdict: verdict.method == "cheap 0", 10_000, 1, 0, disagreement)


def check_acceptance(options):
    """Each resample halves the held-out rows: one half chooses the threshold, and the other is the fresh rows."""
    print(
        "| Run | Method | Rows a half | Target met | Accepted | Whole run: accepted | precision |\n|---|---|"
        + "--:|" * 5
    )
    for run in options.runs:
        results = json.loads((run / "results.json").read_text())
        method = results["recommendation"]["method"]
        confidence, right, units = read_held_out_rows(run, results)
        random, met, shares = np.random.default_rng(0), 0, []
        for _ in range(RESAMPLES):
            chooses = (random.random(units.max() + 1) < 0.5)[units]
            seen, fresh = np.flatnonzero(chooses), np.flatnonzero(~chooses)
            threshold = fit_acceptance_curve(confidence[seen], right[seen], units[seen]).find_threshold(options.target)
            accepted = fresh[confidence[fresh] >= (np.inf if threshold is None else threshold)]
            met += len(accepted) > 0 and right[accepted].mean() >= options.target
            shares.append(len(accepted) / len(fresh))
        (whole,) = (
            x for x in results["methods"][method]["automation"]["promises"] if x["min_precision"] == options.target
        )
        print(
            f"| {run.name} | {method} | {len(right) // 2:,} | {met} of {np.count_nonzero(shares)} "
            f"| {np.mean(shares):.1%} | {whole['share']:.1%} | {whole['precision'] or 0:.1%} |"
        )


def read_held_out_rows(run, results):
    """Return each validation and test row's confidence, whether its prediction is correct, and its group id."""
    spec = DataSpec(results["data"]["source"], seed=results["settings"]["seed"])
    corpus = build_labelled_corpus(spec, results["settings"]["recipe"], LocalEngine())
    assert corpus.texts_key == results["data"]["fingerprint"], "The run must have used no option for the data."
    saved, parts = np.load(run / f"scores/{results['recommendation']['method']}.npz"), []
    for name, split in (
        ("validation", corpus.splits["train"].select_rows(corpus.fold_set.validation_indices)),
        ("test", corpus.splits["test"]),
    ):
        predicted, group_ids = corpus.task.encode_labels(saved[f"{name}_predicted"]), 2 * split.group_ids + len(parts)
        rows = ScoredRows(corpus.get_targets(split), saved[name], predicted, group_ids, corpus.task.default_rule)
        parts.append(rows.list_predicted_labels())
    return map(np.concatenate, zip(*parts, strict=True))


def check_suspects(options):
    random, train = np.random.default_rng(0), pd.read_parquet(options.data / "train.parquet")
    changed = random.choice(len(train), round(CHANGED_SHARE * len(train)), replace=False)
    codes, classes = pd.factorize(train["label"])
    codes[changed] = (codes[changed] + random.integers(1, len(classes), len(changed))) % len(classes)
    with tempfile.TemporaryDirectory() as directory:
        train.assign(label=classes[codes]).to_parquet(f"{directory}/train.parquet")
        data = [f"{directory}/train.parquet", "--test", options.data / "test.parquet"]
        subprocess.run(
            [sys.executable, "-m", "jobs", "compare", *data, "--out", f"{directory}/run", *options.rest], check=True
        )
        first = pd.read_csv(f"{directory}/run/suspect-labels.csv")["row"][: len(changed)]
    print(f"Of the first {len(first)} suspects, {first.isin(changed).mean():.1%} are among the {len(changed)} changed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {
        check: commands.add_parser(check.__name__.removeprefix("check_"))
        for check in (check_recommendation, check_acceptance, check_suspects)
    }
    parsers[check_recommendation].add_argument("--runs", type=int, default=1_000)
    parsers[check_acceptance].add_argument("runs", type=Path, nargs="+")
    parsers[check_acceptance].add_argument("--target", type=float, choices=(0.8, 0.9, 0.95, 0.97), default=0.97)
    parsers[check_suspects].add_argument("data", type=Path)
    parsers[check_suspects].add_argument("rest", nargs=argparse.REMAINDER)
    for check, each in parsers.items():
        each.set_defaults(check=check)
    options = parser.parse_args()
    options.check(options)


if __name__ == "__main__":
    main()
