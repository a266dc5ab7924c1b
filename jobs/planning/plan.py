"""The plan: what to keep, build and delete. --dry-run, the resource checks, resuming and --overwrite all read it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from featurizers.errors import InputError
from featurizers.models.model import Method, Model
from featurizers.models.registry import MODEL_TYPES, STACK
from featurizers.storage.location import Location
from jobs.corpus.corpus import Corpus
from jobs.engines.engine import Engine
from jobs.planning.request import Request
from jobs.store.artifacts import MISTAKES, Artifact, Settings
from jobs.store.directory import REPORT_ID
from jobs.store.manifest import Manifest

_CONFLICTS = {
    "texts_key": "other texts or splits",
    "recipe": "another --recipe",
    "reused_key": "another --reuse",
    "labels_key": "other labels",
    "metric_key": "another --metric or --positive-class",
}
"""The settings whose change needs --overwrite. Any other outdated artifact is rebuilt without it."""
_DATA_CONFLICTS = _CONFLICTS["texts_key"], _CONFLICTS["labels_key"]
"""Those that --update also resolves."""
_STACK_ID = f"classifier/{STACK}"


@dataclass(frozen=True)
class Plan:
    """Its properties are derived from its fields, and read no file."""

    request: Request
    corpus: Corpus
    settings: Settings
    models: dict[str, Model]
    file_sizes: dict[str, int]
    """The listing of the run directory."""
    damaged_files: list[Location]
    engine: Engine

    @cached_property
    def unchanged_models(self) -> dict[str, Model]:
        """The `models` that give the same features as the recorded model of the same name."""
        recorded = self.request.recorded_models.items()
        keys = {name: replace(model, recipe=self.settings.recipe, version=0).features_key for name, model in recorded}
        if self.request.spec.update:  # a column of vectors is part of the data
            keys |= {name: model.features_key for name, model in self.models.items() if model.vector_column}
        return {name: model for name, model in self.models.items() if keys.get(name) == model.features_key}

    @cached_property
    def methods(self) -> list[Method]:
        """The requested methods and those that the previous run finished, cheapest first."""
        selected = [x for x in self.request.methods if x.name not in self.request.left_out] + self._inherited_methods
        names, model_names, type_names = {x.name for x in selected}, [x.model.name for x in selected], list(MODEL_TYPES)
        methods = [method for method in self._available_methods if method.name in names]
        return sorted(methods, key=lambda x: (type_names.index(x.model.type_name), model_names.index(x.model.name)))

    @cached_property
    def has_stack(self) -> bool:
        had_stack = _STACK_ID in self._previous_manifest.stored or STACK in self._updated_method_names
        is_inherited = bool(self._inherited_methods) and had_stack
        return len(self.methods) > 1 and (self.request.has_stack or is_inherited)

    @cached_property
    def kept_artifacts(self) -> set[Artifact]:
        return set(filter(self._is_complete, self._required_artifacts))

    @cached_property
    def missing_artifacts(self) -> set[Artifact]:
        # --no-texts deletes the features, so it needs them only for a missing classifier.
        trained = (x for x in self.methods if self.settings.get_classifier_artifact(x) in self.kept_artifacts)
        unneeded = {self.settings.get_features_artifact(method) for method in trained if self.settings.no_texts}
        if self.request.spec.update:  # word importance would encode texts a second time
            unneeded |= {self.settings.get_importance_artifact(x) for x in self.methods if x.model.is_pretrained}
        return self._required_artifacts - self.kept_artifacts - unneeded

    @cached_property
    def unfinished_methods(self) -> list[Method]:
        """The methods with an artifact to build."""
        return [method for method in self.methods if self.missing_artifacts & set(self.settings.list_artifacts(method))]

    @cached_property
    def outdated_ids(self) -> dict[str, list[Location]]:
        """The files of each artifact that no longer matches, by artifact id."""
        artifacts = [x for method in self._available_methods for x in self.settings.list_artifacts(method)]
        keys = {artifact.id: artifact.key for artifact in [*artifacts, self.settings.get_corpus_artifact()]}
        ids = {name for name, record in self._previous_manifest.stored.items() if keys.get(name) != record.key}
        if self._changed_settings or any(name.startswith("classifier/") for name in ids - {_STACK_ID}):
            ids.add(REPORT_ID)
        else:  # the report, and a stack whose members all remain, are valid until they are replaced
            ids -= {_STACK_ID, MISTAKES.id}
        added_files = map(Location.from_path, self.request.spec.data.added)  # such as the edited suspect-labels.csv
        paths = self.file_sizes.keys() - self.input_paths - self._resolve_paths(file.path for file in added_files)
        return {name: [file for file in self._list_files(name) if file.path in paths] for name in sorted(ids)}

    @cached_property
    def cached_ids(self) -> set[str]:
        """The `outdated` features that move to the feature cache: those of a pretrained model that is not refitted."""
        settings, previous = self.settings, self._previous_manifest.settings
        pretrained = (x for x in self.methods if x.model.is_pretrained)
        reusable = (x for x in pretrained if settings.get_encoder_key(x) == previous.get_encoder_key(x))
        ids = {settings.get_features_artifact(method).id for method in reusable} & self.outdated_ids.keys()
        return ids if settings.texts_key != previous.texts_key else set()

    @cached_property
    def new_share(self) -> float:
        """The approximate share of the texts that pretrained models must encode."""
        if not (self.cached_ids and (history := self.request.history)):
            return 1
        return history.count_changes(self.corpus)[0] / sum(map(len, self.corpus.splits.values()))

    @cached_property
    def outdated_files(self) -> dict[str, list[Location]]:
        return {name: files for name, files in self.outdated_ids.items() if name not in self.cached_ids}

    @cached_property
    def conflict_reason(self) -> str | None:
        """The reason why the plan needs --overwrite, if it does."""
        replaced = (name for name in self.request.recorded_models if name not in self.unchanged_models)
        reasons = [x for x in self._changed_settings if not (self.request.spec.update and x in _DATA_CONFLICTS)]
        reasons += [f"another {name} model or precision" for name in replaced]
        history = self.request.history if self.request.spec.update else None
        if history and history.split_strategy == "given" != self.corpus.split_strategy:
            reasons.append("a test set of its own, which this command lacks (--test)")
        loses_work = any(files for name, files in self.outdated_ids.items() if not name.startswith("corpus/"))
        return reasons[0] if reasons and loses_work else None

    @cached_property
    def input_paths(self) -> set[str]:
        """The paths of the data and the models."""
        data_files = {file.path for file in self.corpus.files} - {each.file.path for each in self.corpus.additions}
        return self._resolve_paths([*data_files, *(model.source for model in self.models.values())])

    def will_build(self, stage: str, name: str) -> bool:
        return any((artifact.stage, artifact.name) == (stage, name) for artifact in self.missing_artifacts)

    def check_overwrites(self) -> None:
        """Raise `InputError` if the plan replaces an input, a file of the user, or a run without --overwrite."""
        missing_ids = sorted(artifact.id for artifact in self.missing_artifacts)
        for artifact_id in [self.settings.get_corpus_artifact().id, REPORT_ID, *missing_ids]:
            for file in self._list_files(artifact_id):
                if file.path in self.input_paths:
                    raise InputError(f"This run would write over its own input {file}. Copy that elsewhere first.")
                if file.path in self.file_sizes and artifact_id not in (*self._previous_manifest.stored, REPORT_ID):
                    raise InputError(f"This run would replace {file}, which it did not write. Move that file first.")
        if self.conflict_reason and not self.request.spec.overwrite:
            can_update = self.conflict_reason in _DATA_CONFLICTS and self.settings.labels_key
            raise InputError(
                f"{self.request.directory.root} holds a run with {self.conflict_reason}. "
                + "If its data has changed, pass --update to take the changes in. " * bool(can_update)
                + "Choose another --out, or pass --overwrite to replace what no longer matches."
            )

    def _resolve_paths(self, paths: Iterable[str]) -> set[str]:
        """Links are resolved, so that the paths match `file_sizes`."""
        root, resolved = self.request.directory.root, set()
        for path in paths:
            if root.is_local and os.path.isabs(path):
                path = (root / os.path.relpath(os.path.realpath(path), os.path.realpath(root.path))).path
            resolved.add(path.rpartition("://")[2])
        return resolved

    @cached_property
    def _previous_manifest(self) -> Manifest:
        return self.request.previous or Manifest(self.settings, {}, {})

    @cached_property
    def _changed_settings(self) -> list[str]:
        previous = self._previous_manifest.settings
        if previous.metric_key and not previous.labels_key:  # format 1 has no usable hash of the labels
            previous = replace(previous, labels_key=self.settings.labels_key)
        if self.request.spec.update and previous.metric_key.split()[:1] == self.settings.metric_key.split()[:1]:
            previous = replace(previous, metric_key=self.settings.metric_key)  # the positive class follows the data
        return [text for name, text in _CONFLICTS.items() if getattr(previous, name) != getattr(self.settings, name)]

    @cached_property
    def _available_methods(self) -> list[Method]:
        """All methods of `models`. Training is not deterministic, so a model whose weights are lost has no digest."""
        learning = (x for x in self.models.values() if x.learns_weights and not self.settings.reused_key)
        lost_models = (x for x in learning if not self._is_complete(self.settings.get_weights_artifact(x)))
        models = self.models | {model.name: replace(model, digest="") for model in lost_models}
        return [method for model in models.values() for method in model.list_methods()]

    @cached_property
    def _updated_method_names(self) -> list[str]:
        return self.request.history.methods if self.request.history and self.request.spec.update else []

    @cached_property
    def _inherited_methods(self) -> list[Method]:
        finished = [x for x in self._available_methods if x.name in self._updated_method_names]
        if self.settings.labels_key and not self._changed_settings:
            finished += self._previous_manifest.list_finished_methods("classifier")
        return [method for method in finished if method.model.name in self.unchanged_models]

    @cached_property
    def _required_artifacts(self) -> set[Artifact]:
        artifacts = {artifact for method in self.methods for artifact in self.settings.list_artifacts(method)}
        return artifacts | {self.settings.get_stack_artifact(self.methods)} if self.has_stack else artifacts

    def _is_complete(self, artifact: Artifact) -> bool:
        size = sum(self.file_sizes.get(file.path, 0) for file in self._list_files(artifact.id))
        record = self._previous_manifest.get_record(artifact.id)
        return (record.key, record.bytes) == (artifact.key, size)

    def _list_files(self, artifact_id: str) -> list[Location]:
        return self.request.directory.list_artifact_files(artifact_id, self._previous_manifest.shard_counts)
