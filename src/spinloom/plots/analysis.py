"""Figures of weight profiles, thermodynamics and scans."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from spinloom.core.estimates import Estimate
from spinloom.nqs import Measurement, Scan, Spectrum, Thermodynamics, Weights
from spinloom.nqs.analysis.scan_result import longest_axis
from spinloom.nqs.analysis.transition import competing
from spinloom.plots.levels import spectrum_figure
from spinloom.plots.observables import correlation_figure
from spinloom.plots.style import panels, slices

LABELS = {
    "field": "Transverse field Γ",
    "longitudinal": "Longitudinal field h",
    "temperature": "Temperature T",
    "distance": "Distance d",
    "energy": "Energy per spin",
    "energy_variance": "Energy variance per spin",
    "specific_heat": "Specific heat per spin",
    "magnetisation": "Visible magnetisation ⟨|m|⟩",
    "susceptibility": "Susceptibility",
    "binder_cumulant": "Binder cumulant",
}
_SCALED_TAIL = "N·$W_\\mathrm{tail}$"


def draw_series(panel: Any, data: xr.Dataset, name: str, along: str, *, scale: Any = 1, **style: Any) -> Any:
    """Draw a variable with its error bars along one dimension, and return the colour used."""
    value, error = (scale * data[key].values for key in (name, f"{name}_error"))
    style = {"marker": "o", "markersize": 3.5, "linewidth": 1.2} | style
    drawn = panel.errorbar(data[along].values, value, error, **style)
    panel.set(xlabel=LABELS.get(along, along), ylabel=LABELS.get(name, name))
    return drawn[0].get_color()


def draw_tail(panel: Any, result: Weights, **style: Any) -> None:
    """Draw N·W(d), cutting off the central peak so that the tail shows."""
    data = result.dataset
    scaled, error = (result.sites * data[name].values for name in ("profile", "profile_error"))
    (line,) = panel.plot(data["distance"], scaled, marker=".", markersize=4, linewidth=1, **style)
    panel.fill_between(data["distance"], scaled - error, scaled + error, color=line.get_color(), alpha=0.25, lw=0)
    far = scaled[data["distance"] >= data["distance"][-1] / 2]
    size = max(abs(far).max(), 0.1)
    panel.set(xlabel=LABELS["distance"], ylabel="N·W(d)", ylim=(min(far.min(), 0) - 0.2 * size, 2 * size))


def draw_map(panel: Any, result: Weights) -> None:
    """Draw W over the displacements of a periodic two-dimensional lattice, with the origin in the middle."""
    values = np.fft.fftshift(result.dataset["map"].values)
    corners = np.stack(np.meshgrid(*(np.arange(n + 1) - n // 2 - 0.5 for n in values.shape), indexing="ij"), axis=2)
    x, y = np.moveaxis(corners @ np.reshape(result.dataset.attrs["basis"], (2, 2)), 2, 0)
    largest = abs(values).max() or 1
    norm = SymLogNorm(10.0 ** math.floor(math.log10(0.1 / result.sites)), vmin=-largest, vmax=largest)
    panel.figure.colorbar(panel.pcolormesh(x, y, values, norm=norm, cmap="RdBu_r"), ax=panel, label="W")
    panel.set(xlabel="Displacement x", ylabel="Displacement y", aspect="equal")


def draw_tails(panel: Any, scan: Scan, along: str = "field") -> None:
    """Draw N·W_tail for each lattice. Hollow points are the higher branch, where two compete."""
    for label, part in _curves(scan, along):
        sites = int(part["sites"])
        colour = draw_series(panel, part, "w_tail", along, scale=sites, label=label)
        higher = part["branch_w_tail"].where(competing(part) & (part["branch_energy"] > part["energy"]))
        for tails in higher.transpose("branch", along).values:
            panel.plot(part[along], sites * tails, "o", color=colour, markerfacecolor="none", markersize=4.5)
    panel.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    panel.set(ylabel=_SCALED_TAIL)
    panel.legend(frameon=False)


def weights_figure(result: Weights) -> Figure:
    """The whole profile, or the map in two dimensions, beside the tail."""
    figure, (whole, tail) = panels(2)
    data = result.dataset
    if "dy" in data.dims:
        draw_map(whole, result)
    else:
        draw_series(whole, data, "profile", "distance")
        whole.set(xscale="symlog" if data["distance"][-1] > 16 else "linear", xlim=(-0.1, None), ylabel="W(d)")
    draw_tail(tail, result)
    tail.axvspan(data.attrs["tail_begins"], data["distance"][-1], color="0.9", zorder=0, label="Tail region")
    tail.axhline(result.scaled_tail.mean, color="0.3", linestyle="--", linewidth=1, label=f"Tail {result.scaled_tail}")
    tail.legend(frameon=False, loc="upper right")
    figure.suptitle(data.attrs["model"], parse_math=False)
    return figure


def thermal_figure(result: Thermodynamics) -> Figure:
    """Each quantity against temperature. Crosses mark the points that had not equilibrated."""
    figure, axes = panels(3, 2, width=3.8, height=2.9)
    data = result.dataset
    doubtful = data.isel(temperature=~data["equilibrated"].values)
    names = ("specific_heat", "energy", "energy_variance", "magnetisation", "susceptibility", "binder_cumulant")
    for panel, name in zip(axes, names, strict=True):
        draw_series(panel, data, name, "temperature")
        panel.plot(doubtful["temperature"], doubtful[name], "x", markersize=9)
    figure.suptitle(data.attrs.get("model", data.attrs["rbm"]), parse_math=False)
    return figure


def scan_figure(scan: Scan) -> Figure:
    """The energy per site and what else the `scan` recorded, along its longest axis, or else against the size."""
    curves = scan.curves.assign(
        {f"Energy per site{part}": scan.dataset[f"energy{part}"] / scan.dataset["sites"] for part in ("", "_error")}
    )
    labels = [str(name) for name in curves if f"{name}_error" in curves]
    count = len(labels) + scan.shows_tail
    columns = 2 if count == 4 else min(count, 3)
    figure, axes = panels(columns, math.ceil(count / columns), width=4.3)
    size = scan.axes[0]
    along = longest_axis(scan.dataset)
    others = [axis for axis in scan.axes if axis != (along or size)]
    for part in slices(curves, others):
        name = _curve_label({axis: part[axis].item() for axis in others}, scan)
        for panel, label in zip(axes, labels, strict=False):
            draw_series(panel, part, label, along or size, label=name)
            panel.set_ylabel(label, parse_math=False)
    if scan.shows_tail:
        _draw_tail_panel(axes[count - 1], scan, along)
    if "Binder ratio" in labels:
        _mark(axes[labels.index("Binder ratio")], scan.binder_crossing, "Crossing")
    if any(axes[0].get_legend_handles_labels()[1]):
        axes[0].legend(frameon=False)
    for panel in axes[count:]:
        panel.set_visible(False)
    figure.suptitle(scan.dataset.attrs["model"], parse_math=False)
    return figure


def _draw_tail_panel(panel: Any, scan: Scan, along: str | None) -> None:
    """N·W_tail along an axis, or against the size if there is none."""
    if along:
        draw_tails(panel, scan, along)
    else:
        for part in slices(scan.dataset, scan.axes[1:]):
            draw_series(panel, part, "w_tail", scan.axes[0], scale=part["sites"].values)
        panel.set(ylabel=_SCALED_TAIL)
    if along == "field":
        _mark(panel, scan.critical_field, "Collapse")


def _mark(panel: Any, place: Estimate, name: str) -> None:
    if not math.isnan(place.mean):
        panel.axvspan(place.mean - place.error, place.mean + place.error, color="0.85", zorder=0)
        panel.set_title(f"{name} at {place}", fontsize="medium")


def _curve_label(point: dict[str, Any], scan: Scan) -> str:
    shown = {axis: value for axis, value in point.items() if axis == scan.axes[0] or scan.dataset.sizes[axis] > 1}
    return ", ".join(f"{'L' if axis == 'length' else axis} = {value}" for axis, value in shown.items())


def figure_of(result: object) -> Figure:
    """The figure that a command's `--figure` draws for this result."""
    figures: dict[type, Callable[[Any], Figure]] = {
        Weights: weights_figure,
        Thermodynamics: thermal_figure,
        Scan: scan_figure,
        Spectrum: spectrum_figure,
        Measurement: correlation_figure,
    }
    return figures[type(result)](result)


def _curves(scan: Scan, along: str) -> list[tuple[str, xr.Dataset]]:
    """One labelled dataset for each lattice and each value of the other axes."""
    size = scan.axes[0]
    others = [axis for axis in scan.axes if axis != along]
    curves = []
    for part in slices(scan.dataset, others):
        point = {axis: part[axis].item() for axis in others}
        label = _curve_label(point, scan)
        curves.append((label, scan.at(**{size: point.pop(size)}).sel(point)))
    return curves
