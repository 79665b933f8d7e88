"""The figure of a spectrum."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from spinloom.nqs import Spectrum
from spinloom.plots.style import panels


def spectrum_figure(spectrum: Spectrum) -> Figure:
    """The excitation energies of a `spectrum` against momentum, with a marker for each spin or parity.

    On a chain, a line joins the lowest level of each momentum: the dispersion. Bars hold the error and the bias.
    """
    data = spectrum.dataset
    figure, (panel,) = panels(width=6.4, height=4.2)
    is_chain = data.sizes.get("direction") == 1
    branches, which = np.unique(data.branch.data, return_inverse=True)
    if is_chain:
        places = data.wave_vector.data[:, 0] / np.pi
        panel.set_xlabel("k/π")
    elif "momentum" in data:
        lengths = np.linalg.norm(data.wave_vector.data, axis=1).round(9)
        keys = np.column_stack([lengths, data.wave_vector.data / np.pi])
        distinct, places = np.unique(keys.round(9) + 0, axis=0, return_inverse=True)
        labels = [f"({', '.join(f'{each:.2g}' for each in row[1:])})" for row in distinct]
        panel.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
        panel.set_xlabel("k/π")
        places = places + 0.12 * (which - which.max() / 2)
    else:
        places = which
        panel.set_xticks(range(len(branches)), [each or "all" for each in branches])
        panel.set(xlabel="Sector", xmargin=0.3)
    errors = np.hypot(data.excitation_error.data, data.excitation_bias.data)
    for (number, branch), marker in zip(enumerate(branches), cycle("osD^v"), strict=False):
        own = np.flatnonzero(which == number)
        drawn = panel.errorbar(places[own], data.excitation.data[own], errors[own], fmt=marker, ms=4, label=branch)
        if is_chain:
            lowest = own[own > 0][np.unique(places[own[own > 0]], return_index=True)[1]]
            panel.plot(places[lowest], data.excitation.data[lowest], color=drawn[0].get_color(), linewidth=0.8)
    if np.isfinite(spectrum.gap.mean):
        panel.axhline(spectrum.gap.mean, color="0.5", linestyle="--", linewidth=0.8, label=f"Gap {spectrum.gap}")
    if any(panel.get_legend_handles_labels()[1]):
        panel.legend()
    panel.set_ylabel("Excitation energy")
    figure.suptitle(data.model, parse_math=False)
    return figure
