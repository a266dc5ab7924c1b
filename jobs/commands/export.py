"""`embedpool export`: a directory that `load` reads like a run, with one classifier and all that it needs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import featurizers
from featurizers.errors import InputError
from featurizers.models.model import Method, Model
from featurizers.models.naming import Sources
from featurizers.models.registry import group_by_model
from featurizers.saved.classifier import choose_method, explain_read_errors, read_methods
from featurizers.saved.layout import FORMAT, RunFiles, open_saved_run, read_versioned, serialize_versioned
from featurizers.storage.checksums import compute_checksum
from featurizers.storage.location import Location
from jobs import terminal
from jobs.engines.choice import Engines
from jobs.features.preparing import fetch_with_progress
from jobs.store.verification import check_single_text_terms

_BASE_REQUIREMENTS = ("numpy", "platformdirs", "pyarrow", "regex", "scipy", "xxhash")


def export_classifier(run_directory: str, out: str, method: str | None, sources: Sources, engines: Engines) -> bool:
    run, destination = open_saved_run(run_directory, terminal.print_notice), Location.from_path(out)
    if not destination.is_local:
        raise InputError("--out must be a directory on this machine.")
    if destination.exists() and (not destination.is_directory() or set(os.listdir(destination.path)) - {"lost+found"}):
        raise InputError(f"{destination} is not an empty directory. Choose another --out.")
    with explain_read_errors(run):
        method = choose_method(run, method)
        methods = read_methods(run, method, sources)
        names = {method, *(each.name for each in methods)}
        if any("/" in name for name in names):
            raise ValueError("a method's name is a path")
        cards = {name: run.read_metadata(name) for name in names}
        columns = read_versioned(run.manifest_file)["columns"]
        positive_class = read_versioned(run.results_file).get("data", {}).get("positive_class")
        copied = [*map(run.get_classifier_path, names), *_list_fitted_files(run, methods)]
        copied += [run.training_hashes_file] * run.training_hashes_file.exists()
        if missing := [file for file in copied if not file.exists()]:
            raise FileNotFoundError(f"{missing[0].relative_to(run.root)} is missing")
        for notice in check_single_text_terms(run, methods):
            terminal.print_notice(notice)
    # An object store's permissions are unknown, so its export is private.
    destination = (
        destination.inherit_permissions([run.manifest_file, *copied])
        if run.root.is_local
        else replace(destination, umask=0o077)
    )
    with destination.write_directory_atomically(last_name="results.json") as root:  # `load` reads it first
        export, checksums = RunFiles(root), {}
        for file in copied:
            (root / file.relative_to(run.root)).write_bytes(content := run.read_verified(file))
            checksums[file.relative_to(run.root)] = compute_checksum(content)
        for model, group in group_by_model(methods).items():
            entries = _copy_model(model, root)
            cards |= {each.name: cards[each.name] | entries for each in group}
        for name, card in cards.items():
            export.get_metadata_path(name).write_bytes(serialize_versioned(card | {"format": FORMAT}))
        export.manifest_file.write_bytes(serialize_versioned({"columns": columns, "checksums": checksums}))
        export.results_file.write_bytes(
            serialize_versioned(
                {
                    "recommendation": {"method": method},
                    "methods": {method: {}},
                    "data": {"positive_class": positive_class},
                }
            )
        )
        _copy_package(root)
        (root / "requirements.txt").write_bytes(_format_requirements(methods).encode())
        size = sum(root.get_file_sizes(recursive=True).values())
    terminal.print_message(f"Wrote {method} to {destination} ({size / 1e6:,.0f} MB).")
    terminal.print_message('There, pip install -r requirements.txt, and then: from featurizers import load; load(".")')
    return True


def _list_fitted_files(run: RunFiles, methods: Sequence[Method]) -> Iterator[Location]:
    for model, group in group_by_model(methods).items():
        yield from map(run.get_vocabulary_path, model.factory.list_vocabularies(group))
        yield from (run.get_component_path(each.name) for each in group if model.factory.removes_component(each))
        if model.learns_weights:
            yield run.get_weights_path(model.name)


def _copy_model(model: Model, root: Location) -> dict[str, Any]:
    """Copy the model's files under `root`, and return the updated entries for its methods' cards."""
    fetch_with_progress(model)
    if not (path := model.files.locate_source().find_local_path()):
        return {}
    with model.files.open_pinned_path():
        model, files = model.files.pin_model(), model.files.list_required_files(path)
    copy = root / "weights" / model.name / path.name if path.is_file() else root / "weights" / model.name
    for file in files:
        _copy_file(Location.from_path(file), copy if file == path else copy / file.relative_to(path).as_posix())
    exported = replace(model, source=copy.path, revision="").files.pin_model()
    return {"model": replace(exported, source=model.description.title).to_json(), "weights": copy.relative_to(root)}


def _copy_package(root: Location) -> None:
    package = Path(featurizers.__file__).parent
    for file in package.rglob("*.py"):
        _copy_file(Location.from_path(file), root / file.relative_to(package.parent).as_posix())


def _copy_file(file: Location, destination: Location) -> None:
    destination.write_bytes(file.read_buffer())


def _format_requirements(methods: Sequence[Method]) -> str:
    """Pin the versions that are installed here, so that the features stay the same."""
    names = {
        *_BASE_REQUIREMENTS,
        *(name for model, group in group_by_model(methods).items() for name in model.factory.list_requirements(group)),
    }
    return "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in sorted(names))
