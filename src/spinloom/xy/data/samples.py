"""Match a user's samples to the shape that a model or a graph takes."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.tables import read_table

Samples = ArrayLike | PathLike


class Given(NamedTuple):
    """Samples as they came. Integers stay as they are, to save memory."""

    array: np.ndarray
    names: tuple[str, ...]  # Of the columns, if there is a header.
    where: str  # For messages.


def read_samples(samples: Samples | Given, columns: int | None = None) -> Given:
    """Take an array, a tensor, a data frame or the path of a data file. `columns` is as for `read_table`."""
    if isinstance(samples, Given):
        return samples
    if isinstance(samples, str | os.PathLike):
        table = read_table(samples, columns)
        return Given(table.values, table.names, f" in {samples}")
    try:
        array = np.asarray(samples.detach() if hasattr(samples, "detach") else samples)
        array = array if array.dtype.kind in "biufc" else array.astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(f"Expected the samples to be an array of numbers: {error}.") from error
    if array.dtype.kind == "c" or array.ndim == 0 or array.size == 0:
        raise InputError(f"Expected real samples along the first axis; got {array.dtype} shaped {array.shape}.")
    return Given(array, tuple(name for name in getattr(samples, "columns", ()) if isinstance(name, str)), "")


def by_name(given: Given, names: Sequence[str]) -> Given:
    """The columns of these names, in this order, if the header has each once, in any letter case; or else all."""
    header, wanted = ([name.strip().casefold() for name in each] for each in (given.names, names))
    if not wanted or len(set(wanted)) < len(wanted) or given.array.shape[1:] != (len(header),):
        return given
    if all(header.count(name) == 1 for name in wanted):
        return Given(given.array[:, [header.index(name) for name in wanted]], tuple(names), given.where)
    for place, name in enumerate(header):
        if name in wanted and wanted.index(name) != place:
            lacking = next(one for one, plain in zip(names, wanted, strict=True) if header.count(plain) != 1)
            raise InputError(
                f"Expected one column named {lacking!r}{given.where}. Columns cannot be taken in order either, since "
                f"{given.names[place]!r} is number {place + 1} and the model has it as number {wanted.index(name) + 1}."
            )
    return given


def flat_samples(samples: Samples | Given, shape: tuple[int, ...], names: Sequence[str] = ()) -> np.ndarray:
    """Return finite samples as (samples, features), each in the C order of `shape`.

    Axes of length 1 are ignored, flat rows fit any shape, and channels move to the end at which `shape` has them.
    Columns with a header are matched to the features' `names`.
    """
    size, wanted = math.prod(shape), _squeezed(shape)
    array, _, where = by_name(read_samples(samples, size), names)
    if math.prod(array.shape[1:]) != size and _squeezed(array.shape) in (wanted, (size,)):
        array = array[None]  # One sample, without the axis that counts them.
    given = _squeezed(array.shape[1:])
    array = array.reshape(len(array), *given)
    if math.prod(given) != size or (given != wanted and min(len(given), len(wanted)) > 1):
        moves = [(-1, 1), (1, -1)] if len(given) > 1 else []
        fitting = [moved for move in moves if (moved := np.moveaxis(array, *move)).shape[1:] == wanted]
        if not fitting:
            raise InputError(
                f"Expected samples shaped {shape}, or rows of {size:,} values, along the first axis; "
                f"got an array shaped {array.shape}{where}."
            )
        array = fitting[0]
    rows = array.reshape(len(array), size)
    if rows.dtype.kind == "f" and not np.isfinite([rows.min(), rows.max()]).all():
        row, feature = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"Expected finite samples; value {feature} of row {row}{where} is {rows[row, feature]}.")
    return rows


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
