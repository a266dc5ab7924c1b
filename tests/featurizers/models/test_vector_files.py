"""Every form of a word vector file gives the same vectors, whatever its name."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pytest

from featurizers import FastText, InputError
from featurizers.models.fasttext import binary, files, word_lists

VECTORS = {"kettle": [0.5, -1, 2], "NA": [1, 0.25, 0], '"': [-2, 1.5, 0.75], "é": [1e-3, 2, 32], "7": [1, 2, 3]}
SIZES = b"5 3\n"


def format_text(end="\n"):
    return "".join(f"{word} {' '.join(map(str, vector))}{end}" for word, vector in VECTORS.items()).encode()


def format_word2vec(end=b"\n"):
    return SIZES + b"".join(word.encode() + b" " + struct.pack("<3f", *each) + end for word, each in VECTORS.items())


def create_zip(*contents, names=("words.vec", "more.vec")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in zip(names, contents, strict=False):
            archive.writestr(name, content)
    return buffer.getvalue()


FORMS = {
    "fastText's .vec": SIZES + format_text(" \n"),
    "word2vec's text": SIZES + format_text(),
    "saved on Windows": b"\xef\xbb\xbf5 3\r\n" + format_text("\r\n"),
    "GloVe": format_text(),
    "GloVe with a phrase": format_text() + b". . . 1 1 1",
    "word2vec's binary": format_word2vec(),
    "gensim's binary": format_word2vec(b""),
    "gzip": gzip.compress(SIZES + format_text()),
    "gzip of a binary": gzip.compress(format_word2vec()),
    "zip": create_zip(SIZES + format_text()),
    "zip from a Mac": create_zip(format_text(), b"attributes", names=("words.txt", "__MACOSX/._words.txt")),
}


@pytest.mark.parametrize("form", FORMS)
def test_word_lists(tmp_path, monkeypatch, form):
    monkeypatch.setattr(word_lists, "_CHUNK_BYTES", 128 if "binary" not in form else 7)
    (tmp_path / "model.bin").write_bytes(FORMS[form])
    found = FastText(tmp_path / "model.bin", recipe="plain").fit_transform([*VECTORS, "kettle unknown"])
    np.testing.assert_allclose(found, [*VECTORS.values(), [0.25, -0.5, 1]], rtol=1e-6)


@pytest.mark.parametrize("pack", [gzip.compress, create_zip])
def test_a_packed_fasttext_model(fasttext_model, tmp_path, pack):
    (tmp_path / "packed").write_bytes(pack(fasttext_model.read_bytes()))
    packed, plain = (FastText(each).fit_transform(["refund unheard"]) for each in (tmp_path / "packed", fasttext_model))
    np.testing.assert_array_equal(packed, plain)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html>\n<html>", "holds no word vectors in a form that can be read: fastText's"),
        (b"\x80\x04\x95gensim.models", "save_word2vec_format"),
        (create_zip(format_text(), format_text()), r"holds 2 files \(words.vec, more.vec\). Unpack it"),
        (b"6 3\n" + format_text(), "holds 5 words, but its first line promises 6"),
        (format_text()[:-3], "not every line holds a word and 3 numbers"),
        (format_text() + b"more 1 2 3 4", "not every line holds a word and 3 numbers"),
        (format_text() + b"lost 1 nan 3", "not finite"),
        (format_word2vec()[:-3], "not every entry holds a word and 3 numbers"),
    ],
    ids=range(8),
)
def test_an_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(InputError, match=message):
        FastText(tmp_path / "vectors").fit_transform(["a"])


def test_a_vocabulary_is_indexed_once_for_a_machine_and_needs_no_writable_cache(fasttext_model, tmp_path, monkeypatch):
    words = [b"refund", b"unheard"]
    expected = files.open_model(fasttext_model, "digest").get_vectors(words)
    with monkeypatch.context() as patch:
        patch.delattr(binary, "_ENTRY")
        np.testing.assert_array_equal(files.open_model(fasttext_model, "digest").get_vectors(words), expected)
    (tmp_path / "file").touch()
    monkeypatch.setenv("EMBEDPOOL_CACHE", str(tmp_path / "file"))
    np.testing.assert_array_equal(files.open_model(fasttext_model, "digest").get_vectors(words), expected)
