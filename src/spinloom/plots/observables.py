"""Figures of measured observables."""

import numpy as np
from matplotlib.figure import Figure

from spinloom.nqs import Measurement
from spinloom.plots.style import panels


def correlation_figure(measurement: Measurement) -> Figure:
    """The correlations against distance, and the structure factor where the lattice has wave vectors."""
    data = measurement.dataset
    has_geometry = "distance" in data
    figure, axes = panels(1 + has_geometry)
    places = data.distance if has_geometry else data.site
    for name, marker in zip(("zz", "xx", "yy"), "os^", strict=True):
        axes[0].errorbar(places, data[name], data[f"{name}_error"], fmt=marker, ms=4, mfc="none", label=name)
    axes[0].axhline(0, color="0.8", linewidth=0.8, zorder=0)
    axes[0].set(xlabel="Distance" if has_geometry else "Site", ylabel="Correlation")
    axes[0].legend()  # Without its frame, it would pass for data.
    figure.suptitle(data.model, parse_math=False)
    if not has_geometry:
        return figure
    q = data.wave_vector.data.T / np.pi
    if len(q) == 1:
        order = q[0].argsort()
        axes[1].errorbar(q[0][order], data.structure_factor[order], data.structure_factor_error[order], fmt=".-")
        axes[1].set(xlabel="q/π", ylabel="S(q)")
    else:
        dots = axes[1].scatter(*q, c=data.structure_factor, s=min(9000 / q.shape[1], 300))
        axes[1].set(xlabel="$q_x$/π", ylabel="$q_y$/π", aspect="equal", xmargin=0.15, ymargin=0.15)
        figure.colorbar(dots, label="S(q)")
    return figure
