"""Pictures to wire from: a small graph spin by spin, as Stroev and Berloff draw them, and a graph on its sites."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path
from scipy.optimize import isotonic_regression

from spinloom.plots.style import BLUE, GREEN, RED, panels
from spinloom.xy.graph import SpinGraph, wrap

_FACES = {"input": "#d5e8f4", "hidden": "white", "output": "#f8dfa6", "reference": "#dff2ec"}
_INCHES = 0.75  # For each unit of length.
_RADIUS = 0.17
_TO_REFERENCE = 0.85
_GAP = 0.55  # Between the bands that hold the rows of spins. Edges turn only there, so none can meet a spin.
_MOST_NUMBERED = 40  # Sites along a side.


def draw_spins(graph: SpinGraph) -> Figure:
    """Draw each spin of a small `graph` with its number, inputs at the top.

    A copy of each reference stands beside each spin that it pulls on. Where there is room, each coupling other than -1
    is labelled.
    """
    pulls = _pulls(graph)
    rows = _Rows(graph, pulls)
    left = min(rows.across.values()) - 0.7
    right = max(rows.across.values()) + 1.5
    top = 0.6
    bottom = rows.height(graph.depth) - rows.band - _GAP
    width = max(4.4, _INCHES * (right - left))
    figure, (axes,) = panels(width=width, height=_INCHES * (top - bottom) + 0.5)
    labelled = int(np.count_nonzero(graph.coupling != -1)) <= max(12, 2 * graph.spins)
    for source, target, coupling in zip(*(part[graph.is_link] for part in _edges(graph)), strict=True):
        _edge(axes, rows.route(source, target), coupling, labelled, graph.reciprocal)
    for spin, by_phase in pulls.items():
        for turn, (phase, references) in enumerate(by_phase.items()):
            place = rows.place(spin) + complex(_TO_REFERENCE, 2.2 * _RADIUS * ((len(by_phase) - 1) / 2 - turn))
            _edge(axes, [place, rows.place(spin)], sum(references.values()), labelled, False)
            _spin(axes, place, _span(list(references)), "reference")
            axes.text(place.real + 1.2 * _RADIUS, place.imag, _angle(phase), color=GREEN, size=6.5, va="center")
    roles = _roles(graph)
    for spin in np.delete(np.arange(graph.n_spins), graph.reference_spin).tolist():
        _spin(axes, rows.place(spin), str(spin), roles[spin])
    for spin, name in _names(graph).items():
        place = rows.place(spin) + (1.7j if roles[spin] == "input" else -2.1) * _RADIUS
        axes.text(place.real, place.imag, name, size=7, ha="center", va="center")
    notes = ["Black: J < 0. Red: J > 0.", "Unmarked: J = −1." if labelled else "", "Green: references."]
    axes.set_title(" ".join(filter(None, [*notes, "Links act both ways." if graph.reciprocal else ""])), size=7)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    axes.set_axis_off()
    return figure


def draw_sites(graph: SpinGraph) -> Figure:
    """Draw a `graph` on the grid of its hardware's topology, with each link as thick as it is strong."""
    assert graph.hardware.topology
    assert graph.hardware.topology.shape
    row, column = np.divmod(graph.site, graph.hardware.topology.shape[1])
    placed = np.flatnonzero(graph.site >= 0)
    rows, columns = (np.arange(each[placed].min(), each[placed].max() + 1) for each in (row, column))
    side = max(len(rows), len(columns))
    pitch = float(np.clip(16 / side, 0.02, 0.55))  # Inches between sites.
    figure, (axes,) = panels(width=max(5.5, pitch * len(columns) + 1), height=pitch * len(rows) + 1.5)
    points = np.column_stack([column, row])
    source, target, coupling = (part[graph.is_link & (graph.coupling != 0)] for part in _edges(graph))
    widths = 5 * pitch * np.abs(coupling) / np.abs(coupling).max(initial=1e-300)
    links = np.stack([points[source], points[target]], axis=1)
    axes.add_collection(LineCollection(list(links), colors=np.where(coupling > 0, RED, "black"), linewidths=widths))
    axes.plot(*np.meshgrid(columns, rows), ".", color="#cccccc", markersize=6 * pitch, zorder=0)
    roles = _roles(graph)
    names = _names(graph)
    faces = [_FACES[role] for role in roles[placed]]
    axes.scatter(*points[placed].T, (48 * pitch) ** 2, faces, edgecolors=BLUE, linewidths=1.5 * pitch, zorder=3)
    for spin in placed.tolist() if side <= _MOST_NUMBERED else ():
        label = f"{spin}\n{names[spin]}" if spin in names else str(spin)
        axes.text(*points[spin], label, size=13 * pitch, ha="center", va="center", linespacing=1)
    key = [
        Line2D([], [], marker="o", linestyle="", markeredgecolor=BLUE, markerfacecolor=_FACES[role], label=role)
        for role in ("input", "hidden", "output")
    ]
    key += [Line2D([], [], color="black", label="J < 0"), Line2D([], [], color=RED, label="J > 0")]
    figure.legend(handles=key, loc="outside lower center", ncols=5, frameon=False, fontsize=8)
    axes.set(xlabel="column", ylabel="row", aspect="equal", title=f"{len(placed):,} spins on {graph.hardware.topology}")
    axes.set(xlim=(columns[0] - 0.6, columns[-1] + 0.6), ylim=(rows[-1] + 0.6, rows[0] - 0.6))
    axes.locator_params(integer=True)
    return figure


class _Rows:
    """A row for each level. A spin that is read further down keeps a lane of its own in each row on the way."""

    def __init__(self, graph: SpinGraph, pulls: dict[int, dict[float, dict[int, float]]]) -> None:
        level = graph.level
        self.level = level
        self.band = _RADIUS * max(1.6, 1.1 * max(map(len, pulls.values()), default=0) + 0.2)
        above: dict[tuple[int, int], set[int]] = defaultdict(set)  # Of each (spin, row), whose edges lead to it.
        for ends in zip(graph.source[graph.is_link], graph.target[graph.is_link], strict=True):
            upper, lower = sorted(ends, key=level.__getitem__)
            for row in range(level[upper] + 1, level[lower] + 1):
                above[lower if row == level[lower] else upper, row].add(upper)
        self.across = {(spin, 0): 0.8 * turn for turn, spin in enumerate(graph.input_spin)}
        for row in range(1, graph.depth + 1):
            spins = np.union1d(np.flatnonzero(level == row), [spin for spin, at in above if at == row]).astype(int)
            wanted = np.array([np.mean([self.across[s, row - 1] for s in above[spin, row]] or 0) for spin in spins])
            order = np.argsort(wanted, kind="stable")
            before = np.where(level[spins] == row, 0.45, 0.1)[order]
            after = np.array([_TO_REFERENCE + 0.5 if spin in pulls else 0.3 for spin in spins])
            after = np.where(level[spins] == row, after, 0.1)[order]
            offsets = np.cumsum(before + after) - after
            places = isotonic_regression(wanted[order] - offsets).x + offsets
            self.across |= {(spin, row): place for spin, place in zip(spins[order], places, strict=True)}
        self.pitch = 2 * self.band + max(_GAP, 0.08 * np.ptp(list(self.across.values())))

    def height(self, row: int) -> float:
        return float(-row * self.pitch)

    def place(self, spin: int) -> complex:
        return complex(self.across[spin, self.level[spin]], self.height(self.level[spin]))

    def route(self, source: int, target: int) -> list[complex]:
        """The corners of an edge. One within a row, as only a reciprocal graph has, dips into the gap below."""
        upper, lower = sorted((source, target), key=self.level.__getitem__)
        start = self.place(upper)
        end = self.place(lower)
        corners = []
        for row in range(self.level[upper] + 1, self.level[lower]):
            corners += [complex(self.across[upper, row], self.height(row) + side * self.band) for side in (1, -1)]
        if self.level[upper] == self.level[lower]:
            dip = (start + end) / 2 - 1j * (self.band + _GAP / 2)
            return [start, self._port(start, dip), dip, self._port(end, dip), end]
        return [start, self._port(start, [*corners, end][0]), *corners, self._port(end, [start, *corners][-1]), end]

    def _port(self, spin: complex, towards: complex) -> complex:
        """Where an edge leaves the band: on the straight line, unless that is too flat to clear the neighbours."""
        way = towards - spin
        across = np.clip(way.real * self.band / abs(way.imag), -1.8 * _RADIUS, 1.8 * _RADIUS)
        return spin + complex(across, math.copysign(self.band, way.imag))


def _edges(graph: SpinGraph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return graph.source, graph.target, graph.coupling


def _pulls(graph: SpinGraph) -> dict[int, dict[float, dict[int, float]]]:
    """For each spin that references pull on, and each of their phases, the coupling to each of those references."""
    phases = dict(zip(graph.reference_spin, graph.reference_phase, strict=True))
    pulls: dict[int, dict[float, dict[int, float]]] = {}
    for source, target, coupling in zip(*(part[~graph.is_link] for part in _edges(graph)), strict=True):
        reference, spin = (source, target) if source in phases else (target, source)
        if spin in graph.working_spin:
            pulls.setdefault(spin, {}).setdefault(phases[reference], {})[reference] = coupling
    return pulls


def _roles(graph: SpinGraph) -> np.ndarray:
    roles = np.full(graph.n_spins, "hidden", object)
    roles[graph.output_spin] = "output"
    roles[graph.input_spin] = "input"
    return roles


def _names(graph: SpinGraph) -> dict[int, str]:
    """The feature that each input spin shows, and the output that each output spin gives."""
    names = {spin: f"x{index}" for spin, index in zip(graph.input_spin, graph.input_index, strict=True)}
    for number, spin in enumerate(graph.output_spin):
        names[spin] = f"{names.get(spin, '')} y{number}".lstrip()
    return {spin: name for spin, name in names.items() if spin not in graph.reference_spin}


def _edge(axes: Any, corners: list[complex], coupling: float, labelled: bool, reciprocal: bool) -> None:
    colour = RED if coupling > 0 else "black"
    last = corners[-1] - corners[-2]
    points = np.array([*corners[:-1], corners[-1] - _RADIUS * last / abs(last)])
    path = Path(np.column_stack([points.real, points.imag]))
    style = {"arrowstyle": "-" if reciprocal else "-|>", "linewidth": 0.9 if labelled else 0.5, "mutation_scale": 6}
    axes.add_artist(FancyArrowPatch(path=path, color=colour, **style))  # type: ignore[arg-type]
    if labelled and not math.isclose(coupling, -1):
        point = (corners[0] + corners[1]) / 2 if len(corners) == 2 else 0.35 * corners[-3] + 0.65 * corners[-2]
        box = {"facecolor": "white", "edgecolor": "none", "pad": 0.9}
        axes.text(point.real, point.imag, f"{coupling:.3g}", color=colour, size=5.5, ha="center", va="center", bbox=box)


def _spin(axes: Any, place: complex, label: str, role: str) -> None:
    edge = GREEN if role == "reference" else BLUE
    axes.add_artist(Circle((place.real, place.imag), _RADIUS, edgecolor=edge, facecolor=_FACES[role], zorder=4))
    axes.text(place.real, place.imag, label, size=7 if len(label) < 4 else 5, ha="center", va="center", zorder=5)


def _span(references: list[int]) -> str:
    """References at one phase are drawn as one, with the sum of their couplings."""
    return str(references[0]) if len(references) == 1 else f"{references[0]}–{references[-1]}"


def _angle(phase: float) -> str:
    names: dict[float, str] = {-2: "π", -1: "−π/2", 0: "0", 1: "π/2", 2: "π"}
    return names.get(round(float(wrap(np.array(phase))) / (np.pi / 2), 9), f"{phase:.3g}")
