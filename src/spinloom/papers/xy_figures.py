"""The figures of the XY paper, rebuilt from their captions. Every curve of a block comes from a simulated graph."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spinloom.papers.xy_circuits import TanhNetwork
from spinloom.plots.graphs import draw_graph
from spinloom.plots.style import COLOURS, panels
from spinloom.xy import Circuit, SpinGraph, scaling_coupling, simulate
from spinloom.xy.blocks import NEGATION_COUPLING, WORKING_DOMAIN, Spin, scaling_error

DOMAIN = np.linspace(-WORKING_DOMAIN, WORKING_DOMAIN, 401)
OPTIMAL_ACTIVATION = -0.9036
Scores = Callable[[np.ndarray], np.ndarray]


def response(block: Callable[[Circuit, Spin], Spin], x: np.ndarray = DOMAIN) -> np.ndarray:
    """The output of a circuit of one input."""
    circuit = Circuit()
    return simulate(circuit.graph(block(circuit, circuit.input())), x[:, None])[:, 0]


def activation_target(x: np.ndarray) -> np.ndarray:
    """1.5 tanh 4x + x/2, which the paper's activation block approximates."""
    return np.asarray(1.5 * np.tanh(4 * x) + x / 2)


def basic_blocks() -> Figure:
    """Figure 1."""
    circuit = Circuit()
    x = [circuit.input() for _ in range(6)]
    return draw_graph(
        circuit.graph(
            circuit.against_pi(x[0], 1),
            circuit.against_pi(circuit.against_pi(x[1], 0.5), 2),
            circuit.half_sum(x[2], x[3]),
            circuit.activation(circuit.half_sum(x[4], x[5])),
        )
    )


def block_responses() -> Figure:
    """Figure 2."""
    figure, axes = panels(3, 2, width=3.4, height=3.0)
    families = {"(a) F((θ|-1), (π|J))": (-0.9, -0.5, 0, 1, 3), "(b) k < 1": (0.1, 0.33, 1, 3, 9)}
    for panel, (title, couplings) in zip(
        axes, {**families, "(c) J < 0": (-0.1, -0.3, -0.6, -0.9)}.items(), strict=False
    ):
        x = DOMAIN * (1.99 if panel is axes[0] else 1)
        for coupling in couplings:
            panel.plot(x, response(partial(Circuit.against_pi, coupling=coupling), x), label=f"J = {coupling:g}")
        panel.set_title(title)
    for coupling in (1.33, NEGATION_COUPLING, 2, 3):
        axes[3].plot(DOMAIN, response(partial(Circuit.negate, coupling=coupling)), label=f"J = {coupling:.3g}")
    axes[3].plot(DOMAIN, -DOMAIN, "k--", linewidth=1, label="−θ")
    for other in (-1, 0, 1):
        axes[4].plot(DOMAIN, _half_sum_with(other), label=f"θ₂ = {other}")
    axes[5].plot(DOMAIN, response(Circuit.activation), label="J = -0.9")
    axes[5].plot(DOMAIN, activation_target(DOMAIN), "k--", linewidth=1, label="1.5 tanh 4θ + θ/2")
    for panel, title in zip(axes[3:], ("(d) Negation, six blocks", "(e) Half sum", "(f) Activation"), strict=True):
        panel.set_title(title)
    for panel in axes:
        panel.set(xlabel="θ in", ylabel="θ out")
        panel.legend(fontsize=7, frameon=False)
    return figure


def function_fit(function: TanhNetwork, circuit: SpinGraph, compiled: SpinGraph) -> Figure:
    """The top of Figures 3 and 4, with the compiled graph added."""
    figure, (values, errors) = panels(2)
    exact = function(DOMAIN[:, None])
    for name, graph in (("the paper's blocks", circuit), ("compiled", compiled)):
        found = simulate(graph, DOMAIN[:, None])
        values.plot(DOMAIN, found, label=f"{name}, {graph.spins} spins")
        errors.semilogy(DOMAIN, np.abs(found - exact) / np.ptp(exact))
    values.plot(DOMAIN, exact, "k--", linewidth=1, label="exact")
    values.set(xlabel="x", ylabel="value")
    values.legend(frameon=False)
    errors.set(xlabel="x", ylabel="error over the range", ylim=(1e-8, 1))
    return figure


def decision_maps(
    points: np.ndarray, labels: np.ndarray, network: TanhNetwork | None, models: Mapping[str, Scores]
) -> Figure:
    """The top and middle rows of Figures 5 and 6: the boundary of each of the `models`, over the surface of its score.

    Some `points` are drawn with their `labels`, and the first panel gets the zeros of any `network`'s hidden sums.
    """
    figure, axes = panels(len(models), 2, width=2.7, height=2.6)
    x, y = np.meshgrid(*(np.linspace(side.min() - 0.1, side.max() + 0.1, 90) for side in points.T))
    grid = np.column_stack([x.ravel(), y.ravel()])
    for above, below, (name, model) in zip(axes, axes[len(models) :], models.items(), strict=False):
        score = model(grid).reshape(x.shape)
        above.contourf(x, y, score, levels=[-1e9, 0, 1e9], colors=COLOURS[:2], alpha=0.2)
        above.scatter(*points.T, c=[COLOURS[label] for label in labels], s=5)
        above.set_title(name, fontsize=9)
        reach = np.abs(score).max()
        figure.colorbar(
            below.contourf(x, y, score, 14, cmap="RdBu_r", vmin=-reach, vmax=reach),
            location="bottom",
            ticks=MaxNLocator(3),
        )
    for unit in network.sums(grid).T if network else ():
        axes[0].contour(x, y, unit.reshape(x.shape), levels=[0], colors="black", linewidths=0.8)
    return figure


def approximation_errors(points: int) -> Figure:
    """Figure 8, with `points` factors in each of (a) and (b)."""
    figure, axes = panels(2, 2)
    cases = [("(a)", 1, 1.5, "1/k − 1", -1, 100), ("(b)", -1, 1.0, "0.4 − 1/k", 0.4, 2)]
    for panel, (letter, sign, largest, formula, intercept, magnified) in zip(axes, cases, strict=False):
        factors = sign * np.union1d(np.linspace(0.1, largest, points), [0.5, 1])
        for norm, name, line in (("l1", "L¹", "-"), ("linf", "L∞", ":")):
            best = [scaling_coupling(factor, norm) for factor in factors]
            errors = [magnified * scaling_error(k, coupling, norm) for k, coupling in zip(factors, best, strict=True)]
            panel.plot(factors, best, line, color=COLOURS[0], label=f"J(k), best in {name}")
            panel.plot(factors, errors, line, color=COLOURS[1], label=f"{magnified} × its {name} error")
        panel.plot(factors, intercept + 1 / np.abs(factors), "k--", linewidth=1, label=formula)
        panel.set(xlabel="k", ylim=(-1, 10), title=f"{letter} Multiplying by k {'>' if sign > 0 else '<'} 0")
    found = response(partial(Circuit.activation, coupling=OPTIMAL_ACTIVATION))
    axes[2].plot(DOMAIN, found, label=f"J = {OPTIMAL_ACTIVATION}")
    axes[2].plot(DOMAIN, np.abs(found - activation_target(DOMAIN)), label="error")
    axes[2].plot(DOMAIN, activation_target(DOMAIN), "k--", linewidth=1, label="1.5 tanh 4x + x/2")
    axes[2].set(xlabel="x", title="(c) Activation")
    for other in (-0.2, 0.2):
        found = _half_sum_with(other * np.pi)
        (line,) = axes[3].plot(DOMAIN, found, label=f"y = {other}π")
        error = 1e15 * np.abs(found - (DOMAIN + other * np.pi) / 2)
        axes[3].plot(DOMAIN, error, ".", markersize=1, color=line.get_color(), label="10¹⁵ × its error")
    axes[3].set(xlabel="x", title="(d) Half sum")
    for panel in axes:
        panel.legend(fontsize=7, frameon=False)
    return figure


def _half_sum_with(other: float) -> np.ndarray:
    return response(lambda circuit, x: circuit.half_sum(x, circuit.constant(other)))
