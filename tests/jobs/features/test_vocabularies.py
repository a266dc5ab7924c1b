from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from featurizers.models.ngrams.model_type import TfidfModel
from featurizers.storage.location import Location
from featurizers.text.batches import convert_to_texts
from jobs.corpus.corpus import Shard
from jobs.engines.local import LocalEngine
from jobs.features.vocabularies import count_terms
from jobs.store.directory import RunDirectory
from tests.support.corpora import generate_tickets


def test_reads_grow_linearly_with_the_shards_and_the_vocabulary_matches_one_batch(tmp_path, monkeypatch):
    directory, model, texts = (
        RunDirectory.from_output_path(str(tmp_path)),
        TfidfModel("tfidf"),
        convert_to_texts(generate_tickets(1_000)[0]),
    )
    shards = [Shard("train", row, np.array([row]), 0) for row in range(len(texts))]
    for shard in shards:
        (directory.corpus_directory / shard.name).write_table(
            pa.table({"row": shard.rows, "text": texts.take(shard.rows)})
        )
    opened, real_open, reads = [], Location.open_input, {}
    monkeypatch.setattr(Location, "open_input", lambda file: opened.append(file.name) or real_open(file))
    for count in (8, 100, 1_000):
        opened.clear()
        split = SimpleNamespace(shards=shards[:count], first_copies=np.ones(count, bool))
        vocabulary, _ = count_terms(
            "tfidf", model.list_methods(), split.shards, split.first_copies, directory, LocalEngine()
        )
        counting = model.factory.list_vocabularies([])["tfidf"]
        assert vocabulary.table.equals(counting.fit_vocabulary(counting.split(texts[:count])).table)
        reads[count] = sum(name.endswith(".arrow") for name in opened)
    assert 100 <= reads[100] < 200
    assert reads[1_000] < 15 * reads[100]
