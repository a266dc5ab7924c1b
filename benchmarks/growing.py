"""Write IMDB several times over with a growing vocabulary: every copy spells the rare words its own way.

python benchmarks/growing.py IMDB OUT COPIES
"""

import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

RARE = 5


def main():
    imdb, out, copies = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    for split in ("train", "test"):
        table = pq.read_table(imdb / f"{split}.parquet")
        texts = [text.split() for text in table["text"].to_pylist()]
        counts = Counter(word for text in texts for word in text)
        (out / split).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            spelled = [" ".join(f"{copy}{x}" if counts[x] <= RARE else x for x in text) for text in texts]
            pq.write_table(pa.table({"text": spelled, "label": table["label"]}), out / split / f"{copy}.parquet")


if __name__ == "__main__":
    main()
