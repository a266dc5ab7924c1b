"""List the data files of a path, glob or archive, group them by split, and report those that are not read."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.formats.archives import list_members
from jobs.formats.readers import FORMATS_HINT, TEST_NAMES, detect_format
from jobs.terminal import print_notice

_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX|_SUCCESS)")
_METADATA = re.compile(
    r"(^|/)(_|(readme|licen[cs]e)(\.txt)?$|(dataset_info|dataset_dict|state)\.json$|cache-[0-9a-f_of]+\.arrow$)", re.I
)
"""Spark's and Hive's uncommitted files and metadata, documentation, and the metadata and caches of `save_to_disk`."""
_TRANSACTION_LOG = re.compile(r"(.*/)(_delta_log/|_spark_metadata/|\.hoodie/|metadata/[^/]*\.metadata\.json)")
_RUN_OUTPUT = re.compile(
    r"(charts|corpus|explanations|features|fitted|models|predictions|scores|work)/.*"
    r"|(run|inputs)\.json|(results|suspect-labels)(\.edited-\w+)?\.(csv|json)|run\.log|report\.html"
)
_SPLIT_NAME = f"(train|{'|'.join(TEST_NAMES)})"
_SPLIT_PREFIX = re.compile(rf"{_SPLIT_NAME}($|[-_./\d])")
_SPLIT_WORD = re.compile(rf"(?<![a-z]){_SPLIT_NAME}(?:ing)?(?:set|data)?(?![a-z])")


def find_files(source: str, listed: Mapping[str, Sequence[str]]) -> tuple[list[Location], Location]:
    """Return the data files, with archives expanded, and the path that their names are relative to."""
    location = Location.from_path(source)
    paths = listed.get(str(location))
    files = [replace(location, path=path) for path in paths] if paths else search_files(source)
    root, expanded = _find_search_root(location), []
    for file in files:
        expanded += _select_data_files(list_members(file), file, str(file)) if _is_archive(file) else [file]
    if _is_archive(root) and root.get_info().is_file:
        root /= posixpath.commonpath([file.relative_to(root) for file in expanded])
    return expanded, root


def search_files(source: str) -> list[Location]:
    """Return the data files and archives of `source`, sorted by name."""
    root = _find_search_root(location := Location.from_path(source))
    if location.get_info().is_file:
        return [location]
    if not root.exists():
        raise InputError(
            f"{source} does not exist. DATA is a file, a directory, a glob, a URI or a hub id (owner/name)."
        )
    from fsspec.utils import glob_translate

    pattern = glob_translate(location.relative_to(root)) if root is not location else ""
    return _select_data_files(root.list_files(recursive=True), root, source, pattern)


def group_by_split(files: Sequence[Location], root: Location) -> dict[str, list[Location]]:
    """Group `files` under "train", one of `TEST_NAMES`, or "" for the rest.

    A name such as shop_train.csv or training/ could be a topic, so it counts only if a test split is named too.
    """

    def group_files(match_name: Callable[[Location], re.Match[str] | None]) -> dict[str, list[Location]]:
        groups = defaultdict(list)
        for file in files:
            groups[match[1] if (match := match_name(file)) else ""].append(file)
        return dict(groups)

    def match_word(file: Location) -> re.Match[str] | None:
        path = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", file.relative_to(root)).lower()
        return _SPLIT_WORD.search(path.partition("/")[0] if is_document(file) else path)

    groups = group_files(match_word)
    has_other_classes = any(is_document(file) and "/" in file.relative_to(root) for file in groups.get("", ()))
    if "train" in groups and groups.keys() & set(TEST_NAMES) and not has_other_classes:
        return groups
    return group_files(lambda file: _SPLIT_PREFIX.match(file.relative_to(root).lower()))


def report_unread(files: Iterable[Location], reason: str) -> None:
    if names := list(map(str, files)):
        print_notice(
            f"Not read, as {reason}: {', '.join(names[:10])}{f' and {len(names) - 10:,} more' * (len(names) > 10)}."
        )


def is_document(file: Location) -> bool:
    return detect_format(file.name) == "txt" or "." not in file.name


def _select_data_files(all_files: list[Location], root: Location, source: str, pattern: str = "") -> list[Location]:
    """Return the data files among `all_files`, and report the rest, except hidden files and embedpool's runs."""
    files = {file.relative_to(root): file for file in all_files}
    runs = tuple(name.removesuffix("run.json") for name in files if name.endswith("/run.json"))
    logged = tuple({match[1] for name in files if (match := _TRANSACTION_LOG.match(f"/{name}"))})
    names = [name for name in files if re.match(pattern, name) and not (_HIDDEN.search(name) or name.startswith(runs))]
    names = [name for name in names if not ("run.json" in files and _RUN_OUTPUT.fullmatch(name))]
    if any(f"/{name}".startswith(logged) for name in names):
        raise InputError(
            f"{source} is a table with a transaction log (Delta, Iceberg, Hudi or a Spark stream), so its files can "
            "hold deleted or uncommitted rows. Export its current version as Parquet or CSV."
        )
    candidates = [name for name in names if not _METADATA.search(name)]
    # An archive beside other data files is usually what they were extracted from, unless it is named like a.csv.zip.
    selected = [name for name in candidates if detect_format(files[name].name) or is_document(files[name])]
    if not (selected := selected or [name for name in candidates if _is_archive(files[name])]):
        raise InputError(f"{source} holds no data files. {FORMATS_HINT}")
    report_unread(map(files.__getitem__, sorted(set(names) - set(selected))), "metadata or in another format")
    return [files[name] for name in selected]


def _is_archive(file: Location) -> bool:
    return file.name.lower().endswith(".zip")


def _find_search_root(location: Location) -> Location:
    while not location.exists() and re.search(r"[*?[]", location.path):
        location = location.parent
    return location
