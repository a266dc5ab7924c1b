"""One timing for speed.py, in a process of its own. Prints its seconds, peak memory and words as JSON.

Loading a model is left out on every side. Fitting and compiling are not, except for a lone text, which is timed warm.
"""

import argparse
import json
import resource
import sys
import time
from functools import partial
from pathlib import Path

import baseline
import numpy as np


def measure_embedpool(args):
    import featurizers

    model, _, pooling = args.method.partition("-")
    featurizer = {
        "tfidf": featurizers.Tfidf(args.recipe),
        "fasttext": featurizers.FastText(args.fasttext, pooling, args.recipe),
        "transformer": featurizers.Transformer(recipe=args.recipe, precision=args.precision),
        "elmo": featurizers.Elmo(args.elmo, pooling, args.recipe, args.precision),
    }[model]
    featurizer.fit_transform([f"warm up {n}" for n in range(5)])
    return featurizer.fit_transform, featurizer.transform


def measure_sentence_vectors(args):
    import fasttext

    model = fasttext.load_model(args.fasttext)
    return [lambda texts: np.vstack([model.get_sentence_vector(text) for text in texts])] * 2


def measure_matrix_peak(precision):
    """Return the operations per second of the fastest large product: XLA's, the engine's, or NumPy's."""
    from keras import ops

    from featurizers.models.elmo.engine.products import Products, create_fastest_products

    size = 2048
    kernel = np.random.default_rng(0).normal(size=(size, size)).astype(np.float32)
    x = ops.cast(kernel, precision)
    ways = [
        partial(each.create_multiplier(kernel), x) for each in (Products(precision), create_fastest_products(precision))
    ]
    ways += [partial(np.matmul, kernel, kernel.copy())] * (precision == "float32")
    return 2 * size**3 / min(baseline.time_call(way)[1] for way in ways for _ in range(20))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["ours", "baseline", "sentence-vectors", "peak"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--sort-by-length", action="store_true")
    parser.add_argument("--recipe", default="plain")
    parser.add_argument("--precision", default="auto")
    for name in ("--method", "--fasttext", "--elmo"):
        parser.add_argument(name)
    args = parser.parse_args()
    if args.side == "peak":
        print(json.dumps({"operations": measure_matrix_peak(args.precision)}))
        return
    train, test = (baseline.read_split(args.data / f"{split}.parquet", args.limit)[0] for split in ("train", "test"))
    sides = {
        "ours": measure_embedpool,
        "sentence-vectors": measure_sentence_vectors,
        "baseline": partial(baseline.prepare_method, args.method, train),
    }
    fit_transform, transform = sides[args.side](args)
    if len(test) == 1:
        fit_transform(test if args.method.startswith("elmo") else train)
        texts, seconds = test, np.median([baseline.time_call(transform, test)[1] for _ in range(7)])
    else:
        start = time.perf_counter()
        fit_transform(train)
        transform(test)
        texts, seconds = train + test, time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"seconds": seconds, "peak": peak, "words": sum(len(text.split()) for text in texts)}))


if __name__ == "__main__":
    main()
