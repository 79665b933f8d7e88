"""Pictures of spin graphs: spin by spin, as Stroev and Berloff draw them, or layer by layer."""

import math
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from scipy.optimize import isotonic_regression

from spinloom.plots.style import COLOURS, panels
from spinloom.xy.graph import SpinGraph, wrap
from spinloom.xy.laboratory.schedule import Schedule

MOST_DRAWN_SPINS = 100
MOST_DRAWN_COUPLINGS = 600
_MOST_BANDS = 60
_SPACING = 1.5
_BLUE, _RED, _GREEN, _, _ORANGE, _, _GREY = COLOURS
_Point = tuple[float, float]


def draw_graph(graph: SpinGraph, *, by_layer: bool = False) -> Figure:
    """Draw a small graph spin by spin, and a large one (or any, if `by_layer`) as bands of spins."""
    is_small = graph.n_spins - len(graph.reference_spin) <= MOST_DRAWN_SPINS and graph.couplings <= MOST_DRAWN_COUPLINGS
    return _draw_spins(graph) if is_small and not by_layer else _draw_layers(graph)


def draw_schedule(schedule: Schedule) -> Figure:
    """Show each slot of the pool through time: dark where it settles, light while it holds its phase for a reader."""
    graph, pinned = schedule.graph, schedule.spins - schedule.pool
    released = schedule.step.copy()
    np.maximum.at(released, graph.source, schedule.step[graph.target])
    released[graph.output_spin] = schedule.steps
    spins = graph.working_spin
    slot, start, stop = schedule.slot[spins] - pinned, schedule.step[spins] - 0.45, released[spins] + 0.45
    figure, (axes,) = panels(width=6.4, height=3.2)
    thickness = float(np.clip(110 / max(1, schedule.pool), 0.05, 22))
    axes.hlines(slot, start, stop, color="#b9d9ec", linewidth=thickness, rasterized=True)
    axes.hlines(slot, start, start + 0.9, color=_BLUE, linewidth=thickness, rasterized=True)
    if len(spins) <= 40 and thickness >= 9:
        for spin, row in zip(spins, slot, strict=True):
            axes.text(schedule.step[spin], row, spin, color="white", ha="center", va="center", fontsize=8)
    axes.set(xlabel="step", ylabel="slot of the pool", ylim=(schedule.pool - 0.4, -0.6))
    axes.set_title(f"{schedule.pool:,} reused and {pinned:,} pinned spins; dark: settling, light: locked", fontsize=10)
    axes.locator_params(integer=True, min_n_ticks=1)
    return figure


def _draw_spins(graph: SpinGraph) -> Figure:
    """Inputs at the top, and a copy of each reference beside each spin that it pulls on. Where there is room, each
    coupling other than -1 is labelled.
    """
    place = _layout(graph)
    span = np.nanmax(place[:, 0]) - np.nanmin(place[:, 0])
    figure, (axes,) = panels(width=max(3.6, 0.95 * (span + 2)), height=max(2.4, 0.8 * (graph.depth + 1.4)))
    labelled = int(np.count_nonzero(graph.coupling != -1)) <= max(12, 2 * graph.spins)
    reference_phase = dict(zip(graph.reference_spin, graph.reference_phase, strict=True))
    for spin in graph.working_spin:
        mine = graph.target == spin
        pulls: dict[float, float] = {}  # References at one phase are drawn as one.
        for turn, (source, coupling) in enumerate(zip(graph.source[mine], graph.coupling[mine], strict=True)):
            if source in reference_phase:
                pulls[reference_phase[source]] = pulls.get(reference_phase[source], 0) + coupling
            else:
                bend = 0.0 if _is_clear(place, source, spin) else 0.3 + 0.02 * turn
                _edge(axes, tuple(place[source]), tuple(place[spin]), coupling, labelled, bend)
        for turn, (phase, coupling) in enumerate(pulls.items()):
            beside = place[spin, 0] + 0.8, place[spin, 1] + 0.5 * (0.5 - (turn + 0.5) / len(pulls)) * len(pulls) ** 0.7
            _edge(axes, beside, tuple(place[spin]), coupling, labelled, 0.0, at=0.42)
            _node(axes, beside, _angle(phase), _GREEN, "#dff2ec", 15)
    for spin, index in zip(graph.input_spin, graph.input_index, strict=True):
        _node(axes, tuple(place[spin]), f"x{index}", _BLUE, "#d5e8f4", 20)
    for spin in graph.working_spin:
        _node(axes, tuple(place[spin]), str(spin), _BLUE, "#f8dfa6" if spin in graph.output_spin else "white", 18)
    if not labelled:
        axes.set_title("Black: J < 0. Red: J > 0.", size=8)
    axes.set(xlim=(np.nanmin(place[:, 0]) - 0.8, np.nanmax(place[:, 0]) + 1.2), ylim=(-graph.depth - 0.6, 0.5))
    axes.set_axis_off()
    return figure


def _layout(graph: SpinGraph) -> np.ndarray:
    """(x, y) for each spin: a row for each level, each spin as near to the mean of its sources as there is room."""
    across = np.full(graph.n_spins, np.nan)
    inputs = len(graph.input_spin)
    across[graph.input_spin] = np.arange(inputs) * (_SPACING if inputs <= 6 else _SPACING / 2)
    for level in range(1, graph.depth + 1):
        spins = np.flatnonzero(graph.level == level)
        sources = [across[graph.source[graph.target == spin]] for spin in spins]
        wanted = np.array([np.nansum(x) / max(1, np.isfinite(x).sum()) for x in sources])
        order, gaps = np.argsort(wanted, kind="stable"), _SPACING * np.arange(len(spins))
        across[spins[order]] = isotonic_regression(wanted[order] - gaps).x + gaps
    return np.column_stack([across, -graph.level])


def _is_clear(place: np.ndarray, source: int, target: int) -> bool:
    """Whether a straight edge passes no other spin."""
    (x0, y0), (x1, y1) = place[source], place[target]
    x, y = place[(place[:, 1] < y0) & (place[:, 1] > y1)].T
    return not (np.abs(x - x0 - (x1 - x0) * (y - y0) / (y1 - y0)) < 0.25).any()


def _edge(axes: Any, start: _Point, end: _Point, coupling: float, labelled: bool, bend: float, at: float = 0.6) -> None:
    colour = _RED if coupling > 0 else "black"
    style: dict[str, Any] = {
        "color": colour,
        "linewidth": 0.9 if labelled else 0.6,
        "shrinkA": 0,
        "shrinkB": 9,
        "mutation_scale": 7,
    }
    axes.add_artist(FancyArrowPatch(start, end, arrowstyle="-|>", connectionstyle=f"arc3,rad={bend}", **style))
    if labelled and not math.isclose(coupling, -1):
        along = complex(*end) - complex(*start)
        point = complex(*start) + along * (at - 2j * at * (1 - at) * bend)
        box = {"facecolor": "white", "edgecolor": "none", "pad": 0.4}
        axes.text(point.real, point.imag, f"{coupling:.3g}", color=colour, size=6, ha="center", va="center", bbox=box)


def _node(axes: Any, point: _Point, label: str, edge: str, face: str, size: float) -> None:
    axes.plot(*point, "o", markersize=size, markeredgecolor=edge, markerfacecolor=face, zorder=4)
    axes.text(*point, label, size=7 if len(label) < 4 else 5, ha="center", va="center", zorder=5)


def _angle(phase: float) -> str:
    names: dict[float, str] = {-2: "π", -1: "−π/2", 0: "0", 1: "π/2", 2: "π"}
    return names.get(round(float(wrap(np.array(phase))) / (np.pi / 2), 9), f"{phase:.3g}")


def _draw_layers(graph: SpinGraph) -> Figure:
    """A bar for each layer, as long as the logarithm of its spins, and an arc for each connection that skips one."""
    band, names = _bands(graph)
    spins = np.bincount(band[band >= 0], minlength=len(names))
    couplings = np.bincount(band[graph.target], minlength=len(names))
    figure, (axes,) = panels(width=7.5, height=max(2.0, 0.36 * len(names) + 0.7))
    half, rows = 0.08 + 0.92 * np.log(1 + spins) / np.log(1 + spins.max()), np.arange(len(names))
    colours = [_GREY, *[_BLUE] * (len(names) - 1)]
    for row in np.unique(band[graph.output_spin]):
        colours[row] = _ORANGE
    axes.barh(rows, 2 * half, 0.6, -half, color=colours, zorder=3)
    wired = band[graph.source] >= 0
    pairs = np.unique(band[graph.source[wired]] * len(names) + band[graph.target[wired]])
    turn = np.linspace(0, np.pi, 30)
    arcs = [
        np.column_stack(
            [(last - first > 1) * 1.25 * np.sin(turn) ** 0.5, first + (last - first) * (1 - np.cos(turn)) / 2]
        )
        for first, last in zip(*np.divmod(pairs, len(names)), strict=True)
    ]
    axes.add_collection(LineCollection(arcs, color=_GREY, linewidth=0.8))
    for row, name in enumerate(names):
        axes.text(
            -1.1, row, name if len(name) < 36 else "…" + name[-34:], ha="right", va="center", size=8, parse_math=False
        )
        axes.text(1.35, row, f"{spins[row]:,} spins, {couplings[row]:,} couplings in", va="center", size=8)
    axes.set(xlim=(-3.2, 3.6), ylim=(len(names) - 0.5, -0.5))
    axes.set_title(f"{graph.spins:,} working spins, {len(graph.reference_spin):,} references, depth {graph.depth:,}")
    axes.set_axis_off()
    return figure


def _bands(graph: SpinGraph) -> tuple[np.ndarray, list[str]]:
    """The band of each spin (0 for inputs, -1 for references) and the bands' names. Without layers, levels serve."""
    working = graph.working_spin
    band = np.zeros(graph.n_spins, int)
    band[graph.reference_spin] = -1
    layers = np.unique(graph.layer[working]) if len(graph.layer) else graph.layer
    if 1 < len(layers) <= _MOST_BANDS:
        band[working] = 1 + np.searchsorted(layers, graph.layer[working])
        return band, ["inputs", *(graph.layer_names[layer] for layer in layers)]
    size = max(1, math.ceil(graph.depth / _MOST_BANDS))
    band[working] = 1 + (graph.level[working] - 1) // size
    firsts = range(1, graph.depth + 1, size)
    names = [
        f"levels {first} to {min(first + size - 1, graph.depth)}" if size > 1 else f"level {first}" for first in firsts
    ]
    return band, ["inputs", *names]
