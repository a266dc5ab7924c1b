"""`make bench`: time and peak memory through Python and the command line, beside the alternatives in the same run."""

import argparse
import json
import shutil
import subprocess
import sys
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import inputs
from peak_memory import monitor_process

from featurizers.models.elmo.weights import SIZES
from featurizers.models.registry import MODEL_TYPES
from featurizers.saved.shards import read_shard_metadata
from featurizers.storage.location import Location

HERE = Path(__file__).parent
INPUTS = list(product(inputs.TEXT_TYPES, inputs.SIZES))
HAS_BASELINE = ("tfidf", "fasttext-mean", "fasttext-idf", "fasttext-concat", "elmo-native")
BASELINE_ROWS = {"elmo-native": 64, "fasttext-concat": 500}
"""Per split. More can exhaust the baseline's memory, so these are compared by words per second."""
ELMO_OPERATIONS = 2 * 4 * 9 * SIZES["original"].width * SIZES["original"].cells
"""Per word, in the products of the four LSTM layers as ELMo defines them."""
FROM_PYTHON = """
import sys, embedpool, pandas
train, test = (pandas.read_parquet(f"{sys.argv[1]}/{split}.parquet") for split in ("train", "test"))
embedpool.compare(train, test=test, quick=True)
"""


class Timing(NamedTuple):
    seconds: float
    peak: int
    words: int = 0

    @property
    def rate(self):
        return self.words / self.seconds

    def __str__(self):
        time = f"{self.seconds:.3g} s" if self.seconds >= 0.1 else f"{1000 * self.seconds:.2g} ms"
        return f"{time}, {self.peak / 1e9:.1f} GB"


class Bench:
    def __init__(self, work, fasttext, elmo, everything):
        self.work, self.everything, self.models = work, everything, ["--fasttext", fasttext, "--elmo", elmo]
        self.measure_method, self.time_command, self.fasttext = (
            cache(self.measure_method),
            cache(self.time_command),
            fasttext,
        )

    def run_python(self, *command, every=1):
        done = monitor_process([sys.executable, *command], every, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.output.decode()[-2000:]}")
        return done

    def run_measure_script(self, *arguments):
        """Run measure.py, which reports its own peak memory and so needs no sampling."""
        return json.loads(self.run_python(HERE / "measure.py", *arguments, every=None).output.splitlines()[-1])

    def measure_method(self, side, method, text_type, size, *options):
        data = self.work / f"{text_type}-{size}"
        return Timing(**self.run_measure_script(side, "--method", method, "--data", data, *self.models, *options))

    def measure_baseline(self, method, text_type, size, *options):
        if method in BASELINE_ROWS and size > 1:
            size, options = 50_000, (*options, "--limit", BASELINE_ROWS[method])
        return self.measure_method("baseline", method, text_type, size, *options)

    def time_command(self, name, *arguments, out):
        shutil.rmtree(self.work / "out" / out, ignore_errors=True)
        done = self.run_python(
            "-m",
            "jobs",
            name,
            *arguments,
            *self.models,
            "--overwrite",
            "--out",
            self.work / "out" / out,
            every=0.25 if name == "predict" else 1,
        )
        return Timing(done.seconds, done.peak)

    def is_skipped(self, method, text_type, size):
        return method.startswith(("elmo", "transformer")) and size == 50_000 and not self.everything

    def measure_python(self):
        def format_cell(method, text_type, size, *options):
            if self.is_skipped(method, text_type, size):
                return ""
            ours = self.measure_method("ours", method, text_type, size, *options)
            if method not in HAS_BASELINE or "tuned" in options:
                return str(ours)
            return f"{ours}, **{ours.rate / self.measure_baseline(method, text_type, size).rate:.1f}x**"

        cases = [
            (method.name,)
            for type_name in ("tfidf", "fasttext")
            for method in MODEL_TYPES[type_name](type_name).list_methods()
        ]
        cases += [(name, "--recipe", "tuned") for name in ("tfidf", "fasttext-mean", "transformer")]
        cases += [("elmo-native",), ("elmo-native", "--precision", "float32"), ("elmo-native", "--recipe", "tuned")]
        yield [
            "Python",
            *(f"{size:,} {text_type}" if size > 1 else f"1 {text_type[:-1]}" for text_type, size in INPUTS),
        ]
        for method, *options in cases:
            yield [" ".join([f"`{method}`", *options[1:]]), *(format_cell(method, *each, *options) for each in INPUTS)]

    def measure_command_line(self):
        def format_cell(model, text_type, size):
            methods = [
                method.name for method in MODEL_TYPES[model](model).list_methods(MODEL_TYPES[model].default_poolings)
            ]
            data = self.work / f"{text_type}-{size}"
            if size == 1:
                training = self.work / "sentences-1000/train.parquet"
                self.time_command("compare", training, "--methods", methods[0], "--no-texts", out=model)
                run = self.work / "out" / model
                return str(self.time_command("predict", run, data / "test.parquet", out=f"{model}-{text_type}.csv"))
            if self.is_skipped(model, text_type, size):
                return ""
            return str(
                self.time_command("featurize", data / "*.parquet", "--methods", ",".join(methods), out="vectors")
            )

        yield [
            "Command line",
            *(f"{size:,} {text_type}" if size > 1 else f"1 {text_type[:-1]}" for text_type, size in INPUTS),
        ]
        for model in ("tfidf", "nb", "chars", "fasttext", "transformer", "elmo"):
            yield [f"`{model}`", *(format_cell(model, *each) for each in INPUTS)]

    def measure_alternatives(self):
        def format_row(title, other, ours):
            return [title, f"{other.rate:,.0f}", f"{other.peak / 1e9:.1f}", f"{ours.rate / other.rate:.1f}x"]

        yield ["On reviews", "Words/s", "GB", "Ours against it"]
        for method, size in {"tfidf": 50_000, "fasttext-mean": 50_000, "elmo-native": 1_000}.items():
            case = method, "reviews", size
            ours = self.measure_method("ours", *case)
            yield format_row(f"`{method}`, `baseline.py`", self.measure_baseline(*case), ours)
            if method == "fasttext-mean":
                yield format_row(
                    "fastText's `get_sentence_vector`", self.measure_method("sentence-vectors", *case), ours
                )
        yield format_row("The same, sorted by length", self.measure_baseline(*case, "--sort-by-length"), ours)
        for precision, options in {"bfloat16": (), "float32": ("--precision", "float32")}.items():
            peak = self.run_measure_script("peak", "--precision", precision)
            limit, rate = peak["operations"] / ELMO_OPERATIONS, self.measure_method("ours", *case, *options).rate
            title = f"ELMo's products at the {precision} peak, {peak['operations'] / 1e9:.0f} GFLOP/s"
            yield [title, f"{limit:,.0f}", "", f"{rate / limit:.0%}"]
        data = self.work / "reviews-1000/*.parquet"
        options = "--methods", "elmo-native", "--recipe", "plain", "--engine", "ray"
        job = self.time_command("featurize", data, *options, out="ray")
        shards = [
            (x.stat().st_mtime, read_shard_metadata(Location.from_path(x)))
            for x in self.work.glob("out/ray/features/*/*/*")
        ]
        seconds = max(end for end, _ in shards) - min(end - facts.seconds for end, facts in shards)
        yield format_row("`elmo-native` through Ray, once its actor is up", Timing(seconds, job.peak, ours.words), ours)

    def measure_whole_job(self):
        data, methods = self.work / "reviews-50000", HAS_BASELINE[:4]
        options = data, "--recipe", "plain", "--methods", ",".join(methods)
        slow = self.run_python(HERE / "baseline.py", *methods, "--data", data, *self.models, every=5)
        jobs = {
            engine: self.time_command("compare", *options, "--engine", engine, out="job") for engine in ("ray", "local")
        }
        again = self.run_python("-m", "jobs", "compare", *options, *self.models, "--out", self.work / "out/job")
        yield ["Whole process", "Time and memory", "Against `baseline.py`"]
        yield ["`baseline.py`", str(Timing(slow.seconds, slow.peak)), ""]
        for engine, ours in jobs.items():
            ratios = f"{slow.seconds / ours.seconds:.1f}x, in {ours.peak / slow.peak:.0%} of the memory"
            yield [f"`compare --engine {engine}`", str(ours), ratios]
        yield ["`compare` again", f"{again.seconds:.1f} s", ""]
        yield ["`--help`", f"{self.run_python('-m', 'jobs', '--help').seconds:.2f} s", ""]

    def measure_interfaces(self):
        def format_cells(data):
            quick = [
                self.time_command("compare", data, "--quick", "--engine", x, out=f"quick-{x}") for x in ("auto", "ray")
            ]
            in_python = self.run_python("-c", FROM_PYTHON, data)
            run, export = self.work / "out/quick-auto", self.work / "out/export"
            shutil.rmtree(export, ignore_errors=True)
            exported = self.run_python("-m", "jobs", "export", run, "--out", export)
            options = data / "test.parquet", "--min-precision", 0.9
            predicted = self.time_command("predict", run, *options, out=f"{data.name}.csv")
            return [*quick, Timing(in_python.seconds, in_python.peak), predicted, f"{exported.seconds:.2f} s"]

        yield ["Whole process", "`compare --quick`", "on Ray", "from Python", "`predict` on half", "`export`"]
        for text_type in inputs.TEXT_TYPES:
            yield [f"1,000 {text_type}", *map(str, format_cells(self.work / f"{text_type}-1000"))]

    def measure_against_peers(self):
        """The scripts print their own tables."""
        reviews = self.work / "reviews-50000/train.parquet"
        small = [self.work / "sentences-1000", "--peer", "svm", "--peer", "intfloat/e5-small-v2"]
        for script, *arguments in [
            ("transformer", reviews),
            ("static", self.fasttext, "--reviews", reviews),
            ("suite", *small),
        ]:
            print("\n" + self.run_python(HERE / f"{script}.py", *arguments, every=None).output.decode(), flush=True)
        return iter(())


def print_table(rows):
    if not (header := next(rows, None)):
        return
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    tables = ["alternatives", "whole_job", "against_peers", "interfaces", "python", "command_line"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--work", type=Path, default=Path("runs/bench"), help="for texts, models and outputs")
    parser.add_argument("--imdb", type=Path, help="directory with train.parquet and test.parquet; default: the demo's")
    parser.add_argument("--fasttext", help="default: a stand-in, trained on the spot")
    parser.add_argument("--elmo", help="a full-size TF-Hub module's directory; default: a stand-in")
    parser.add_argument("--everything", action="store_true", help="also neural models on 50,000 texts: hours")
    args = parser.parse_args()
    inputs.write_texts(work := args.work.resolve(), args.imdb)
    fasttext, elmo = (
        args.fasttext or inputs.create_fasttext_stand_in(work),
        args.elmo or inputs.create_elmo_stand_in(work),
    )
    bench = Bench(work, fasttext, elmo, args.everything)
    bench.run_python(
        "-c", "import sys, featurizers; featurizers.Elmo(sys.argv[1]).fit([])", elmo
    )  # the first-use checks
    for table in args.tables:
        print_table(getattr(bench, f"measure_{table}")())


if __name__ == "__main__":
    main()
