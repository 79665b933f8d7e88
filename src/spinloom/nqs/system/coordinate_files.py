"""Which columns of a user's table are the coordinates of the sites."""

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.tables import read_table


def read_coordinates(path: PathLike) -> np.ndarray:
    """One row for each site. Under a header the columns are x, y and z, and one headed `site` gives the order."""
    table = read_table(path)
    if not table.names or table.may_be_prose:
        return table.values
    axes = [column for column in map(table.index, "xyz") if column is not None]
    if not axes:
        raise InputError(f"Expected columns headed x, y and z in {path}; found {', '.join(map(repr, table.names))}.")
    numbers = table.column("site", "node", "vertex", "atom", "id", "index", "i")
    if numbers is None:
        return table.numbers(axes)
    if numbers.min() not in (0, 1) or not np.array_equal(np.sort(numbers) - numbers.min(), np.arange(len(numbers))):
        raise InputError(f"Expected each site once in {path}, counted from 0 or from 1 without gaps.")
    return np.asarray(table.numbers(axes)[numbers.argsort()])
