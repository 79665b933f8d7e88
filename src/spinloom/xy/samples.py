"""Match a user's samples to the shape that a model or a graph takes."""

import math
import os

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.tables import read_array

Samples = ArrayLike | PathLike


def read_samples(samples: Samples) -> np.ndarray:
    """Take an array, a tensor, a data frame or the path of a data file. Integers stay as they are, to save memory."""
    if isinstance(samples, str | os.PathLike):
        return read_array(samples)
    try:
        array = np.asarray(samples.detach() if hasattr(samples, "detach") else samples)
        array = array if array.dtype.kind in "biufc" else array.astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(f"Expected the samples to be an array of numbers: {error}.") from error
    if array.dtype.kind == "c" or array.ndim == 0 or array.size == 0:
        raise InputError(f"Expected real samples along the first axis; got {array.dtype} shaped {array.shape}.")
    return array


def flat_samples(samples: Samples, shape: tuple[int, ...]) -> np.ndarray:
    """Return finite samples as (samples, features), each in the C order of `shape`.

    Axes of length 1 are ignored, flat rows fit any shape, and channels move to the end at which `shape` has them.
    """
    array = read_samples(samples)
    where = f" in {samples}" if isinstance(samples, str | os.PathLike) else ""
    size, wanted = math.prod(shape), _squeezed(shape)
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
