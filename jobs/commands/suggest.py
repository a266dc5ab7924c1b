"""`embedpool suggest`"""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from featurizers.errors import InputError
from featurizers.hashing import hash_strings
from featurizers.models.model import TEXT
from featurizers.prediction.decisions import Decisions
from featurizers.saved.classifier import Classifier
from featurizers.saved.inputs import ModelInputs
from featurizers.storage.location import Location
from jobs import terminal
from jobs.corpus.history import History
from jobs.corpus.new_texts import NewTexts
from jobs.corpus.staging import read_texts
from jobs.duplicates.text_bytes import TextBytes
from jobs.engines.choice import Engines
from jobs.explanation.suggestions import select_candidates, select_texts
from jobs.formats.tables import concatenate_tables
from jobs.formats.writers import check_format, write_joined_tables
from jobs.pipeline.prediction import Chunks, Predictor, check_output_file, create_scratch_directory
from jobs.spec import PredictSpec
from jobs.store.directory import RunDirectory
from jobs.store.training_hashes import read_training_hashes

_SHOWN_CLASSES = 3


def suggest_texts(spec: PredictSpec, engines: Engines) -> bool:
    """Write the rows that are most worth labelling, with their likeliest classes and empty label columns."""
    check_format(out := check_output_file(spec, "--out"))
    predictor = Predictor.from_spec(spec, _tabulate_uncertainty)
    run, run_columns = RunDirectory(Location.from_path(spec.run)), predictor.run_columns
    texts, is_labelled = NewTexts.from_spec(predictor.data_spec, run_columns["text"], out), _read_labelled_hashes(run)
    out, hashes = out.inherit_permissions(texts.files), []
    with create_scratch_directory(out.resolve_links()) as scratch:
        chunks = Chunks(scratch)
        for rows, inputs in texts.iterate_chunks():
            normalized = hash_strings(TextBytes.from_arrow(inputs[TEXT].combine_chunks()).normalize_texts())
            if (is_new := (normalized != 0) & ~is_labelled(normalized)).any():
                chunks.add_inputs(inputs.filter(is_new)).write_table("rows", rows.filter(is_new))
                hashes.append(normalized[is_new])
        if not hashes:
            raise InputError(f"Every text of {spec.data.name} is empty or labelled already.")
        chunks.predict_all(predictor, engines)
        predictions = pa.concat_tables(chunk.read_table("predictions") for chunk in chunks.items)
        margins, is_outlier = predictions["margin"].to_numpy(), predictions["out_of_distribution"].to_numpy()
        candidates = select_candidates(np.concatenate(hashes), margins, is_outlier, spec.count)
        candidate_texts = _read_rows(chunks, hashes, "inputs", candidates)[TEXT].combine_chunks()
        outlier_share, labelled = float(is_outlier.mean()), _iterate_labelled_texts(run)
        order = select_texts(
            candidate_texts, labelled, margins[candidates], is_outlier[candidates], outlier_share, spec.count
        )
        rows = _read_rows(chunks, hashes, "rows", candidates).take(order)
    added = predictions.take(candidates[order]).drop_columns("margin")
    for name in (run_columns["label"], *run_columns.get("other_labels", ())):
        added = added.drop_columns([name] * (name in added.column_names)).append_column(
            name, pa.nulls(len(rows), pa.string())
        )
    write_joined_tables(out, [rows.schema], [(rows, added)], predictor.calibration.label_separator)
    outlier_count = int(is_outlier[candidates[order]].sum())
    terminal.print_message(
        f"Wrote {len(rows):,} of {chunks.row_count:,} unlabelled texts, {outlier_count:,} of them out of distribution, "
        f"to {out}. Fill in {run_columns['label']!r}, and pass the file to `embedpool compare --add`."
    )
    return True


def _tabulate_uncertainty(classifier: Classifier, inputs: ModelInputs, decisions: Decisions) -> pa.Table:
    table = decisions.to_table(min(_SHOWN_CLASSES, len(decisions.classes)), has_probabilities=False)
    table = table.append_column("out_of_distribution", [decisions.is_out_of_distribution])
    return table.append_column(
        "margin", [np.where(decisions.is_empty, np.inf, decisions.rule.compute_margins(decisions.scores))]
    )


def _read_labelled_hashes(run: RunDirectory) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from the hashes of normalized texts to a mask of the labelled ones."""
    if history := History.read_file(run.history_file):
        labelled, modulus = history.rows["text"].to_numpy(), history.hash_modulus
    elif (training_hashes := read_training_hashes(run)) is not None:  # as in an export
        labelled, modulus = training_hashes, training_hashes[-1]
    else:
        terminal.print_notice(f"{run.root} has no record of its texts, so labelled ones may be selected.")
        labelled, modulus = np.zeros(0, np.uint64), 1
    return lambda hashes: np.isin(hashes % np.uint64(modulus), labelled)


def _iterate_labelled_texts(run: RunDirectory) -> Iterator[pa.Array]:
    return (read_texts(x)[1] for x in run.corpus_directory.list_files(recursive=True) if x.name.endswith(".parquet"))


def _read_rows(chunks: Chunks, hashes: list[np.ndarray], name: str, indices: np.ndarray) -> pa.Table:
    """Return the rows at the ascending `indices` of the chunks' tables `name`. `hashes` gives the chunks' lengths."""
    starts = np.cumsum([0, *map(len, hashes)])
    parts = np.split(indices, np.searchsorted(indices, starts[1:-1]))
    selections = zip(chunks.items, parts, starts, strict=False)
    return concatenate_tables(
        [chunk.read_table(name).take(part - start) for chunk, part, start in selections if len(part)]
    )
