"""A fastText model that records the texts that it encodes, in whichever process."""

import json
from pathlib import Path

from featurizers.models.fasttext.model_type import FastTextFactory, FastTextModel
from featurizers.models.registry import MODEL_TYPES


class RecordingFactory(FastTextFactory):
    def open_encoder(self, methods, fitted):
        encoder = super().open_encoder(methods, fitted)
        encode = encoder.encode_texts

        def record_and_encode(texts, *arguments):
            if arguments:  # only a featurization pass reports progress
                with Path(self.model.source).with_suffix(".log").open("a") as file:
                    file.write(json.dumps(texts.to_pylist()) + "\n")
            return encode(texts, *arguments)

        encoder.encode_texts = record_and_encode
        return encoder


class RecordingModel(FastTextModel):
    factory = RecordingFactory()


def register_recording_model():
    MODEL_TYPES["fasttext"] = RecordingModel


def pop_encoded_texts(model_path):
    """Return the sorted texts that the model at `model_path` has encoded since the last call."""
    (log := model_path.with_suffix(".log")).touch()
    texts = [text for line in log.read_text().splitlines() for text in json.loads(line)]
    log.unlink()
    return sorted(texts)
