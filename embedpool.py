"""embedpool from Python: `compare`, `evaluate`, `suggest`, `export`, and everything that `featurizers` exports."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import featurizers
from featurizers.errors import InputError
from featurizers.storage.temporary import create_temporary_directory

if TYPE_CHECKING:
    import pandas as pd

    from featurizers.saved.classifier import Classifier

__all__ = ["Comparison", "Recommendation", "compare", "evaluate", "export", "suggest"]
__all__ += featurizers.__all__

_TEST_SPLITS = ("test", "validation", "valid", "val", "dev")
_REQUEST_FILE, _RESPONSE_FILE = "request.pickle", "response.pickle"


def __getattr__(name: str) -> Any:
    if name not in featurizers.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(featurizers, name)


@dataclass(frozen=True)
class Recommendation:
    method: str
    leader: str
    """The method with the best validation score."""
    reason: str
    sentence: str


class Comparison:
    """The outcome of `compare`. `folder` is the run directory, and `results` the content of its results.json."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.results = json.loads(_read_file(f"{folder}/results.json"))
        if not (recommendation := self.results["recommendation"]):
            raise InputError("Every method failed. " + " ".join(dict.fromkeys(self.results["failures"].values())))
        self.recommendation = Recommendation(*(recommendation[name] for name in Recommendation.__dataclass_fields__))

    @cached_property
    def table(self) -> pd.DataFrame:
        """results.csv, indexed by method, with the best validation score first."""
        from io import BytesIO

        import pandas as pd

        content = _read_file(f"{self.folder}/results.csv")
        return pd.read_csv(BytesIO(content), converters={"method": str}).set_index("method")

    @property
    def report(self) -> str:
        """The path or URI of report.html."""
        return f"{self.folder}/report.html"

    def classifier(self, method: str | None = None) -> Classifier:
        """By default, the recommended one."""
        return featurizers.load(self.folder, method)

    def __repr__(self) -> str:
        return f"{self._summary_table.to_string()}\n\n{self.recommendation.sentence}"

    def _repr_html_(self) -> str:
        from html import escape

        return f"{self._summary_table.to_html()}<p>{escape(self.recommendation.sentence)}</p>"

    @property
    def _summary_table(self) -> pd.DataFrame:
        metric = self.results["metric"]
        column_names = dict.fromkeys(
            ["model", "weights", f"validation_{metric}", metric, "micro_f1", "accuracy", "texts_per_second"]
        )
        return self.table.filter(column_names).fillna("").round(3).round({"texts_per_second": 0})


def compare(data: Any, *, test: Any = None, out: str | os.PathLike[str] | None = None, **options: Any) -> Comparison:
    """Train a classifier on each representation of `data`, and recommend one.

    `data` and `test` are pandas, polars or Arrow tables, Hugging Face datasets, or whatever the command's DATA can
    be, as is `add`, or each item of that list. `options` are the command's, as in `methods=["tfidf", "nb"]` or
    `update=True`; one that can be repeated takes a list, and a model option also a dict of sources by name. Without
    `out`, the run directory is a temporary one that lasts as long as the result.

    The job runs in a process of its own, because Ray and TensorFlow change the environment, the logging and the
    signal handlers of any process that they run in.
    """
    if options.get("dry_run"):
        raise InputError("A dry run gives no result. Use the command `embedpool compare --dry-run`.")
    if isinstance(data, Mapping) and data and all(map(_is_table, data.values())):
        data, test = _select_splits(data, test, options.pop("train_split", None), options.pop("test_split", None))
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(create_temporary_directory())
        source = _write_table_or_get_path(data, scratch / "data.parquet")
        out = os.fspath(out or scratch / "run")
        options |= {} if test is None else {"test": _write_table_or_get_path(test, scratch / "test.parquet")}
        added = options.get("add")
        added = [] if added is None else added if isinstance(added, list | tuple) else [added]
        options["add"] = [_write_table_or_get_path(x, scratch / f"added-{n}.parquet") for n, x in enumerate(added, 1)]
        _run_subprocess("compare", [source], options | {"out": out} | _get_title_option(data), scratch)
        result = Comparison(out if "://" in out else os.path.abspath(os.path.expanduser(out)))
        weakref.finalize(result, cleanup.pop_all().close)
    return result


def evaluate(run: Comparison | str | os.PathLike[str], data: Any, **options: Any) -> dict[str, Any]:
    """Score a classifier of `run`, or an export, on newly labelled `data`. Return the object that --json writes.

    `data` and `options` are as for `compare`, as in `method="nb", min_precision=0.97`.
    """
    with create_temporary_directory() as scratch:
        source = _write_table_or_get_path(data, scratch / "data.parquet")
        options |= {"json": os.fspath(options.get("json") or scratch / "output/evaluation.json")}
        _run_subprocess("evaluate", [_get_run_directory(run), source], options | _get_title_option(data), scratch)
        return json.loads(_read_file(options["json"]))


def suggest(run: Comparison | str | os.PathLike[str], data: Any, **options: Any) -> pd.DataFrame:
    """Return the rows of `data` that are most worth labelling. Once labelled, they are an `add` for `compare`.

    `data` and `options` are as for `compare`, as in `count=100`.
    """
    import pandas as pd

    if "out" in options:
        raise InputError("suggest() returns a DataFrame, and takes no out. To write a file, use its to_excel method.")
    with create_temporary_directory() as scratch:
        source, out = _write_table_or_get_path(data, scratch / "data.parquet"), scratch / "output/suggested.parquet"
        _run_subprocess(
            "suggest", [_get_run_directory(run), source], options | {"out": out} | _get_title_option(data), scratch
        )
        suggested = pd.read_parquet(out)
    return suggested.astype({name: object for name in suggested if suggested[name].isna().all()})  # takes any label


def export(run: Comparison | str | os.PathLike[str], out: str | os.PathLike[str], **options: Any) -> None:
    """Write one classifier of `run`, with all that it needs, to the directory `out`. `options` are the command's."""
    with create_temporary_directory() as scratch:
        _run_subprocess("export", [_get_run_directory(run)], options | {"out": os.fspath(out)}, scratch)


def _get_run_directory(run: Comparison | str | os.PathLike[str]) -> str:
    return run.folder if isinstance(run, Comparison) else os.fspath(run)


def _get_title_option(data: Any) -> dict[str, str]:
    """Messages name a table by its type, and not by its temporary file."""
    return {} if isinstance(data, str | os.PathLike) else {"title": f"the {type(data).__name__}"}


def _read_file(path: str) -> bytes:
    from featurizers.storage.location import Location

    return Location.from_path(path).read_buffer().to_pybytes()


def _is_table(value: Any) -> bool:
    return hasattr(value, "with_format") or len(getattr(value, "shape", ())) == 2


def _select_splits(splits: Mapping[str, Any], test: Any, train_name: str | None, test_name: str | None) -> Any:
    """Return the training and test data of a `DatasetDict`, and print the names of its unused splits."""
    train_name = train_name or "train"
    for name in (train_name, test_name):
        if name and name not in splits:
            raise InputError(f"The data has no split {name!r}. train_split and test_split take: {', '.join(splits)}.")
    if test is None:
        test_name = test_name or next((name for name in _TEST_SPLITS if name in splits and name != train_name), "")
        test = splits.get(test_name)
    else:
        test_name = None
    if test_name:
        print(f"Note: The split {test_name!r} is the test set.")
    if unused := [repr(name) for name in splits if name not in (train_name, test_name)]:
        print(f"Note: Unused splits: {', '.join(unused)}. Select splits with train_split and test_split.")
    return splits[train_name], test


def _write_table_or_get_path(data: Any, file: Path) -> str:
    """A table is written to `file`."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    import pyarrow as pa
    import pyarrow.parquet as pq

    from featurizers.saved.inputs import get_table_columns

    try:
        if hasattr(data, "iloc"):  # as in a file, the first of several columns with one name is used
            data = data.loc[:, ~data.columns.duplicated()] if data.ndim == 2 else data
        if hasattr(data, "with_format"):  # as an Arrow table, whose metadata holds a dataset's class names
            table = pa.concat_tables(data.with_format("arrow").iter(10_000), promote_options="permissive")
        elif (hasattr(data, "iloc") or isinstance(data, list | Mapping)) and (columns := get_table_columns(data)):
            table = pa.table({name: _convert_column(values) for name, values in columns.items()})
        else:
            table = pa.table(data)
        pq.write_table(table, file)
    except (pa.ArrowException, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"Expected a table, a dataset or a path, and cannot use this {type(data).__name__}: {error}"
        ) from error
    return str(file)


def _convert_column(values: Any) -> Any:
    """A column of mixed types is taken as text, as a CSV file would hold it."""
    import pandas as pd
    import pyarrow as pa

    from featurizers.text.batches import convert_to_arrow

    with suppress(pa.ArrowException, OverflowError):
        return convert_to_arrow(values)
    missing = pd.Series(list(values), dtype=object).isna()
    return convert_to_arrow([None if absent else str(value) for value, absent in zip(values, missing, strict=True)])


def _convert_keyword(keyword: str, value: Any) -> bool | list[str]:
    """Return the state of a flag, or the values of another option as strings."""
    if keyword == "methods" and not isinstance(value, str):
        return [",".join(value)]
    if isinstance(value, bool) and keyword != "positive_class":
        return value
    if isinstance(value, Mapping):
        return [f"{name}={source}" for name, source in value.items()]
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _run_subprocess(command: str, arguments: Sequence[str], options: Mapping[str, Any], scratch: Path) -> None:
    """Run `command`, and raise its error. Its output goes to `sys.stdout`, which a notebook shows."""
    keywords = {name: _convert_keyword(name, value) for name, value in options.items() if value is not None}
    (scratch / _REQUEST_FILE).write_bytes(pickle.dumps((command, arguments, keywords)))
    # Only the subprocess imports `jobs`, and with -P, because the caller may have a module of that name.
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [sys.executable, "-P", "-c", "import sys, embedpool; embedpool._serve_request(sys.argv[1])", scratch],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"},
    ) as job:
        assert job.stdout
        try:
            for line in job.stdout:
                print(line, end="", flush=True)
        except BaseException:
            job.terminate()
            job.wait()
            raise
    if job.returncode or not (scratch / _RESPONSE_FILE).exists():
        raise RuntimeError(f"The embedpool subprocess failed with exit status {job.returncode}. See its output.")
    if error := pickle.loads((scratch / _RESPONSE_FILE).read_bytes()):
        raise error


def _serve_request(scratch: str) -> None:
    """In the subprocess: run the request in the directory `scratch`, and write its error or None there."""
    from jobs import cli, keywords, terminal

    request = pickle.loads(Path(scratch, _REQUEST_FILE).read_bytes())
    response = None
    try:
        job = keywords.build_job(*request)
        sys.argv[1:] = keywords.format_arguments(*request)
        cli.execute_command(*job)
    except (InputError, OSError) as error:
        response = InputError(terminal.sanitize_text(error))
    finally:
        for file in filter(Path.is_file, Path(scratch).iterdir()):  # here, because the caller may have been killed
            file.unlink()
    Path(scratch, _RESPONSE_FILE).write_bytes(pickle.dumps(response))
