"""The errors that a user can correct."""

from collections.abc import Sequence
from importlib.util import find_spec


class InputError(ValueError):
    """Data, a model or an option cannot be used. The message says what, where and what to do."""


class MissingExtraError(InputError):
    """An optional dependency is not installed. `reason` is the message without its subject."""

    def __init__(self, subject: str, reason: str) -> None:
        super().__init__(subject, reason)
        self.subject, self.reason = subject, reason

    def __str__(self) -> str:
        return f"{self.subject} {self.reason}."


def require_extra(extra: str, modules: Sequence[str], subject: str) -> None:
    """Raise `MissingExtraError` unless all `modules`, which `extra` installs, can be imported."""
    if packages := " ".join(module.replace("_", "-") for module in modules if not find_spec(module)):
        commands = f'pip install ".[{extra}]" in the checkout, or else pip install {packages}'
        raise MissingExtraError(subject, f"needs the {extra} extra: run {commands}")


def get_first_line(error: BaseException) -> str:
    """Return the first line of `error`, shortened for a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
