"""The sections on the XY paper's blocks: their responses, their best couplings, and self-locking."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from spinloom import xy
from spinloom.papers import xy_circuits as paper
from spinloom.papers import xy_figures as figures
from spinloom.papers.xy_figures import DOMAIN
from spinloom.plots.graphs import draw_graph, draw_schedule
from spinloom.plots.report import Picture, Section, Table
from spinloom.xy.blocks import Spin

Numbers = dict[str, Any]

_LEGEND = (
    "Inputs are at the top and outputs are yellow. Green spins are references, drawn beside each spin that they pull "
    "on. Unlabelled couplings are −1, and positive ones are red."
)


def responses() -> tuple[Section, Numbers]:
    """The section on the basic blocks and their responses, with its numbers."""
    x = DOMAIN[:, None]
    u, v = (side.reshape(-1, 1) for side in np.meshgrid(DOMAIN[::10], DOMAIN[::10]))
    pairs = np.hstack([u, v])
    cases: dict[str, tuple[str, Callable[..., Spin], np.ndarray, np.ndarray]] = {
        "scale": ("x / 4", partial(xy.Circuit.scale, factor=0.25), x, x / 4),
        "negate": ("−x", xy.Circuit.negate, x, -x),
        "half_sum": ("(x + y) / 2, on ±1.55", xy.Circuit.half_sum, 0.99 * pairs, 0.99 * (u + v) / 2),
        "activation": ("1.5 tanh 4x + x/2", xy.Circuit.activation, x, figures.activation_target(x)),
        "saturate": ("0.75 tanh 4x", xy.Circuit.saturate, x, 0.75 * np.tanh(4 * x)),
        "leaky_relu": ("max(x, 0.01 x)", xy.Circuit.leaky_relu, x, np.maximum(x, 0.01 * x)),
        "maximum": ("max(x, y), on ±π/4", xy.Circuit.maximum, pairs / 2, np.maximum(u, v) / 2),
        "softmax": ("1 / (1 + exp(y − x))", xy.Circuit.softmax, pairs, 1 / (1 + np.exp(v - u))),
        "decide": (
            "(π/2) sign x, for |x| > 0.1",
            xy.Circuit.decide,
            x[abs(x) > 0.1, None],
            np.pi / 2 * np.sign(x[abs(x) > 0.1, None]),
        ),
    }
    numbers = {}
    for name, (_, block, rows, wanted) in cases.items():
        circuit = xy.Circuit()
        graph = circuit.graph(block(circuit, *(circuit.input() for _ in rows.T)))
        numbers[name] = {"spins": graph.spins, "max_error": float(np.abs(xy.simulate(graph, rows) - wanted).max())}
    columns: dict[str, list[Any]] = {
        "Block": list(cases),
        "Stands for": [case[0] for case in cases.values()],
        "Working spins": [found["spins"] for found in numbers.values()],
        "Largest error": [f"{found['max_error']:.2g}" for found in numbers.values()],
    }
    parts: list[Picture | Table] = [
        Picture(
            figures.basic_blocks(),
            f"Figure 1. From the left: scaling, two scalings, the half sum, and the half sum with "
            f"the activation. {_LEGEND}",
        ),
        Picture(
            figures.block_responses(),
            "Figure 2. Responses of the blocks. The paper gives no J for the middle block of the negation; "
            "1.54 makes its slope −1.",
        ),
        Table(columns, "Absolute errors, on the working domain ±π/2 unless stated."),
    ]
    return Section("The blocks", parts), numbers


def self_locking() -> tuple[Section, Numbers]:
    """The section on self-locking spins, with its numbers."""
    graph = paper.figure_7_circuit()
    schedule = xy.self_lock(graph, spins=8, steps=8)
    difference = schedule.verify(DOMAIN[:, None])
    parts: list[Picture | dict[str, str]] = [
        Picture(draw_graph(graph), "Figure 7, left. F_t(0.5 (x + 1.4)), with a spin for each block."),
        Picture(draw_schedule(schedule), "Figure 7, right. The same spins, by number, on a pool of self-locking ones."),
        {**schedule.summary(), "Difference in the outputs": f"{difference:.1g} of their range"},
    ]
    return Section("Self-locking", parts), {"spins": schedule.spins, "steps": schedule.steps, "max_error": difference}


def optimal_couplings(points: int) -> tuple[Section, Numbers]:
    """The section on the best coupling for each factor, with its numbers."""
    factors = [-1, -0.5, -0.25, 0.1, 0.25, 0.75, 1.25, 2]
    numbers = {norm: [xy.scaling_coupling(factor, norm) for factor in factors] for norm in ("slope", "l1", "linf")}
    headings = ("J for small signals", "J best in L¹", "J best in L∞")
    columns = {
        name: [f"{coupling:.4f}" for coupling in found] for name, found in zip(headings, numbers.values(), strict=True)
    }
    parts: list[Picture | Table] = [
        Picture(
            figures.approximation_errors(points),
            "Figure 8. The paper's caption of (c) drops the factor 1.5. The half sum is exact, so (d) shows rounding.",
        ),
        Table({"k": factors, **columns}),
    ]
    return Section("The best couplings", parts), {"factor": factors, **numbers}
