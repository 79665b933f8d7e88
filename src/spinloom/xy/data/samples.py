"""Match a user's samples to the shape that a model or a graph takes."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.cells import LABEL_NAMES, Name
from spinloom.core.columns import Table, is_frame
from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.tables import read_table, write_array
from spinloom.xy.data.ids import Ids


class Given(NamedTuple):
    """Samples as they came. Integers stay as they are, to save memory."""

    array: np.ndarray
    names: tuple[str, ...] = ()  # Of the columns, if there is a header.
    where: str = ""  # For messages.
    ids: Ids = None


Samples = ArrayLike | PathLike | Given


def read_samples(samples: Samples, columns: int | None = None, names: Sequence[str] = ()) -> Given:
    """Take an array, a tensor, a data frame or the path of a data file. `columns` is as for `read_table`.

    Under a header, the features are the columns of these `names`, or without names all but ids, text and labels.
    """
    if isinstance(samples, Given):
        return samples
    if isinstance(samples, str | os.PathLike):
        return _features(read_table(samples, columns), columns, names)
    if is_frame(samples) and np.size(samples):
        return _features(Table.of_frame(samples), columns, names)
    try:
        array = np.asarray(samples.detach() if hasattr(samples, "detach") else samples)
        array = array if array.dtype.kind in "biufc" else array.astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(f"Expected the samples to be an array of numbers: {error}.") from error
    if array.dtype.kind == "c" or array.ndim == 0 or array.size == 0:
        raise InputError(f"Expected real samples along the first axis; got {array.dtype} shaped {array.shape}.")
    return Given(array)


def _features(table: Table, width: int | None, names: Sequence[str]) -> Given:
    where = f" in {table.source}"
    is_remark = table.may_be_prose and names and all(table.index(name) is None for name in names)
    if not table.names or is_remark:
        return Given(table.values, (), where, table.row_labels or None)
    columns = table.features()
    unlabelled = [column for column in columns if Name.of(table.names[column]).stem not in LABEL_NAMES]
    if len(unlabelled) == width:
        columns = unlabelled
    found = tuple(table.names[column] for column in columns)
    if any(found) and all(names) and len(set(names)) == len(names) > 0:
        columns = table.require(*names)
        found = tuple(names)
    if not columns:
        raise InputError(f"Expected columns of numbers{where}; found only ids and text.")
    return Given(table.numbers(columns), found if all(found) else (), where, table.ids(without=columns))


def write_outputs(path: PathLike, outputs: np.ndarray, classes: Sequence[int | str], ids: Ids) -> None:
    """Write a row of outputs for each sample. If the samples had a header, so has a text file, and it has their ids."""
    names = [f"class {name}" for name in classes]
    if len(names) != outputs.shape[1] or len(names) < 2:
        names = [f"output {place}" for place in range(outputs.shape[1])]
    write_array(path, outputs, () if ids is None else names, ids)


def flat_samples(samples: Samples, shape: tuple[int, ...], names: Sequence[str] = ()) -> np.ndarray:
    """Return finite samples as (samples, features), each in the C order of `shape`.

    Axes of length 1 are ignored, flat rows fit any shape, and channels move to the end at which `shape` has them.
    Columns with a header are matched to the features' `names`.
    """
    size = math.prod(shape)
    wanted = _squeezed(shape)
    array, header, where, _ = read_samples(samples, size, names)
    if not header and math.prod(array.shape[1:]) != size and _squeezed(array.shape) in (wanted, (size,)):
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
