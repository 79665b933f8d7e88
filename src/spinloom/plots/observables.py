"""Figures of measured observables."""

from typing import Any

import numpy as np
import scipy.spatial
import xarray as xr
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogLocator, NullFormatter

from spinloom.nqs import Measurement
from spinloom.plots.style import panels
from spinloom.plots.zones import draw_zone, reciprocal_points, zone_corners

_PIXELS = 400


def correlation_figure(measurement: Measurement) -> Figure:
    """The correlations of a `measurement`, its bonds, and its structure factor where the lattice has wave vectors."""
    data = measurement.dataset
    drawers = [draw_correlations]
    if data.sizes.get("bond"):
        drawers.append(draw_bonds)
    if "structure_factor" in data:
        drawers.append(draw_structure_factor)
    figure, axes = panels(len(drawers), width=4.3, height=3.7)
    for draw, panel in zip(drawers, axes, strict=True):
        draw(panel, data)
    figure.suptitle(data.model, parse_math=False)
    return figure


def draw_correlations(panel: Any, data: xr.Dataset) -> None:
    """Draw on `panel` the size of each correlation in `data` that stands above its noise. Negative ones are hollow."""
    has_geometry = "distance" in data
    others = data.drop_isel(site=0 if isinstance(data.origin, str) else int(data.origin))
    places = (others.distance if has_geometry else others.site).data
    for name, marker, size in (("zz", "o", 6), ("xx", "s", 4), ("yy", "^", 2.5)):
        values = others[name].data
        errors = np.hypot(others[f"{name}_error"].data, np.nan_to_num(others.get(f"{name}_bias", 0)))
        shown = abs(values) > 2 * errors + 1e-9
        (line,) = panel.plot([], [], marker, markersize=size, label=name)
        for chosen, face in ((shown & (values > 0), line.get_color()), (shown & (values < 0), "none")):
            style = {"fmt": marker, "ms": size, "mfc": face, "color": line.get_color(), "elinewidth": 0.8}
            panel.errorbar(places[chosen], abs(values[chosen]), errors[chosen], **style)
    has_values = (abs(others[["zz", "xx", "yy"]].to_array()) > 1e-9).any()
    if has_values:
        panel.set_yscale("log")
    if "zz_exact" in others and has_geometry and data.sizes["axis"] == 1 and has_values:
        order = places.argsort()
        panel.set_ylim(panel.get_ylim())
        panel.plot(
            places[order], abs(others.zz_exact.data[order]), color="0.2", linewidth=0.8, label="exact zz", zorder=4
        )
    if has_geometry and len(places):
        panel.set_xscale("log")
        panel.xaxis.set_major_locator(LogLocator(2))
        panel.xaxis.set_major_formatter(LogFormatter(2))
        panel.xaxis.set_minor_formatter(NullFormatter())
    panel.set(xlabel="Distance" if has_geometry else "Site", ylabel="|Correlation|, hollow if negative")
    panel.legend()  # Without its frame, it would pass for data.


def draw_bonds(panel: Any, data: xr.Dataset) -> None:
    """Draw on `panel` the energy of each bond in `data`: as a map in two dimensions, and else against its sites."""
    ends = data.bond_sites.data
    energies = data.bond_energy.data
    if data.sizes.get("axis") != 2:
        spans = np.diff(ends)[:, 0]
        is_ring = "period" in data and data.sizes["axis"] == 1 and bool(data.period[0])
        wraps = is_ring & (2 * spans > data.sizes["site"])
        middles = (ends.mean(axis=1) + wraps * data.sizes["site"] / 2) % data.sizes["site"]
        panel.errorbar(middles, energies, data.bond_energy_error.data, fmt="o", markersize=3.5)
        panel.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        panel.set(xlabel="Middle of the bond's sites", ylabel="Bond energy")
        return
    positions = data.position.data
    vectors = np.diff(positions[ends], axis=1)[:, 0]
    shifts = np.zeros_like(vectors)
    if "period" in data:  # A bond across the boundary is drawn as a half at each end.
        images = (np.indices((3, 3)).reshape(2, -1).T - 1) * data.period.data @ data.primitive_vector.data
        shifts = images[(np.linalg.norm(vectors[:, None] + images, axis=2) + 1e-6 * images.any(axis=1)).argmin(axis=1)]
    half = (vectors + shifts) / 2
    halves = [
        np.stack([positions[ends[:, end]], positions[ends[:, end]] + sign * half], axis=1)
        for end, sign in ((0, 1), (1, -1))
    ]
    largest = abs(energies).max() or 1
    widths = min(5, 40 / np.sqrt(len(positions))) * (0.15 + 0.85 * abs(energies) / largest)
    lines = LineCollection(
        list(np.concatenate(halves)), linewidths=np.tile(widths, 2), cmap="coolwarm", norm=Normalize(-largest, largest)
    )
    lines.set_array(np.tile(energies, 2))
    panel.add_collection(lines)
    panel.scatter(*positions.T, s=min(16, 900 / len(positions)), color="0.15", zorder=3)
    panel.set(aspect="equal", xlabel="x", ylabel="y")
    panel.figure.colorbar(lines, ax=panel, label="Bond energy", shrink=0.85)


def draw_structure_factor(panel: Any, data: xr.Dataset) -> None:
    """Draw on `panel` S(q) of `data`: as a map in two dimensions, and against |q| in three."""
    waves = data.wave_vector.data / np.pi
    heights = data.structure_factor.data
    if waves.shape[1] != 2:
        places = waves[:, 0] if waves.shape[1] == 1 else np.linalg.norm(waves, axis=1)
        order = places.argsort()
        style = ".-" if waves.shape[1] == 1 else "."
        panel.errorbar(places[order], heights[order], data.structure_factor_error.data[order], fmt=style)
        panel.set(xlabel="q/π" if waves.shape[1] == 1 else "|q|/π", ylabel="S(q)")
        return
    reach = abs(waves).max()
    if "primitive_vector" in data:
        primitive = data.primitive_vector.data
        zones = round(np.sqrt(len(waves) / len(np.unique(np.round(waves @ primitive.T / 2 % 1, 6) % 1, axis=0))))
        reach = (1.25 if zones == 1 else 2.3) * abs(zone_corners(primitive)).max() / np.pi
        periods = zones * reciprocal_points(primitive) / np.pi
        waves = (waves + periods[:, None]).reshape(-1, 2)
        heights = np.tile(heights, len(periods))
        draw_zone(panel, primitive)
    pixels = np.stack(np.meshgrid(*2 * [np.linspace(-reach, reach, _PIXELS)]), axis=2)
    nearest = scipy.spatial.KDTree(waves).query(pixels)[1]
    image = panel.imshow(heights[nearest], origin="lower", extent=2 * (-reach, reach), vmin=0, cmap="viridis")
    panel.set(xlabel="$q_x$/π", ylabel="$q_y$/π")
    panel.figure.colorbar(image, ax=panel, label="S(q)", shrink=0.85)
