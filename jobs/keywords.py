"""Convert the keywords of the Python API to a command's job, with the validation of the command's options."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

import click

from featurizers.errors import InputError
from jobs.cli import Job, cli

Keywords = Mapping[str, bool | list[str]]
"""By keyword: the state of a flag, or the values of another option."""


def build_job(command: str, arguments: Sequence[str], keywords: Keywords) -> Job:
    """Raise an `InputError` for an unknown keyword or an invalid value."""
    options, defaults = _index_options(command), dict[str | None, object]()
    for keyword, value in keywords.items():
        if keyword not in options:
            suggestions = "".join(f" Did you mean {name}?" for name in get_close_matches(keyword, options, 1))
            raise InputError(f"{command}() has no keyword {keyword!r}.{suggestions}")
        option, name = options[keyword]
        if isinstance(value, bool) and option.is_flag:
            defaults[option.name] = value != (name in option.secondary_opts)
        elif isinstance(value, list) and not option.is_flag and (option.multiple or len(value) == 1):
            defaults[option.name] = value if option.multiple else value[0]
        elif value:
            expected = "True or False" if option.is_flag else "a single value that is not a boolean"
            raise InputError(f"The keyword {keyword} takes {expected}, not {value}.")
    try:
        context = cli.commands[command].make_context(command, ["--", *arguments], default_map=defaults)
        return context.command.invoke(context)
    except click.UsageError as error:
        raise InputError(error.format_message()) from error


def format_arguments(command: str, arguments: Sequence[str], keywords: Keywords) -> list[str]:
    """Return the equivalent command line, which a run records in results.json."""
    options, formatted = _index_options(command), [command]
    for keyword, value in keywords.items():
        option, name = options[keyword]
        if isinstance(value, list):
            formatted += [f"{name}={item}" for item in value]
        elif value:
            formatted.append(name)
        else:
            formatted += option.secondary_opts if name in option.opts else option.opts
    return [*formatted, "--", *arguments]


def _index_options(command: str) -> dict[str, tuple[click.Option, str]]:
    """Return each option and its name on the command line, by keyword."""
    return {
        name.removeprefix("--").replace("-", "_"): (option, name)
        for option in cli.commands[command].params
        for name in option.opts + option.secondary_opts
        if isinstance(option, click.Option)
    }
