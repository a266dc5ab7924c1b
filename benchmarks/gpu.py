"""Both neural models on a GPU: speed against their peers, error against float32, and how busy a whole job keeps it.

    python benchmarks/gpu.py LONG_TEXTS SHORT_TEXTS.parquet

LONG_TEXTS is a directory with train.parquet and test.parquet, such as IMDB. All files have the columns text and label.
Needs the gpu extra, and takes about four minutes on an H100. Without a GPU everything runs on the CPU: pass --limit.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pynvml
from inputs import sample_evenly

from featurizers.models.encoder import FittedState
from featurizers.models.naming import create_named_models
from featurizers.models.precision import compute_relative_error
from featurizers.models.transformer.model_type import ENGLISH
from featurizers.text.batches import BATCH_BYTES, convert_to_texts, iterate_batches
from featurizers.text.tokenizing import split_on_spaces
from featurizers.threads import map_in_threads
from jobs.engines.local import LocalEngine
from jobs.features.batching import SHARDS_FOR_A_GPU

HAS_GPU = bool(LocalEngine().gpu_count)
CHECKED_TEXT_COUNT = 500 if HAS_GPU else 20
PADDED_BATCH_WORDS = 2**18 if HAS_GPU else 2**12


def read_texts(paths, limit):
    table = pa.concat_tables(pq.read_table(path, columns=["text"]) for path in paths)
    return convert_to_texts((sample_evenly(table, limit) if limit else table)["text"])


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def open_model(type_name, source, precision="auto"):
    """Return the model, and a function that encodes texts as a job's actor does: two batches at a time."""
    (model,) = create_named_models({type_name: [source]})
    if HAS_GPU and (problem := model.runtime.find_gpu_problem()):
        sys.exit(f"There is a GPU, but {problem}")
    model.runtime.claim_hardware(pa.cpu_count(), HAS_GPU)
    model = replace(model, recipe="plain", precision=precision).files.pin_model().runtime.resolve_precision()
    method = model.list_methods()[0]
    encoder = model.factory.open_encoder([method], FittedState())

    def encode_texts(texts):
        parts = list(iterate_batches(texts, SHARDS_FOR_A_GPU * BATCH_BYTES))
        return np.concatenate(
            [features[method.name] for features in map_in_threads(encoder.encode_texts, parts, 1 + HAS_GPU)]
        )

    return model, encode_texts


def measure_transformer(args):
    """Speeds are the best of three passes. The peer drops what is past its window, and embedpool reads it."""
    from sentence_transformers import SentenceTransformer

    model, encode_texts = open_model("transformer", args.transformer)
    load_peer = partial(
        SentenceTransformer, str(model.files.locate_source().find_local_path()), device="cuda" if HAS_GPU else "cpu"
    )
    reference = load_peer()
    peer = load_peer(model_kwargs={"dtype": "float16"}) if HAS_GPU else reference
    encode_with_peer = partial(peer.encode, prompt=model.prompt, batch_size=512 if HAS_GPU else 32)
    title = f"{model.description.title}, {model.precision}"
    print(f"| {title} | Texts/s | sentence-transformers | Ratio | Error | Its error |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, paths in {"short": [args.short_texts] * 3, "long": [args.long_texts / "test.parquet"]}.items():
        strings = (texts := read_texts(paths, args.limit)).to_pylist()
        rate, peer_rate = (
            len(texts) / min(measure_seconds(*call) for _ in range(repeats))
            for call, repeats in [((encode_texts, texts), 3), ((encode_with_peer, strings), 2)]
        )
        sample = strings[:CHECKED_TEXT_COUNT]
        token_ids = reference.tokenizer([model.prompt + text for text in sample], verbose=False).input_ids
        sample = [text for text, ids in zip(sample, token_ids, strict=True) if len(ids) <= reference.max_seq_length]
        expected = reference.encode(sample, prompt=model.prompt)
        errors = [
            compute_relative_error(x, expected)
            for x in (encode_texts(convert_to_texts(sample)), encode_with_peer(sample))
        ]
        cells = f"{rate:,.0f} | {peer_rate:,.0f} | {rate / peer_rate:.1f}x | {errors[0]:.2%} | {errors[1]:.2%}"
        print(f"| {len(texts):,} {name} texts | {cells} |", flush=True)


def measure_elmo(args):
    """The peer is PyTorch's projected LSTM (cuDNN on a GPU): four layers, without a word encoder or clipping."""
    texts = read_texts([args.long_texts / f"{split}.parquet" for split in ("train", "test")], args.limit)
    model, encode_texts = open_model("elmo", args.elmo)
    lengths = split_on_spaces(texts).lengths
    first_rate, *rates = (lengths.sum() / measure_seconds(encode_texts, texts) for _ in range(3))
    sample = texts[:CHECKED_TEXT_COUNT]
    error = compute_relative_error(encode_texts(sample), open_model("elmo", args.elmo, "float32")[1](sample))
    peer_rate = measure_padded_lstm(model.cost.estimate_size(), np.sort(lengths[::4])[::-1])
    print(
        f"| {model.description.title}, {model.precision} | Words/s | First pass | Padded LSTM, sorted | Ratio | Error |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    cells = f"{max(rates):,.0f} | {first_rate:,.0f} | {peer_rate:,.0f} | {max(rates) / peer_rate:.1f}x | {error:.2%}"
    print(f"| {lengths.sum():,} words | {cells} |")


def measure_padded_lstm(size, lengths):
    """Return words per second. `lengths` descend, and a batch holds `PADDED_BATCH_WORDS` with its padding."""
    import torch

    options = {"device": "cuda", "dtype": torch.float16} if HAS_GPU else {}
    directions = [torch.nn.LSTM(size.width, size.cells, 2, proj_size=size.width, **options) for _ in range(2)]

    @torch.inference_mode()
    def run_batches(remaining):
        while len(remaining):
            batch, remaining = np.split(remaining, [max(PADDED_BATCH_WORDS // remaining[0], 1)])
            padded = torch.randn(batch[0], len(batch), size.width, **options)
            for lstm in directions:
                lstm(padded)[0].mean(dim=0).cpu()

    run_batches(lengths[-2:])
    return lengths.sum() / measure_seconds(run_batches, lengths)


def measure_jobs(args):
    """Each job starts with an empty cache. Busy is the mean of NVML's utilisation, read ten times a second."""
    jobs = {
        "--quick": ["--quick", "--transformer", args.transformer],
        "elmo-native,elmo-mean,elmo-idf": ["--methods", "elmo-native,elmo-mean,elmo-idf", "--elmo", args.elmo],
    }
    print("| Job | Engine | Seconds | GPU busy | Estimate | Stages |\n|---|---|--:|--:|--:|---|")
    for name, options in jobs.items():
        for engine in args.engines:
            with tempfile.TemporaryDirectory() as directory:
                command = [sys.executable, "-m", "jobs", "compare", args.long_texts, *options, "--engine", engine]
                command += ["--out", f"{directory}/run", *([f"--limit={args.limit}"] if args.limit else [])]
                seconds, busy_share, output = run_job(command, os.environ | {"EMBEDPOOL_CACHE": f"{directory}/cache"})
                stages = json.loads(Path(directory, "run/results.json").read_text())["stage_seconds"]
            estimate = re.search(r"roughly (.*?) on", output)[1]
            slowest = ", ".join(f"{stage} {value:.1f}" for stage, value in stages.items() if value >= 1)
            print(f"| {name} | {engine} | {seconds:.1f} | {busy_share} | {estimate} | {slowest} |", flush=True)


def run_job(command, environment):
    """Return the job's seconds, the GPU's busy share as text, and the job's output."""
    start, samples = time.perf_counter(), []
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as job:
        while job.poll() is None:
            if HAS_GPU:
                samples.append(pynvml.nvmlDeviceGetUtilizationRates(pynvml.nvmlDeviceGetHandleByIndex(0)).gpu)
            time.sleep(0.1)
        output = job.stdout.read()
    if job.returncode:
        sys.exit(output)
    return time.perf_counter() - start, f"{np.mean(samples):.0f}%" if samples else "no GPU", output


def main():
    parts = {"transformer": measure_transformer, "elmo": measure_elmo, "jobs": measure_jobs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("long_texts", type=Path)
    parser.add_argument("short_texts", type=Path)
    parser.add_argument("--transformer", default=ENGLISH)
    parser.add_argument("--elmo", default="untrained")
    parser.add_argument("--limit", type=int, help="texts of each input")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--engines", nargs="+", choices=["ray", "local", "auto"], default=["ray", "local"])
    args = parser.parse_args()
    for name in args.parts:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # which returns the GPU's memory when it ends
            process.submit(parts[name], args).result()
        print(flush=True)


if __name__ == "__main__":
    main()
