"""One look for all figures, without touching Matplotlib's global state."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from spinloom.core.files import PathLike, atomic_path, check_outputs
from spinloom.core.kinds import picture_output

if TYPE_CHECKING:
    import xarray as xr

BLUE = "#0072b2"
RED = "#d55e00"
GREEN = "#009e73"
ORANGE = "#e69f00"
GREY = "#555555"
COLOURS = (BLUE, RED, GREEN, "#cc79a7", ORANGE, "#56b4e9", GREY)  # Safe for colour blindness.


def panels(columns: int = 1, rows: int = 1, *, width: float = 4.8, height: float = 3.4) -> tuple[Figure, list[Any]]:
    """Return a figure and its axes in reading order. The size is that of one panel, in inches."""
    figure = Figure(figsize=(width * columns, height * rows), dpi=130, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def slices(dataset: "xr.Dataset", dimensions: Sequence[str]) -> Iterator["xr.Dataset"]:
    """The `dataset` at each combination of places along these `dimensions`: one for each curve."""
    for index in np.ndindex(*(dataset.sizes[dimension] for dimension in dimensions)):
        yield dataset.isel(dict(zip(dimensions, index, strict=True)))


def shortened(name: str, length: int) -> str:
    """The end of a layer's name, which tells it from its neighbours."""
    return name if len(name) <= length else "…" + name[1 - length :]


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write a figure in the format that the suffix names."""
    check_outputs(picture_output(path))
    with atomic_path(path) as scratch:
        figure.savefig(scratch)
