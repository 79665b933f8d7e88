"""Lists and ranges of numbers, as they are typed on a command line."""

import math
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation

import numpy as np

from spinloom.core.errors import InputError, finite_number

MOST_POINTS = 100_000

Values = str | float | Iterable[float]


def parse_values(what: str, values: Values) -> list[float]:
    """Return the distinct numbers that `values` names, in rising order.

    Text is a number, a range `a:b:step` with both ends (`a:b` steps by 1), or several of these parted by commas.
    """
    if isinstance(values, str):
        numbers = [number for part in values.split(",") for number in _expand(what, part)]
    else:
        numbers = [
            finite_number(what, number) for number in np.ravel([*values] if isinstance(values, Iterable) else values)
        ]
    if not numbers:
        raise InputError(f"Expected at least one value for {what}; got none.")
    return sorted(set(numbers))


def _expand(what: str, text: str) -> list[float]:
    """Decimal arithmetic makes the 0.8 of 0.5:1.5:0.1 the very number that 0.8 names."""
    try:
        numbers = [Decimal(part) for part in text.split(":")]
        readable = len(numbers) <= 3 and all(map(math.isfinite, numbers))
    except (InvalidOperation, ValueError):
        readable = False
    if not readable:
        raise InputError(f"Expected {what} to be a finite number, a list a,b,c or a range a:b:step; got {text!r}.")
    if len(numbers) == 1:
        return [float(numbers[0])]
    first, last, step = (*numbers, Decimal(1))[:3]
    if float(step) == 0 or (last - first) * step < 0:
        raise InputError(f"Expected the step of {what} to lead from {first} to {last}; got {step}.")
    steps = (last - first) / step
    if steps >= MOST_POINTS:
        raise InputError(f"Expected at most {MOST_POINTS:,} values for {what}; {text} names {steps + 1:.6g}.")
    # A last step that falls short of the end is shortened, but one that misses it only by rounding is not doubled.
    return [float(first + index * step) for index in range(math.ceil(steps - Decimal("0.01")) or 1)] + [float(last)]
