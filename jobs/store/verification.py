"""Verify a run's stored files: their checksums, and that they hold no term of only one training text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from featurizers.errors import InputError
from featurizers.models.model import Method
from featurizers.models.registry import group_by_model
from featurizers.saved.layout import RunFiles, read_versioned
from featurizers.saved.shards import verify_shard
from featurizers.storage.checksums import DamagedFileError
from featurizers.storage.location import Location
from featurizers.text.vocabulary import CASED_WORDS, MIN_DISTINCT_TEXTS
from jobs import terminal
from jobs.store.directory import RunDirectory
from jobs.store.manifest import Manifest

_RISK = "only one training text, such as a card number or a password"
_ADVICE = "Run the `embedpool compare` command that made it again, which removes them."


def find_damaged_files(directory: RunDirectory, manifest: Manifest, sizes: Mapping[str, int]) -> Iterator[Location]:
    """Announce and yield the damaged files of artifacts. `sizes` is the listing of `directory`."""
    try:
        read_versioned(directory.manifest_file)
    except DamagedFileError:
        terminal.print_notice(f"{directory.manifest_file} is damaged, and is restored from its backup.")
    directory = replace(directory, checksums=manifest.checksums)
    for artifact_id in manifest.stored:
        expected_files = directory.list_artifact_files(artifact_id, manifest.shard_counts)
        files = [file for file in expected_files if file.path in sizes]
        if directory.is_too_large_to_verify(artifact_id, sum(sizes[file.path] for file in files)):
            continue
        for file in files:
            try:
                _verify_file(directory, artifact_id, file)
            except DamagedFileError as error:
                terminal.print_notice(f"{error.file} has changed since it was written, and is computed again.")
                yield error.file


def _verify_file(directory: RunDirectory, artifact_id: str, file: Location) -> None:
    with suppress(FileNotFoundError):  # the plan detects a missing file
        if not artifact_id.startswith("features/"):
            directory.read_verified(file)
        elif file.name.endswith(".parquet"):
            verify_shard(file)


def check_single_text_terms(run: RunFiles, methods: Sequence[Method]) -> list[str]:
    """Raise an `InputError` if a fitted file of `methods` holds such terms. Return a notice for each file that may."""
    uncertain_files: dict[str, Location] = {}
    for model, group in group_by_model(methods).items():
        if run.read_metadata(group[0].name)["model"].get("private"):  # --no-texts always excluded them
            continue
        vocabularies = run.read_vocabularies(model.factory.list_vocabularies(group))
        if model.learns_weights and CASED_WORDS not in vocabularies:
            weights_file = run.get_weights_path(model.name)
            raise InputError(f"An earlier embedpool let {weights_file} learn words of {_RISK}. {_ADVICE}")
        for name, vocabulary in vocabularies.items():
            if (vocabulary.table["texts"].to_numpy() < MIN_DISTINCT_TEXTS).any():
                raise InputError(f"{run.get_vocabulary_path(name)} holds terms that occur in {_RISK}. {_ADVICE}")
            if "distinct_texts" not in vocabulary.table.column_names:
                uncertain_files[name] = run.get_vocabulary_path(name)
    warning = "may hold terms that occur only in copies of one training text"
    return [f"An earlier embedpool wrote {file}, which {warning}. {_ADVICE}" for file in uncertain_files.values()]
