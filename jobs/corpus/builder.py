"""Build a corpus from DATA, and say what was found in it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from featurizers.errors import InputError
from featurizers.storage.location import Location
from jobs.corpus import notices
from jobs.corpus.additions import AdditionReader
from jobs.corpus.corpus import Corpus, SourceFiles, Split
from jobs.corpus.history import History
from jobs.corpus.labelling import Labelling
from jobs.corpus.row_scan import ScanResult, merge_scans, scan_files
from jobs.corpus.split_strategy import split_corpus
from jobs.duplicates.duplicate_sets import assign_duplicate_ids
from jobs.engines.engine import Engine
from jobs.engines.ray.session import joins_cluster
from jobs.formats.read_options import ReadOptions
from jobs.inputs import file_groups
from jobs.inputs.column_selection import (
    check_label_guess,
    choose_labelled_columns,
    choose_unlabelled_columns,
    create_read_options,
    list_column_notices,
)
from jobs.inputs.columns import Columns, MissingColumnError
from jobs.inputs.date_selection import choose_date_column
from jobs.inputs.file_groups import FileGroup, read_group_tables
from jobs.inputs.language import create_language_sample, is_unspaced, parse_language_code
from jobs.inputs.table_sample import TableSample, choose_from_samples
from jobs.spec import DataSpec
from jobs.splitting.rows import ADDED, sample_rows

_LARGE_BYTES = 256 * 2**20


@dataclass
class _ScannedSplit:
    """Every row of a split's files."""

    name: str
    origin: SourceFiles
    result: ScanResult

    @property
    def split(self) -> Split:
        return Split(self.name, self.origin, np.arange(self.origin.starts[-1]), self.result.rows)


def build_labelled_corpus(
    spec: DataSpec, recipe: str, engine: Engine, history: History | None = None, additions: Location | None = None
) -> Corpus:
    """Rows keep their roles in `history`. `additions` is the directory in which the run remembers its --add files."""
    with use_title_in_errors(spec):
        groups, tests = file_groups.find_splits(spec)
        choose_columns = partial(choose_labelled_columns, spec)
        corpus = _create_empty_corpus(spec, recipe, groups, create_read_options(spec), choose_columns)
        scanned = [_scan_split("train", groups, corpus, engine), *_scan_test_split(tests, corpus, spec, engine)]
    labelling = Labelling.from_scans([each.result for each in scanned], spec, corpus.columns.labels)
    _exclude_rows(scanned, corpus, labelling)
    if history:
        scanned[0].result.rows["role"] = history.find_roles(scanned[0].result.rows, len(scanned) > 1)
    corpus = _apply_additions(corpus, scanned, spec, labelling, additions)
    corpus.notices.extend(labelling.notices)
    _assign_duplicate_ids([each.result for each in scanned])
    labelled = [each.split.select_rows(each.result.rows["label"] >= 0) for each in scanned]
    del scanned  # a second copy of every row record
    corpus = split_corpus(labelling.assign_classes(corpus, [x.records for x in labelled], spec), labelled, spec)
    notices.check_row_counts(corpus)
    corpus.notices.extend([*notices.list_label_notices(corpus), *notices.list_duplicate_notices(corpus)])
    return corpus


def build_unlabelled_corpus(spec: DataSpec, recipe: str, engine: Engine, trained_on: Sequence[str] = ()) -> Corpus:
    with use_title_in_errors(spec):
        groups = file_groups.find_file_groups(spec)
        choose = partial(choose_unlabelled_columns, trained_on, spec)
        corpus = _create_empty_corpus(spec, recipe, groups, create_read_options(spec, trained_on), choose)
        split = _scan_split("all", groups, corpus, engine).split
    split.records["copies"] = np.unique(split.records["normalized"], return_inverse=True)[1]
    if spec.limit:
        split = split.select_rows(sample_rows(corpus.get_row_metadata(split), spec.limit, spec.seed))
    corpus = replace(corpus, splits={"all": split})
    corpus.notices.extend(notices.list_empty_text_notices(int((corpus.fitting_split.records["normalized"] == 0).sum())))
    return corpus


@contextmanager
def use_title_in_errors(spec: DataSpec) -> Iterator[None]:
    """Messages call a data frame by its title, not by the temporary file that holds it."""
    try:
        yield
    except InputError as error:
        if not spec.title:
            raise
        raise InputError(str(error).replace(str(Location.from_path(spec.source)), spec.title)) from None


def select_map_function(engine: Engine, groups: Sequence[FileGroup]) -> Callable[[Any, Sequence[Any]], Iterable[Any]]:
    """A `map` over tuples that begin with these groups: on Ray if they are large and in its workers' reach."""
    hidden = joins_cluster() and any(group.files[0].is_local and group.size for group in groups)
    if sum(group.size for group in groups) > _LARGE_BYTES and len(groups) > 1 and not hidden:
        return partial(engine.map_tasks, name=lambda work: str(work[0]))
    return map


def _create_empty_corpus(
    spec: DataSpec, recipe: str, groups: list[FileGroup], options: ReadOptions, choose: Callable[[TableSample], Columns]
) -> Corpus:
    """What the first rows tell: a corpus that has its columns and its language, but no rows yet."""
    language = spec.language and parse_language_code(spec.language)
    columns, table_sample = choose_from_samples(read_group_tables(groups, options), spec.source, choose)
    file, table, _ = next(columns.add_missing_columns([(table_sample.file, table_sample.table)]))
    texts = columns.extract_texts(table, file)
    if recipe == "plain" and is_unspaced(texts):
        raise InputError(
            "These texts are in a language written without spaces, where the plain recipe takes whole sentences "
            "for words. Use --recipe tuned, which splits them into characters."
        )
    found = list(list_column_notices(columns, table_sample))
    if columns.label:
        date_column, date_notices = choose_date_column(spec, table_sample, columns)
        columns, found = replace(columns, date=date_column, date_format=spec.date_format), found + date_notices
    sample = create_language_sample(texts)
    return Corpus(spec.name, columns, options, {}, found, given_language=language, language_sample=sample)


def _scan_indexed_group(
    columns: Columns, options: ReadOptions, numbered: tuple[FileGroup, int]
) -> tuple[int, ScanResult]:
    return numbered[1], scan_files(numbered[0], columns, options)


def _scan_split(name: str, groups: list[FileGroup], corpus: Corpus, engine: Engine) -> _ScannedSplit:
    numbered = [(group, number) for number, group in enumerate(groups)]
    scans = dict(
        select_map_function(engine, groups)(partial(_scan_indexed_group, corpus.columns, corpus.read_options), numbered)
    )
    starts = np.cumsum([0, *(len(scans[number].rows) for number in range(len(groups)))]).tolist()
    found = merge_scans(map(scans.pop, range(len(groups))))
    check_label_guess(corpus.columns, found.label_candidates, corpus.source)
    corpus.notices.extend(sorted(found.notices))
    return _ScannedSplit(name, SourceFiles(groups, starts), found)


def _scan_test_split(
    tests: dict[str, list[FileGroup]], corpus: Corpus, spec: DataSpec, engine: Engine
) -> list[_ScannedSplit]:
    """The first of the possible test sets that has labels, if any has. Benchmarks often withhold those of `test`."""
    for name, groups in tests.items():
        try:
            scanned = _scan_split(
                "test", groups, replace(corpus, columns=replace(corpus.columns, ruled_out=None)), engine
            )
        except MissingColumnError as error:
            if spec.test or error.name != corpus.columns.label:
                raise
        else:
            if any(cell != () for cell in scanned.result.cells):
                if name != "test":
                    corpus.notices.append(f"No test split has labels, so the {name} split is the test set.")
                if unused := [other for other in tests if other != name]:
                    corpus.notices.append(f"Not read, as neither training nor test data: {', '.join(unused)}.")
                return [scanned]
    if spec.test or spec.test_split:
        raise InputError("No test row has a label. To label new texts, use `embedpool predict`.")
    if tests:
        corpus.notices.append(
            f"The {' and '.join(tests)} files have no labels, so a fifth of the training rows is held out."
        )
    return []


def _exclude_rows(scanned: list[_ScannedSplit], corpus: Corpus, labelling: Labelling) -> None:
    """Remove the label of each row whose text is empty, and count all rows that are left out."""
    empty_count, rejected_count = 0, sum(each.result.rejected_count for each in scanned)
    unlabelled_count = -rejected_count - labelling.merged_row_count
    for rows in (each.result.rows for each in scanned):
        if (is_empty := rows["normalized"] == 0).all():
            raise InputError("Every training or test text is empty. Name the right column with --text-column.")
        unlabelled_count += int((rows["label"] < 0).sum())
        empty_count += int((rows["label"][is_empty] >= 0).sum())
        rows["label"][is_empty] = -1
    corpus.notices.extend(notices.list_exclusion_notices(unlabelled_count, rejected_count, empty_count))


def _apply_additions(
    corpus: Corpus, scanned: list[_ScannedSplit], spec: DataSpec, labelling: Labelling, directory: Location | None
) -> Corpus:
    """Correct labels, and append the new rows to the training split."""
    reader = AdditionReader(spec, corpus.columns, labelling, [each.result.rows for each in scanned])
    results, train = list(reader.read_files(directory)), scanned[0]
    del reader  # it references the buffer that grows below
    for _, group, scan in results:
        if group and scan:
            scan.rows["role"] = ADDED
            train.origin = SourceFiles(
                [*train.origin.groups, group], [*train.origin.starts, train.origin.starts[-1] + len(scan.rows)]
            )
            train.result.buffer += scan.buffer
            train.result.fingerprints += scan.fingerprints
    return replace(corpus, additions=[addition for addition, _, _ in results])


def _assign_duplicate_ids(scans: list[ScanResult]) -> None:
    """Across the splits, so that a test text and its copy in training get one number."""
    normalized = np.concatenate([scan.rows["normalized"] for scan in scans])
    numbers = assign_duplicate_ids(normalized, [block for scan in scans for block in scan.fingerprints])
    for scan in scans:
        scan.rows["copies"], numbers = np.split(numbers, [len(scan.rows)])
        scan.fingerprints.clear()
