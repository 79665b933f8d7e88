"""Phases against time."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spinloom.plots.style import panels


def phases_against_time(trace: xr.Dataset) -> Figure:
    """Draw the `trace` of an `Evolution`, with each spin coloured by its level in the graph."""
    figure, (axes,) = panels(width=6.4, height=3.6)
    time = trace["time"].values
    levels = trace["level"].values
    shades = colormaps["plasma"](np.linspace(0.05, 0.75, levels.max()))
    colours = ScalarMappable(Normalize(0.5, levels.max() + 0.5), ListedColormap(shades))
    for phase, colour in zip(trace["phase"].values.T, colours.to_rgba(levels), strict=True):
        cuts = np.flatnonzero(np.abs(np.diff(phase)) > np.pi) + 1  # Lift the pen where a phase wraps.
        axes.plot(np.insert(time, cuts, np.nan), np.insert(phase, cuts, np.nan), color=colour, linewidth=1)
    axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(min(1 / trace.attrs["rate"], time[-1]))))
    axes.set(xlabel="time (ps)", ylabel="phase (rad)", xlim=(0, time[-1]), ylim=(-3.3, 3.3))
    axes.set_title(f"{trace.attrs['model'].capitalize()} dynamics")
    axes.set_yticks(np.pi * np.array([-1, -0.5, 0, 0.5, 1]), ["−π", "−π/2", "0", "π/2", "π"])
    figure.colorbar(colours, ax=axes, label="level of the spin", ticks=MaxNLocator(integer=True, min_n_ticks=1))
    return figure
