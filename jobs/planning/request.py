"""The request: a command's options, resolved against the run that its output directory already holds."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from featurizers.errors import InputError
from featurizers.models.model import Method, Model
from featurizers.models.naming import create_named_models, relocate_models
from featurizers.models.registry import STACK, group_by_model
from featurizers.storage.checksums import DamagedFileError
from featurizers.storage.location import Location
from jobs.corpus.additions import list_stored_additions
from jobs.corpus.corpus import Corpus, compute_key
from jobs.corpus.history import History
from jobs.inputs.file_groups import list_files
from jobs.planning.selection import select_methods
from jobs.spec import DataSpec, RunSpec
from jobs.store.artifacts import Settings
from jobs.store.directory import RunDirectory
from jobs.store.manifest import Manifest, read_manifest
from jobs.terminal import print_notice


@dataclass(frozen=True)
class Request:
    spec: RunSpec
    directory: RunDirectory
    previous: Manifest | None
    """The manifest that `directory` holds."""
    reused: Manifest | None
    """The manifest of the run that --reuse names."""
    given_models: list[Model]
    history: History | None = None
    """None with --overwrite alone, which starts it anew."""
    recorded_models: dict[str, Model] = field(default_factory=dict)
    """The models of `previous` that still apply, by name."""
    methods: list[Method] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason why each of these default methods does not run."""
    language: str = ""
    """Empty unless it was given, or was detected to select a default model."""

    @property
    def has_stack(self) -> bool:
        return self.spec.methods is None or STACK in (name.strip().lower() for name in self.spec.methods)

    @property
    def split_history(self) -> History | None:
        """The history whose split applies. Until the first update, the split follows from the data alone."""
        return self.history if self.history and (self.spec.update or self.history.update) else None

    @property
    def optional_methods(self) -> set[str]:
        """The methods that may be left out, because the user named neither them nor their model."""
        return {x.name for x in self.methods if self.spec.methods is None and x.model not in self.given_models}

    def select_methods(self, corpus: Corpus | None) -> "Request":
        """Return the request with its methods. Other texts may need other models, except in an update."""
        spec, previous, recorded = self.spec, self.previous, []
        if (
            previous
            and not self.reused
            and (not corpus or spec.update or corpus.texts_key == previous.settings.texts_key)
        ):
            columns = {"", *spec.data.vector_columns}
            recorded = [
                model for model in previous.models.values() if model.vector_column in columns or not spec.overwrite
            ]
        candidates = [model for model in recorded if not self._is_default_of_other_language(model)]
        language = corpus.given_language if corpus else spec.data.language
        methods, left_out = select_methods(spec, self.given_models, candidates, language or "en")
        if corpus and any(x.model.source and x.model not in (*self.given_models, *candidates) for x in methods):
            language = corpus.language  # only now, because the detector takes half a second to load
            methods, left_out = select_methods(spec, self.given_models, candidates, language)
        if self.reused:  # all of its models are given, so --methods must select among them
            names = {name.strip().casefold() for name in spec.methods or ()}
            methods = [x for x in methods if not x.model.is_on_request or x.name.casefold() in names]
        recorded_models = {model.name: model for model in recorded}
        return replace(
            self, recorded_models=recorded_models, methods=methods, left_out=left_out, language=language or ""
        )

    def create_settings(self, corpus: Corpus, metric_key: str) -> Settings:
        spec, reused_key = self.spec, ""
        previous = self.previous.settings if self.previous and self.recorded_models else None
        if self.reused:
            digests = [model.digest for model in self.reused.models.values() if model.learns_weights]
            fitted = self.reused.settings
            reused_key = compute_key(fitted.texts_key, fitted.no_texts, digests, fitted.frozen_key, fitted.refits)
        frozen_key = (previous.frozen_key or previous.texts_key * spec.update) if previous else ""
        return Settings(
            texts_key=corpus.texts_key,
            recipe=spec.recipe,
            reused_key=reused_key,
            labels_key=corpus.labels_key if metric_key else "",
            metric_key=metric_key,
            folds_key=compute_key(corpus.fold_numbers),
            no_texts=not spec.judging.show_texts,
            learning_curves=spec.judging.learning_curves or bool(previous and previous.learning_curves),
            language=self.language or (previous.language if previous else "en"),
            frozen_key=frozen_key,
            no_refit=spec.refit is False,
            refits=bool(metric_key and spec.refit and corpus.split_strategy != "given"),
        )

    def resolve_models(self, corpus: Corpus) -> dict[str, Model]:
        """Return the requested and the recorded models by name, each pinned if that takes no download."""
        if self.reused:
            fitted = {x.name for stage in ("features", "classifier") for x in self.reused.list_finished_methods(stage)}
            for method in (method for method in self.methods if method.name not in fitted):
                raise InputError(f"The run in {self.spec.reuse} did not fit {method.name}.")
            models = relocate_models(list(group_by_model(self.methods)), self.spec.sources)
        else:
            models = [*self.recorded_models.values(), *map(self._resolve_model, group_by_model(self.methods))]
            models = [replace(model, recipe=self.spec.recipe, version=0) for model in models]
        return {x.name: x.files.pin_column(corpus.vector_keys, corpus.vector_dimensions) for x in models}

    def _resolve_model(self, model: Model) -> Model:
        """A model that matches the recorded one keeps that one's precision."""
        recorded = self.recorded_models.get(model.name)
        recorded = recorded if recorded and recorded.type_name == model.type_name else None
        if model != recorded:
            pins = recorded if recorded and recorded.source == model.source else replace(model, digest="", revision="")
            model = _pin_if_local(replace(model, digest=pins.digest, revision=pins.revision))
        precision = self.spec.precision if model.is_neural else "float32"
        if recorded and recorded.digest == model.digest and recorded.runtime.matches_precision(precision):
            return replace(recorded, source=model.source, revision=model.revision)
        # Pinning may also resolve the precision.
        return _pin_if_local(
            type(model)(model.name, model.source, self.spec.recipe, precision, model.digest, model.revision)
        )

    def _is_default_of_other_language(self, model: Model) -> bool:
        """--language replaces the default models of a run whose language was detected incorrectly."""
        if not (self.previous and (language := self.spec.data.language)) or model.name != model.type_name:
            return False
        previous_source = model.get_default_source(self.previous.settings.language)
        return model.source == previous_source and model.get_default_source(language) not in (None, previous_source)


def create_request(spec: RunSpec) -> Request:
    """Raise `InputError` for an invalid --out, method or model. The request's `spec` determines how data is read."""
    previous, reused = read_manifest(directory := RunDirectory.from_output_path(spec.out)), None
    if spec.reuse:
        reused = _read_reused_manifest(spec.reuse, directory)
        data = replace(spec.data, truncate=spec.data.truncate or reused.columns["truncate"])
        spec = replace(spec, recipe=reused.settings.recipe, data=data)
    if spec.judging.show_texts is None:
        spec = replace(spec, judging=replace(spec.judging, show_texts=not (previous and previous.settings.no_texts)))
    if spec.refit is None:
        spec = replace(spec, refit=not (previous and previous.settings.no_refit))
    _check_additions(spec, directory)
    given_models = list(reused.models.values()) if reused else create_named_models(spec.sources)
    history = _read_history(directory) if spec.update or not spec.overwrite else None
    if spec.update and previous:
        spec = _apply_previous_options(spec, previous, history, given_models)
    request = Request(spec, directory, previous, reused, given_models, history).select_methods(None)
    # A resumed run reads the same vector columns and, until it succeeds, the same files.
    resumed, previous_files = previous if not spec.overwrite else None, {}
    if resumed and resumed.status != "succeeded" and not spec.update:
        with suppress(FileNotFoundError, ValueError):  # the data is then listed again, and refused if it has changed
            previous_files = directory.inputs_file.read_json()
    models = [*group_by_model(request.methods), *(resumed.models.values() if resumed else ())]
    columns = tuple(dict.fromkeys(filter(None, (model.vector_column for model in models))))
    data = replace(spec.data, listed=list_files(spec.data, previous_files), vector_columns=columns)
    if previous and previous.settings.metric_key and not previous.columns.get("date"):
        data = replace(data, was_split_randomly=True)
    return replace(request, spec=replace(spec, data=data))


def _read_history(directory: RunDirectory) -> History | None:
    try:
        return History.read_file(directory.history_file)
    except DamagedFileError:
        print_notice(f"{directory.history_file} is damaged, so the record of earlier updates starts anew.")
        return None


def _check_additions(spec: RunSpec, directory: RunDirectory) -> None:
    """The run may hold the only copy of the added labels, so no option deletes them."""
    stored = list_stored_additions(added := directory.additions_directory)
    if stored and spec.overwrite and not spec.update:
        raise InputError(f"{added} holds rows from --add. To keep them, pass --update too. Otherwise delete it.")
    if not spec.judging.show_texts and any(file.name.endswith(".parquet") for file in stored):
        raise InputError(f"{added} holds texts. For --no-texts, move its files elsewhere, and name them with --add.")


def _apply_previous_options(spec: RunSpec, previous: Manifest, history: History | None, given: list[Model]) -> RunSpec:
    """An update reads the data as the run did, and trains its methods, unless the command names others."""
    if not history and previous.list_finished_methods("classifier") and previous.status == "succeeded":
        print_notice("This run has no record of its rows yet, so they are split anew, and not compared with the old.")
    data = replace(
        spec.data.apply_run_columns(previous.columns), id_column=spec.data.id_column or previous.columns["id"]
    )
    remembered = history.options.items() if history else ()
    data = replace(
        data, **{name: value for name, value in remembered if getattr(data, name) == getattr(DataSpec, name)}
    )
    if history and spec.methods is None and not spec.quick and all(x.name in previous.models for x in given):
        spec = replace(spec, methods=tuple(history.methods))
    return replace(spec, data=data)


def _pin_if_local(model: Model) -> Model:
    return model if model.learns_weights or model.files.locate_source().needs_download else model.files.pin_model()


def _read_reused_manifest(path: str, output_directory: RunDirectory) -> Manifest:
    manifest = read_manifest(directory := RunDirectory(Location.from_path(path)))
    if manifest is None or manifest.settings.reused_key:
        raise InputError(f"{path} holds no fitted state. --reuse takes the --out directory of a run without --reuse.")
    if directory.root.path == output_directory.root.path:
        raise InputError("--out and --reuse must be different directories.")
    return manifest
