"""Run the plain recipe with the real downloads, and check it against the published scores and vectors."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from featurizers import Elmo, FastText, read_features

RUN = Path("runs/reproduce")
METHODS = "tfidf,fasttext-concat,fasttext-mean,fasttext-idf,elmo-mean,elmo-idf,elmo-native"
THE_CAT_ATE_APPLE = [
    [0.30815, 0.26630, 0.23561],
    [0.51429, -0.13532, 0.11090],
    [-0.24696, 0.34006, 0.22726],
    [0.80296, -0.22430, 0.28576],
]


def run_checks():
    """Yield each check's name, actual value, published value and tolerance."""
    methods = json.loads((RUN / "results.json").read_text())["methods"]
    yield "tfidf accuracy", methods["tfidf"]["accuracy"], 0.883, 0.003
    for pooling, f1 in {"concat": 0.69, "mean": 0.79, "idf": 0.80}.items():
        yield f"fasttext-{pooling} F1", methods[f"fasttext-{pooling}"]["f1"], f1, 0.01
    sentence = FastText(recipe="plain").fit_transform(["This movie was outstanding and full of suspense"])
    yield "fasttext-mean vector", sentence[0, :3], [-0.0043145, -0.00577394, -0.0089867], 1e-6
    # The first training review on the hub is the one that opens "I rented I AM CURIOUS-YELLOW".
    yield (
        "elmo-native vector",
        read_features(RUN, "elmo-native")[1][0, :3],
        [-0.05402381, -0.11614838, -0.19337955],
        1e-4,
    )
    words = Elmo(pooling="concat", recipe="plain", precision="float32").fit_transform(["the cat ate apple"])
    yield "ELMo word vectors", words.reshape(100, -1)[:4, :3], THE_CAT_ATE_APPLE, 1e-4


def main():
    options = ["--recipe", "plain", "--precision", "float32", "--methods", METHODS, "--out", RUN]
    if status := subprocess.run([sys.executable, "-m", "jobs", "compare", *options]).returncode:
        sys.exit(status)
    misses = 0
    for name, ours, published, tolerance in run_checks():
        agrees = np.allclose(ours, published, rtol=0, atol=tolerance)
        print(f"{'ok  ' if agrees else 'MISS'} {name}: {np.round(ours, 7).tolist()}, published {published}")
        misses += not agrees
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
