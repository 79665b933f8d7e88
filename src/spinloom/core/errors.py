"""The one error that users are meant to see, and the checks that raise it most often."""

import importlib
import math
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral
from types import ModuleType


class InputError(ValueError):
    """Something that the user gave cannot be used. The message says what was expected, what came, and where."""


class DamagedFileError(InputError):
    """A file that is empty or cannot be parsed, unlike one that is sound but of another kind or version."""


def choose(what: str, name: str, choices: Collection[str]) -> str:
    """Return the choice that `name` spells, in any letter case, or refuse it and suggest the nearest."""
    if name in choices:
        return name
    by_spelling = {choice.lower(): choice for choice in choices}
    spelling = str(name).strip().lower()
    if spelling in by_spelling:
        return by_spelling[spelling]
    hint = "".join(f" Did you mean {by_spelling[near]!r}?" for near in get_close_matches(spelling, by_spelling, 1))
    raise InputError(f"Expected {what} to be one of {', '.join(choices)}; got {name!r}.{hint}")


def whole_number(what: str, value: float, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int if it is a whole number within the limits."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_whole or value < least or (most is not None and value > most):
        limits = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise InputError(f"Expected {what} to be a whole number {limits}; got {value}.")
    return int(value)


def finite_number(what: str, value: float) -> float:
    """Return `value` as a float unless it is NaN or infinite."""
    if not math.isfinite(value):
        raise InputError(f"Expected {what} to be a finite number; got {value}.")
    return float(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. In the spinloom folder, run: pip install '.[{extra}]'"
        ) from error
