"""Pictures of spin graphs: spin by spin, on their sites or layer by layer; and of their schedules."""

import math

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from spinloom.plots.style import BLUE, GREY, ORANGE, panels, shortened
from spinloom.plots.wiring import draw_sites, draw_spins
from spinloom.xy.graph import SpinGraph
from spinloom.xy.laboratory.schedule import Schedule

MOST_DRAWN_SPINS = 100
MOST_DRAWN_COUPLINGS = 600
_MOST_BANDS = 60


def draw_graph(graph: SpinGraph, *, by_layer: bool = False) -> Figure:
    """Draw a `graph` on its sites if it has a grid, or else spin by spin if it is small.

    A large one, or any if `by_layer`, is drawn as bands of spins.
    """
    topology = graph.hardware.topology
    if topology and topology.shape and len(graph.site) and not by_layer:
        return draw_sites(graph)
    is_small = graph.n_spins - len(graph.reference_spin) <= MOST_DRAWN_SPINS and graph.couplings <= MOST_DRAWN_COUPLINGS
    return draw_spins(graph) if is_small and not by_layer else _draw_layers(graph)


def draw_schedule(schedule: Schedule) -> Figure:
    """Show each slot of a `schedule` through time: dark where it settles, light while it holds its phase."""
    graph = schedule.graph
    pinned = schedule.spins - schedule.pool
    released = schedule.step.copy()
    np.maximum.at(released, graph.source, schedule.step[graph.target])
    released[graph.output_spin] = schedule.steps
    spins = graph.working_spin
    slot = schedule.slot[spins] - pinned
    start = schedule.step[spins] - 0.45
    stop = released[spins] + 0.45
    figure, (axes,) = panels(width=6.4, height=3.2)
    thickness = float(np.clip(110 / max(1, schedule.pool), 0.05, 22))
    axes.hlines(slot, start, stop, color="#b9d9ec", linewidth=thickness, rasterized=True)
    axes.hlines(slot, start, start + 0.9, color=BLUE, linewidth=thickness, rasterized=True)
    if len(spins) <= 40 and thickness >= 9:
        for spin, row in zip(spins, slot, strict=True):
            axes.text(schedule.step[spin], row, spin, color="white", ha="center", va="center", fontsize=8)
    axes.set(xlabel="step", ylabel="slot of the pool", ylim=(schedule.pool - 0.4, -0.6))
    axes.set_title(f"{schedule.pool:,} reused and {pinned:,} pinned spins; dark: settling, light: locked", fontsize=10)
    axes.locator_params(integer=True, min_n_ticks=1)
    return figure


def _draw_layers(graph: SpinGraph) -> Figure:
    """A bar for each layer, as long as the logarithm of its spins, and an arc for each connection that skips one."""
    band, names = _bands(graph)
    spins = np.bincount(band[band >= 0], minlength=len(names))
    couplings = np.bincount(band[graph.target], minlength=len(names))
    figure, (axes,) = panels(width=7.5, height=max(2.0, 0.36 * len(names) + 0.7))
    half = 0.08 + 0.92 * np.log(1 + spins) / np.log(1 + spins.max())
    rows = np.arange(len(names))
    colours = [GREY, *[BLUE] * (len(names) - 1)]
    for row in np.unique(band[graph.output_spin]):
        colours[row] = ORANGE
    axes.barh(rows, 2 * half, 0.6, -half, color=colours, zorder=3)
    wired = band[graph.source] >= 0
    pairs = np.unique(band[graph.source[wired]] * len(names) + band[graph.target[wired]])
    arcs = [_arc(first, last) for first, last in zip(*np.divmod(pairs, len(names)), strict=True)]
    axes.add_collection(LineCollection(arcs, color=GREY, linewidth=0.8))
    for row, name in enumerate(names):
        axes.text(-1.1, row, shortened(name, 35), ha="right", va="center", size=8, parse_math=False)
        axes.text(1.35, row, f"{spins[row]:,} spins, {couplings[row]:,} couplings in", va="center", size=8)
    axes.set(xlim=(-3.2, 3.6), ylim=(len(names) - 0.5, -0.5))
    axes.set_title(f"{graph.spins:,} working spins, {len(graph.reference_spin):,} references, depth {graph.depth:,}")
    axes.set_axis_off()
    return figure


def _arc(first: int, last: int) -> np.ndarray:
    """The points of a line between two bands, which bows out if it skips any."""
    turn = np.linspace(0, np.pi, 30)
    bow = 1.25 if last - first > 1 else 0.0
    return np.column_stack([bow * np.sin(turn) ** 0.5, first + (last - first) * (1 - np.cos(turn)) / 2])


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
