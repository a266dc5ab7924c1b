"""Select the methods that a command requests."""

from collections.abc import Sequence
from difflib import get_close_matches

from featurizers.errors import InputError
from featurizers.models.model import Method, Model
from featurizers.models.naming import check_distinct
from featurizers.models.registry import MODEL_TYPES, STACK
from jobs.spec import RunSpec


def select_methods(
    spec: RunSpec, given: Sequence[Model], recorded: Sequence[Model], language: str
) -> tuple[list[Method], dict[str, str]]:
    """Return the methods, and for each default method that is left out, a reason that can follow "it".

    Each model type has its `given` models, else its `recorded` models, else its default for `language`.
    """
    models, reasons = [], {}
    for name, model_type in MODEL_TYPES.items():
        of_type = [x for x in given if x.type_name == name] or [x for x in recorded if x.type_name == name]
        if not of_type and not model_type.is_on_request:
            source = model_type.get_default_source(language)
            of_type = [model_type(name, source or model_type.get_default_source("en") or "")]
            if source is None:
                reasons[of_type[0]] = f"is for English, and the texts' language is {language}"
        models += of_type
    other_models = [model for model in recorded if model.name not in {selected.name for selected in models}]
    check_distinct([*models, *other_models])
    if spec.methods is not None:
        methods = _parse_method_names(list(filter(None, map(str.strip, spec.methods))), models, other_models)
        methods += [method for model in given if model.is_on_request for method in model.list_methods()]
        return list(dict.fromkeys(methods)), {}
    if spec.quick:
        reasons |= {model: "is no part of --quick" for model in given if not model.is_quick}
        models = [model for model in models if model.is_quick or model in given]
    methods = [method for model in models for method in model.list_methods(model.default_poolings)]
    left_out = {method.name: reasons[method.model] for method in methods if method.model in reasons}
    return [method for method in methods if method.name not in left_out], left_out


def _parse_method_names(names: Sequence[str], models: Sequence[Model], other_models: Sequence[Model]) -> list[Method]:
    """A type's name matches each of its `models`. The `other_models` match only their own names."""
    known: dict[str, list[Method]] = {}
    for method in (method for model in [*models, *other_models] for method in model.list_methods()):
        generic_name = method.model.type_name + method.name.removeprefix(method.model.name)
        for name in {method.name, generic_name} if method.model in models else {method.name}:
            known.setdefault(name.casefold(), []).append(method)
    known[STACK] = []
    for name in (name for name in names if name.casefold() not in known):
        hint = "".join(f" Did you mean {match}?" for match in get_close_matches(name.casefold(), known, n=1))
        raise InputError(f"There is no method {name!r}.{hint} The methods are {', '.join(known)}.")
    if not names:
        raise InputError(f"Name at least one method of {', '.join(known)}.")
    return [method for name in names for method in known[name.casefold()]]
