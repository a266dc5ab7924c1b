"""Resolve DATA to groups of training and test files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal
from urllib.parse import unquote

import pyarrow as pa

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats import plain_text, readers
from jobs.formats.read_options import ReadOptions
from jobs.formats.readers import TEST_NAMES
from jobs.inputs.column_selection import create_read_options
from jobs.inputs.file_listing import find_files, group_by_split, is_document, report_unread, search_files
from jobs.inputs.hub import load_splits
from jobs.inputs.labels import parse_label
from jobs.spec import DataSpec
from jobs.terminal import print_notice

_GROUP_BYTES = 64 * 2**20
_UNUSED_REASON = "neither training nor test data"

_Layout = Literal["tables", "file per text", "file per class"]


@dataclass(frozen=True)
class FileGroup:
    """Files that one worker reads in one task."""

    files: tuple[Location, ...]
    size: int
    root: Location
    layout: _Layout

    def __str__(self) -> str:
        return str(self.files[0]) + " and the files after it" * (len(self.files) > 1)

    def read_tables(self, options: ReadOptions) -> Iterator[tuple[Location, pa.Table]]:
        if self.layout == "file per text":
            return ((self.root, table) for table in plain_text.read_documents(self.root, self.files, options))
        return (
            (file, self._add_path_columns(table, file))
            for file in self.files
            for table in readers.read_tables(file, options)
        )

    def _add_path_columns(self, table: pa.Table, file: Location) -> pa.Table:
        """Add the Hive partitions in the path of `file`, such as month=3, or the class that it is named after."""
        pairs = re.findall(r"([^/=]+)=([^/]*)/", file.relative_to(self.root))
        pairs += [("label", file.name.rpartition(".txt")[0])] * (self.layout == "file per class")
        for name, value in pairs:
            if name not in table.column_names:
                table = table.append_column(name, pa.repeat(parse_label(unquote(value), untyped=True), len(table)))
        return table


def read_group_tables(groups: Iterable[FileGroup], options: ReadOptions) -> Iterator[tuple[Location, pa.Table]]:
    return (pair for group in groups for pair in group.read_tables(options))


def find_splits(spec: DataSpec) -> tuple[list[FileGroup], dict[str, list[FileGroup]]]:
    """Return the training files and, by split name, the candidates for the test set in order of preference."""
    train, tests = _find_source_splits(spec.source, spec)
    if not spec.test:
        return train, tests
    main, held_out = _find_source_splits(spec.test, spec)
    replaced, tests = _index_files(main, *tests.values()), held_out or {"test": main}
    test_files, used_files = _index_files(*tests.values()), _index_files(train, *tests.values())
    report_unread((file for key, file in replaced.items() if key not in used_files), _UNUSED_REASON)
    kept = ([file for key, file in _index_files([group]).items() if key not in test_files] for group in train)
    if not (train := [replace(group, files=tuple(files)) for group, files in zip(train, kept, strict=True) if files]):
        raise InputError(f"Every training file of {spec.name} is also a file of --test. Omit --test, or change it.")
    return train, tests


def find_file_groups(spec: DataSpec, keep: Callable[[list[Location]], list[Location]] = list) -> list[FileGroup]:
    """Return the files of DATA that `keep` selects, or one split of a hub dataset."""
    if _is_hub_id(spec.source):
        return _find_source_splits(spec.source, spec, test_names=())[0]
    files, root = find_files(spec.source, spec.listed)
    return _create_groups(keep(files), root, spec, flat_layout="file per text")


def list_files(spec: DataSpec, previous: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Return the value of `DataSpec.listed`, without the files that have appeared since the `previous` listing."""
    listed = {}
    for source in filter(None, (spec.source, spec.test)):
        if not _is_hub_id(source):
            key, paths = str(Location.from_path(source)), [file.path for file in search_files(source)]
            listed[key] = previous[key] if set(previous.get(key, [""])) <= set(paths) else paths
            if new_count := len(paths) - len(listed[key]):
                advice = "--overwrite reads them."
                print_notice(f"Not read: {new_count:,} of the files in {source} came after this run began. {advice}")
    return listed


def _index_files(*splits: list[FileGroup]) -> dict[object, Location]:
    """Index the files by a key that is equal for all paths and links of one file."""

    def identify_file(file: Location) -> object:
        if not file.is_local:
            return str(file)
        status = os.stat(file.path)
        return status.st_dev, status.st_ino, getattr(file, "member", None)

    return {identify_file(file): file for groups in splits for group in groups for file in group.files}


def _find_source_splits(
    source: str, spec: DataSpec, test_names: Sequence[str] = TEST_NAMES
) -> tuple[list[FileGroup], dict[str, list[FileGroup]]]:
    if _is_hub_id(source):
        groups = {
            name: _create_groups(x, x[0].parent, spec) for name, x in load_splits(source, spec, test_names).items()
        }
        return groups.pop("train"), groups
    files, root = find_files(source, spec.listed)
    split_files = group_by_split(files, root) if Location.from_path(source).exists() else {}
    if "train" not in split_files:
        if pooled := [
            file.name for file in split_files.get("test", ()) if len(split_files) > 1 and not is_document(file)
        ]:
            print_notice(
                f"No file in {source} is named train, so {pooled[0]} is read with the others, unless it is --test."
            )
        return _create_groups(files, root, spec), {}
    report_unread(split_files.get("", ()), _UNUSED_REASON)

    def group_split(name: str) -> list[FileGroup]:
        return _create_groups(split_files[name], root / split_files[name][-1].relative_to(root).partition("/")[0], spec)

    return group_split("train"), {name: group_split(name) for name in test_names if name in split_files}


def _is_hub_id(source: str) -> bool:
    matches_pattern = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not readers.detect_format(source)
    return (
        bool(matches_pattern)
        and not Location.from_path(source).exists()
        and not Location.from_path(source).parent.exists()
    )


def _create_groups(
    files: list[Location], root: Location, spec: DataSpec, flat_layout: _Layout = "file per class"
) -> list[FileGroup]:
    """Group `files` by size. `flat_layout` applies to a directory of plain text files without subdirectories."""
    layout: _Layout = "tables"
    selected = [file for file in files if not is_document(file)]
    if not selected and files[0].relative_to(root):
        holds_rows = partial(plain_text.holds_rows, options=create_read_options(spec))
        if any(map(holds_rows, files[:3])):
            selected = list(filter(holds_rows, files))
        else:
            selected = [file for file in files if "/" in file.relative_to(root)]
            layout = "file per text" if selected else flat_layout
    selected_names = set(map(str, selected := selected or files))
    report_unread((file for file in files if str(file) not in selected_names), "plain text beside the data")
    groups, batch, size = [], [], 0
    for file in selected:
        batch.append(file)
        if (size := size + file.get_info().size) >= _GROUP_BYTES or file is selected[-1]:
            groups.append(FileGroup(tuple(batch), size, root, layout))
            batch, size = [], 0
    return groups
