"""Which columns of a user's table are the coordinates of the sites."""

import numpy as np

from spinloom.core.cells import Name
from spinloom.core.columns import Table
from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.tables import read_table


def read_coordinates(path: PathLike) -> np.ndarray:
    """One row for each site. Under a header the columns are x, y and z, and one headed `site` gives the order."""
    table = read_table(path)
    axes = [column for column in map(table.index, "xyz") if column is not None]
    if not table.names or (table.may_be_prose and not axes):
        return _unnamed(table)
    site = table.index("site", "node", "vertex", "atom", "id", "index", "i")
    others = [Name.of(table.names[column]).stem for column in table.features() if column not in (*axes, site)]
    if not axes or any(len(axes) == 1 or name.startswith(("x", "y", "z")) for name in others):
        raise InputError(f"Expected columns headed x, y and z in {path}; found {', '.join(map(repr, table.names))}.")
    if len({Name.of(table.names[column]).unit for column in axes} - {""}) > 1:
        raise InputError(f"Expected one unit for all coordinates in {path}; found {', '.join(map(repr, table.names))}.")
    if site is None:
        return table.numbers(axes)
    numbers = table.numbers([site])[:, 0]
    if numbers.min() not in (0, 1) or not np.array_equal(np.sort(numbers) - numbers.min(), np.arange(len(numbers))):
        raise InputError(f"Expected each site once in {path}, counted from 0 or from 1 without gaps.")
    return np.asarray(table.numbers(axes)[numbers.argsort()])


def _unnamed(table: Table) -> np.ndarray:
    """All the columns, unless the first counts the rows and the others could place the sites by themselves."""
    values = table.values
    counts = table.lines and values[0, 0] in (0, 1) and (np.diff(values[:, 0]) == 1).all()
    if counts and values.shape[1] > 1 and len(np.unique(values[:, 1:], axis=0)) == len(values):
        raise InputError(
            f"Cannot tell whether the first column of {table.source} is x or numbers the sites. "
            "Head the columns with site, x, y and z, as they apply."
        )
    return values
