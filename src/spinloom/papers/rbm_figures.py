"""Figures 1 to 6 of Nomura's paper, drawn from our own results."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from spinloom import nqs
from spinloom.papers.rbm_study import CRITICAL, DISORDERED, ORDERED, Study
from spinloom.plots.analysis import LABELS, draw_series, draw_tail, draw_tails
from spinloom.plots.style import COLOURS, panels

_SITES_DRAWN = 9


def network(study: Study) -> Figure:
    """Figure 1: the couplings of a few sites."""
    figure, (panel,) = panels(width=7, height=2.6)
    profile = nqs.weights(study.scan.state(length=study.lengths[-1], field=ORDERED)).dataset["map"].values
    sites = np.arange(_SITES_DRAWN)
    middle = _SITES_DRAWN // 2
    for visible, hidden in np.ndindex(_SITES_DRAWN, _SITES_DRAWN):
        style = {"color": COLOURS[1], "zorder": 2} if hidden == middle else {"color": "0.82", "zorder": 1}
        panel.plot([visible, hidden], [0, 1], linewidth=0.4 + 7 * abs(profile[abs(visible - hidden)]), **style)
    for height, name, colour in ((0, "Visible $\\sigma^z_i$", COLOURS[0]), (1, "Hidden $h_j$", COLOURS[2])):
        panel.scatter(sites, np.full(_SITES_DRAWN, height), 260, colour, zorder=3)
        panel.text(-0.5, height, name, ha="right", va="center")
    for site in sites:
        panel.text(site, -0.2, f"{profile[abs(site - middle)]:.3f}", ha="center", va="top", color=COLOURS[1])
    panel.text(-0.5, -0.2, "$W_{i-j}$", ha="right", va="top", color=COLOURS[1])
    panel.set(xlim=(-2, _SITES_DRAWN - 0.5), ylim=(-0.4, 1.2))
    panel.set_axis_off()
    return figure


def energies(study: Study) -> Figure:
    """Figure 2: the energy and its error against the field."""
    figure, (energy, error) = panels(2)
    data = study.longest
    length = study.lengths[-1]
    energy.plot(data["field"], data["exact_energy"] / length, "s-", markerfacecolor="none", lw=0.8, label="Exact")
    draw_series(energy, data, "energy", "field", scale=1 / length, linestyle="none", label="RBM")
    energy.set(ylabel="Energy per site", title=f"(a) L = {length}")
    energy.legend(frameon=False)
    relative = data.assign(relative_error_error=data["energy_error"] / abs(data["exact_energy"]))
    draw_series(error, relative, "relative_error", "field", scale=100, color=COLOURS[1])
    error.axhline(0.1, color="0.5", linestyle="--", linewidth=1)
    error.text(1.5, 0.102, "The paper's bound", color="0.4", ha="right", va="bottom")
    error.set(ylabel="Relative error (%)", title="(b)")
    return figure


def profiles(study: Study) -> Figure:
    """Figure 3: the weights against distance."""
    figure, (panel,) = panels(width=6.4)
    for field in (ORDERED, CRITICAL, DISORDERED):
        draw_tail(panel, nqs.weights(study.scan.state(length=study.lengths[-1], field=field)), label=f"Γ = {field}")
    panel.set(ylim=(-0.1, 0.6), ylabel="L·W(d)")
    panel.legend(frameon=False)
    return figure


def tails(study: Study) -> Figure:
    """Figure 4: the tail against the field."""
    figure, (plain, scaled) = panels(2)
    for length in study.lengths:
        draw_series(plain, study.scan.at(length=length), "w_tail", "field")
    draw_tails(scaled, study.scan)
    plain.set(ylabel="$W_\\mathrm{tail}$", title="(a)")
    scaled.set(ylabel="L·$W_\\mathrm{tail}$", title="(b)")
    scaled.axvline(CRITICAL, color="0.6", linestyle=":", linewidth=1)
    return figure


def specific_heats(study: Study) -> Figure:
    """Figure 5: the specific heat in each phase."""
    figure, axes = panels(2)
    for panel, letter, field in zip(axes, "ab", (ORDERED, DISORDERED), strict=True):
        for length in study.lengths:
            heat = study.heat_by_length.sel(length=length, field=field)
            draw_series(panel, heat, "specific_heat", "temperature", label=f"L = {length}")
        panel.axvline(1, color="0.6", linestyle=":", linewidth=1)
        panel.set(title=f"({letter}) Γ = {field}", ylim=(0, 1.08 * float(study.heat_by_length["specific_heat"].max())))
    axes[1].legend(frameon=False)
    return figure


def variances(study: Study) -> Figure:
    """Figure 6: the energy variance over field and temperature."""
    figure, (image, cuts) = panels(2)
    _draw_phase_diagram(image, study)
    image.set(title=f"(a) L = {study.lengths[-1]}")
    for field in (0.7, ORDERED, DISORDERED, 1.5):
        draw_series(cuts, study.heat_by_field.sel(field=field), "energy_variance", "temperature", label=f"Γ = {field}")
    cuts.set(title="(b)")
    cuts.legend(frameon=False)
    return figure


def overview(study: Study) -> Figure:
    """The paper in one figure: the tail collapses at the critical field, and the classical transition ends there."""
    figure, (tail, image) = panels(2)
    draw_tails(tail, study.scan)
    tail.axvline(CRITICAL, color="0.6", linestyle=":", linewidth=1)
    tail.set(ylabel="L·$W_\\mathrm{tail}$", title="The tail of the trained weights")
    _draw_phase_diagram(image, study)
    image.set(title=f"The RBM as a classical magnet, L = {study.lengths[-1]}")
    return figure


def _draw_phase_diagram(panel: Any, study: Study) -> None:
    variance = study.heat_by_field["energy_variance"]
    mesh = panel.pcolormesh(variance["field"], variance["temperature"], variance.T, cmap="magma", vmin=0)
    panel.figure.colorbar(mesh, ax=panel, label=LABELS["energy_variance"])
    panel.axvline(CRITICAL, color="white", linestyle=":", linewidth=1)
    panel.set(xlabel=LABELS["field"], ylabel=LABELS["temperature"])
