"""Open a file of word vectors, whose format is detected from its content. Its vectors are mapped, never loaded."""

import gzip
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa

from featurizers.errors import InputError
from featurizers.models.fasttext.binary import MAGIC, parse_binary, read_dictionary
from featurizers.models.fasttext.model import MappedModel, QuantisedModel, StaticModel
from featurizers.models.fasttext.word_lists import UnknownFormatError, read_rows
from featurizers.storage import cache
from featurizers.text.word_index import WordIndex

FORMS = "fastText's .bin, .ftz or .vec, GloVe's text, or word2vec's text or binary, also as .gz or .zip"


def open_model(path: Path, digest: str) -> StaticModel:
    with path.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            return _open_binary(path, digest)
    directory = cache.get_cached_directory("word-vectors", digest, partial(_convert_file, path))
    if (directory / "model.bin").exists():
        return _open_binary(directory / "model.bin", digest)
    index = _load_index(directory)
    return MappedModel(index, _map_file(directory / "matrix").reshape(len(index), -1))


def _open_binary(path: Path, digest: str) -> StaticModel:
    """The word index is cached and memory-mapped, because indexing 2 million words takes a second."""
    file = _map_file(path)

    def write_index(directory: Path) -> None:
        index, end = read_dictionary(file)
        np.save(directory / "index.npy", index.table)
        (directory / "end").write_text(str(end))

    dictionary = None
    with suppress(OSError):  # a read-only home only costs time
        directory = cache.get_cached_directory("word-indexes", digest, write_index)
        dictionary = _load_index(directory), int((directory / "end").read_text())
    return parse_binary(file, dictionary) or QuantisedModel(path)


def _convert_file(path: Path, directory: Path) -> None:
    """Unpack or parse a file once, into a form that can be mapped."""
    with _open_decompressed(path) as stream:
        is_binary = stream.read(len(MAGIC)) == MAGIC
        stream.seek(0)
        with (directory / ("model.bin" if is_binary else "matrix")).open("wb") as copy:
            if is_binary:
                shutil.copyfileobj(stream, copy)
                return
            words = []
            try:
                for block_words, vectors in read_rows(stream):
                    words.append(block_words)
                    copy.write(vectors.astype("<f4").tobytes())
            except UnknownFormatError:
                raise InputError(
                    f"{path} holds no word vectors in a form that can be read: {FORMS}. "
                    "From gensim, write them with save_word2vec_format."
                ) from None
    np.save(directory / "index.npy", WordIndex.from_words(pa.concat_arrays(words)).table)


@contextmanager
def _open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        start = file.peek()
        if start.startswith(b"\x1f\x8b"):
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
        elif start.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(file)
            names = [info.filename for info in archive.infolist() if info.file_size and "/." not in f"/{info.filename}"]
            if len(names) != 1:
                raise InputError(f"{path} holds {len(names)} files ({', '.join(names[:5])}). Unpack it, and name one.")
            yield archive.open(names[0])
        else:
            yield file


def _load_index(directory: Path) -> WordIndex:
    return WordIndex(np.asarray(np.load(directory / "index.npy", mmap_mode="r")))


def _map_file(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, np.uint8, "r"))
