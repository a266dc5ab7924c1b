"""Read the files of --add, whose rows add texts or correct labels, and remember them in the run directory."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.errors import InputError
from featurizers.storage.checksums import compute_checksum
from featurizers.storage.location import Location
from jobs.corpus.corpus import Addition
from jobs.corpus.labelling import Labelling
from jobs.corpus.notices import format_count
from jobs.corpus.row_scan import ScanResult, scan_files
from jobs.formats.cells import JSON
from jobs.formats.read_options import ReadOptions, normalize_name, set_metadata
from jobs.formats.tables import concatenate_tables
from jobs.formats.writers import unescape_formulas
from jobs.inputs.column_selection import choose_unlabelled_columns, create_read_options
from jobs.inputs.columns import Columns, MissingColumnError, format_names, get_column
from jobs.inputs.file_groups import FileGroup, find_file_groups, read_group_tables
from jobs.inputs.table_sample import choose_from_samples
from jobs.spec import DataSpec


@dataclass(frozen=True)
class TableGroup(FileGroup):
    """Rows in memory, in place of the content of `files`."""

    table: pa.Table

    def read_tables(self, options: ReadOptions) -> Iterator[tuple[Location, pa.Table]]:
        yield self.files[0], self.table


@dataclass
class AdditionReader:
    """Applies each file to the rows of the data, and to the rows that earlier files added."""

    spec: DataSpec
    columns: Columns
    labelling: Labelling
    records: list[np.ndarray]
    """Of DATA, then of any given test set, then of each file's new rows."""

    def read_files(self, directory: Location | None) -> Iterator[tuple[Addition, FileGroup | None, ScanResult | None]]:
        """Yield each file that `directory` remembers or that `spec` names, with its new rows and their scan."""
        named = {_compute_file_checksum(Location.from_path(path)): Location.from_path(path) for path in self.spec.added}
        stored = {_parse_checksum(file): file for file in list_stored_additions(directory)} if directory else {}
        for checksum, file in (stored | named | stored).items():
            if checksum in stored and file.name.endswith(".json"):
                file = named.get(checksum) or _follow_reference(file, checksum)
            table, new_rows = self._apply_file(file)
            group = scan = None
            if len(new_rows):
                group = TableGroup((file,), 0, file.parent, "tables", self._convert_to_run_columns(table, file))
                scan = scan_files(group, replace(self.columns, label="label", other_labels=()), ReadOptions())
                scan.rows["label"], scan.cells = new_rows["label"], []
                self.records.append(scan.rows)
            yield Addition(file, checksum, table, checksum in stored), group, scan

    def _apply_file(self, file: Location) -> tuple[pa.Table, np.ndarray]:
        """Correct the labels of known texts. Return the rows that change the data, and the records of the new ones."""
        table, columns = _read_table(file, self.columns, self.spec)
        scan = scan_files(TableGroup((file,), 0, file.parent, "tables", table), columns, ReadOptions())
        options = replace(
            self.spec, multi_label=self.labelling.is_multi_label, label_separator=None, similar_labels=None
        )
        rows, label_sets = scan.rows, self.labelling.label_sets
        added = Labelling.from_scans(
            [scan], options, columns.labels, list({x for labels in label_sets for x in labels})
        )
        rows["label"] = np.where((rows["label"] >= 0) & (rows["normalized"] != 0), rows["label"] + len(label_sets), -1)
        label_sets += added.label_sets
        corrected, new = self._correct_labels(rows, table)
        if str(file) in map(str, map(Location.from_path, self.spec.added)):
            self.labelling.notices.append(
                f"Of the {format_count(len(rows), 'row')} of {file.name}, {len(new):,} add a text and "
                f"{len(corrected):,} correct a label."
            )
        indices = np.array(sorted(corrected + new), np.int64)
        labels = [json.dumps(label_sets[index], ensure_ascii=False) for index in rows["label"][indices]]
        kept = {
            "text": columns.extract_texts(table, file).take(indices),
            "label": pa.array(labels, pa.large_string()).cast(JSON),
        }
        present = set(map(normalize_name, table.column_names))
        for name in filter(None, (self.columns.id, self.columns.group, *self.columns.vectors)):
            kept |= {name: get_column(table, name, file).take(indices)} if normalize_name(name) in present else {}
        return pa.table(kept | {"is_new": np.isin(indices, new)}), rows[sorted(new)]

    def _correct_labels(self, rows: np.ndarray, table: pa.Table) -> tuple[list[int], list[int]]:
        """Return the indices of the `rows` that corrected a label, and of those with a new text.

        Of several rows with one text, the last counts. A row of suspect-labels.csv never adds a text, and changes
        nothing if its own row has its label, even where a copy of its text has another.
        """
        known: dict[int, list[tuple[np.ndarray, int]]] = {}
        for records in self.records:
            is_match = np.isin(records["normalized"], rows["normalized"]) & (records["label"] >= 0)
            for row in np.flatnonzero(is_match).tolist():
                known.setdefault(records["normalized"][row], []).append((records, row))
        is_suspects_file = {"row", "suggested"} <= set(table.column_names)
        may_add = table["is_new"].to_numpy() if "is_new" in table.column_names else [not is_suspects_file] * len(rows)
        corrected, new, get_keys = dict[int, int](), dict[int, int](), self.labelling.compute_keys
        for index in np.flatnonzero(rows["label"] >= 0).tolist():
            copies = known.get(text_hash := rows["normalized"][index], [])
            agreeing = [row for x, row in copies if get_keys(x["label"][row]) == get_keys(rows["label"][index])]
            if not copies and may_add[index]:
                new[text_hash] = index
            elif len(agreeing) < len(copies) and not (
                is_suspects_file and str(table["row"][index]) in map(str, agreeing)
            ):
                corrected[text_hash] = index
        for text_hash, index in corrected.items():
            for records, row in known[text_hash]:
                records["label"][row], records["corrected"][row] = rows["label"][index], True
        return list(corrected.values()), list(new.values())

    def _convert_to_run_columns(self, table: pa.Table, file: Location) -> pa.Table:
        """Return the new rows, with all the columns that the run reads."""
        table, (first, *others) = table.filter(pc.field("is_new")), self.columns.text
        present = {name: get_column(table, name, file) for name in self.columns.vectors}
        present |= {name: table[name] for name in table.column_names if name not in ("text", *others)}
        present |= {first: table["text"]}
        return pa.table(dict.fromkeys(self.columns.names, pa.nulls(len(table), pa.string())) | present)


def list_stored_additions(directory: Location) -> list[Location]:
    """Return the files in the order in which they were added. A name is a number, a checksum and a suffix."""
    return sorted((x for x in directory.list_files() if x.name[:4].isdigit()), key=lambda file: file.name)


def store_additions(additions: Sequence[Addition], directory: Location, no_texts: bool) -> None:
    """Keep a copy of the rows, because the user's file may change. With `no_texts`, keep only the file's path."""
    last_number = max((int(file.name[:4]) for file in list_stored_additions(directory)), default=0)
    for number, addition in enumerate((x for x in additions if len(x.table) and not x.is_stored), last_number + 1):
        if no_texts:
            (directory / f"{number:04}-{addition.checksum}.json").write_json({"path": str(addition.file)})
        else:
            (directory / f"{number:04}-{addition.checksum}.parquet").write_table(addition.table)


def _parse_checksum(stored_file: Location) -> str:
    return stored_file.name[5:].partition(".")[0]


def _compute_file_checksum(file: Location) -> str:
    if not file.get_info().is_file:
        raise InputError(f"--add takes a file, and {file} is none.")
    return compute_checksum(file.read_buffer())


def _follow_reference(reference: Location, checksum: str) -> Location:
    file = Location.from_path(reference.read_json()["path"])
    if not file.exists() or _compute_file_checksum(file) != checksum:
        raise InputError(
            f"{file} has changed or moved since it was added, and a --no-texts run keeps no copy. "
            f"Name the original with --add, or delete {reference} to forget its rows."
        )
    return file


def _read_table(file: Location, run_columns: Columns, spec: DataSpec) -> tuple[pa.Table, Columns]:
    """Return the rows of `file`, and their text and label columns: the run's, or else `text` and `label`."""
    spec = DataSpec(str(file), truncate=spec.truncate, label_column=run_columns.label)
    options = create_read_options(spec, [*run_columns.names, "label"])
    tables = list(read_group_tables(find_file_groups(spec), options))
    if not tables:  # such as suspect-labels.csv without suspects
        return pa.schema(dict.fromkeys(("text", "label"), pa.string())).empty_table(), Columns(("text",), "label")
    columns, _ = choose_from_samples(tables, str(file), partial(choose_unlabelled_columns, run_columns.text, spec))
    table = concatenate_tables([table for _, table in tables]).replace_schema_metadata(tables[0][1].schema.metadata)
    present = set(map(normalize_name, table.column_names))
    labels = run_columns.labels if present >= set(map(normalize_name, run_columns.labels)) else ("label",)
    if normalize_name(labels[0]) not in present or {*columns.text} & {*labels, "suggested"}:
        raise MissingColumnError(
            f"{file} needs the texts, and their labels in {format_names(run_columns.labels)}. "
            f"Its columns are {format_names(table.column_names)}."
        )
    if file.name.lower().endswith((".csv", ".tsv")):
        table = set_metadata(unescape_formulas(table), "untyped")
    return table, replace(columns, label=labels[0], other_labels=labels[1:])
