"""Transformers against sentence-transformers' defaults, in one run: speed, error and the time to a first answer.

    python benchmarks/transformer.py REVIEWS.parquet [MODEL ...]

Needs the transformer extra. Prints Markdown tables, in about two minutes on two cores with bfloat16. Speeds count the
tokens that each side reads: sentence-transformers drops whatever is past the window, and we read it. The float32 limit
is the speed if every core ran the model's matrix products at their peak rate, and nothing else took time.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from inputs import sample_evenly
from sentence_transformers import SentenceTransformer

import featurizers
from featurizers.models.precision import compute_relative_error
from featurizers.models.transformer.model_type import ENGLISH, MULTILINGUAL
from featurizers.models.transformer.runtimes import bert
from featurizers.models.transformer.runtimes.openvino_import import openvino

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", ENGLISH, MULTILINGUAL]
PRECISIONS = ("bfloat16", "float32") if bert.has_bfloat16() else ("float32",)


def time_call(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure_best_seconds(function, repeats):
    return min(time_call(function)[1] for _ in range(repeats))


def measure_product_rate(kind, rows=1024, inputs=384, outputs=1536):
    """Return one core's multiply-adds per second in a feed-forward product of the default models.

    int8 has a fixed activation scale, which is its fastest form.
    """
    op, random = openvino.opset13, np.random.default_rng(0)
    activations = x = op.parameter([1, rows, inputs], np.float32)
    weights = random.integers(0, 64, (outputs, inputs))
    if kind == "float32":
        weight = op.constant(weights.astype(np.float32))
    else:
        weight = op.convert(op.constant(weights.astype(np.int8)), np.float32)
        weight = op.multiply(weight, random.random((outputs, 1), np.float32))
        activations = op.fake_quantize(x, *(op.constant(np.float32(bound)) for bound in (0, 1, 0, 1)), 256)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": "0", "INFERENCE_NUM_THREADS": 1}
    graph = openvino.Model([op.matmul(activations, weight, False, True)], [x])
    request = openvino.Core().compile_model(graph, "CPU", settings).create_infer_request()
    infer = partial(
        request.infer, [random.random((1, rows, inputs), np.float32)], share_inputs=True, share_outputs=True
    )
    return rows * inputs * outputs / min(repeat(infer, timer=time.thread_time, number=1, repeat=20))


def measure_speed_rows(name, inputs, float32_rate):
    ours = {precision: featurizers.Transformer(name, "plain", precision).fit([]) for precision in PRECISIONS}
    model = ours["float32"].spec_
    library = SentenceTransformer(str(model.files.locate_source().find_local_path()), device="cpu")
    sides = {"library": partial(library.encode, prompt=model.prompt)} | {key: x.transform for key, x in ours.items()}
    chosen = featurizers.Transformer(name).fit([]).spec_.precision
    shape = model.files.find_local_config().shape
    for kind, texts in inputs.items():
        tokens = np.array(
            [len(ids) for ids in library.tokenizer([model.prompt + x for x in texts], verbose=False).input_ids]
        )
        fits, vectors, speeds = tokens <= library.max_seq_length, {}, {}
        for side, encode in sides.items():
            encode(texts[: len(texts) // 8])
            vectors[side], seconds = time_call(encode, texts)
            speeds[side] = np.minimum(tokens, library.max_seq_length if side == "library" else tokens).sum() / seconds
        lengths = np.minimum(tokens, library.max_seq_length)
        products = shape.layers * (shape.layer_weights + 2 * shape.width * np.average(lengths, weights=lengths))
        speeds["limit"] = pa.cpu_count() * float32_rate / products
        cells = [f"{speeds[x]:,.0f} ({speeds[x] / speeds['library']:.1f}x)" for x in (*PRECISIONS, "limit")]
        cells += [f"{compute_relative_error(vectors[each][fits], vectors['library'][fits]):.1e}" for each in PRECISIONS]
        yield [model.description.title, chosen, kind, f"{speeds['library']:,.0f}", *cells]


def measure_latency_row(name, sentences, labels):
    """Time a classifier's whole `predict`, against the library's `encode` alone."""
    with tempfile.TemporaryDirectory() as directory:
        data, new, run = (Path(directory, each) for each in ("data.parquet", "new.parquet", "run"))
        pq.write_table(pa.table({"text": sentences[:100], "label": labels[:100]}), data)
        pq.write_table(pa.table({"text": sentences[100:110]}), new)
        run_embedpool(
            "compare", data, "--out", run, "--methods", "transformer", "--transformer", name, "--engine", "local"
        )
        command = measure_best_seconds(
            partial(run_embedpool, "predict", run, new, "--out", Path(directory, "out.csv"), "--overwrite"), 3
        )
        classifier, model = featurizers.load(run), featurizers.Transformer(name).fit([]).spec_
    library = partial(
        SentenceTransformer(str(model.files.locate_source().find_local_path()), device="cpu").encode,
        prompt=model.prompt,
    )
    theirs, ours = (
        np.median([measure_best_seconds(partial(predict, [sentence]), 3) for sentence in sentences[110:140]])
        for predict in (library, classifier.predict)
    )
    return [
        model.description.title,
        f"{theirs * 1000:.1f} ms",
        f"{ours * 1000:.1f} ms ({theirs / ours:.1f}x)",
        f"{command:.2f} s",
    ]


def run_embedpool(*arguments):
    subprocess.run([sys.executable, "-m", "jobs", *map(str, arguments)], check=True, capture_output=True)


def print_table(header, rows):
    for row in (header, ["---"] * len(header)):
        print("|", " | ".join(row), "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reviews", type=Path, help="a Parquet file of long texts, in a column named text")
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--reviews-timed", type=int, default=128)
    parser.add_argument("--sentences-timed", type=int, default=800)
    args = parser.parse_args()
    reviews = sample_evenly(pq.read_table(args.reviews), 1000)["text"].to_pylist()
    sentences = [each for review in reviews for each in re.split(r"(?<=[.!?]) ", review)]
    inputs = {"sentences": sentences[: args.sentences_timed], "reviews": reviews[: args.reviews_timed]}
    rates = {kind: measure_product_rate(kind) for kind in ("float32", "int8")}
    print_table(["product", "GMAC/s on one core"], ([kind, f"{rate / 1e9:.1f}"] for kind, rate in rates.items()))
    print_table(
        [
            "model",
            "auto",
            "texts",
            "sentence-transformers, tokens/s",
            *PRECISIONS,
            "float32 limit",
            *(f"error, {x}" for x in PRECISIONS),
        ],
        (row for name in args.models for row in measure_speed_rows(name, inputs, rates["float32"])),
    )
    print_table(
        ["model", "sentence-transformers, one sentence", "warm predict", "predict command, ten texts"],
        (measure_latency_row(name, sentences, ["a", "b"] * 50) for name in args.models),
    )


if __name__ == "__main__":
    main()
