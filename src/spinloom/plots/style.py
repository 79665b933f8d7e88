"""One look for all figures, without touching Matplotlib's global state."""

from typing import Any

from matplotlib.figure import Figure

from spinloom.core.files import PathLike, atomic_path, check_outputs
from spinloom.core.kinds import picture_output

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # Safe for colour blindness.


def panels(columns: int = 1, rows: int = 1, *, width: float = 4.8, height: float = 3.4) -> tuple[Figure, list[Any]]:
    """Return a figure and its axes in reading order. The size is that of one panel, in inches."""
    figure = Figure(figsize=(width * columns, height * rows), dpi=130, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write a figure in the format that the suffix names."""
    check_outputs(picture_output(path))
    with atomic_path(path) as scratch:
        figure.savefig(scratch)
