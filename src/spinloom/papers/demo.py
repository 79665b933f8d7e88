"""Both jobs on small built-in examples, in one report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spinloom import nqs, xy
from spinloom.core.files import PathLike, check_outputs
from spinloom.core.kinds import REPORT, Output, table_output
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.tables import write_rows
from spinloom.nqs.state_files import KIND as STATE
from spinloom.plots.analysis import draw_series, draw_tail
from spinloom.plots.observables import correlation_figure
from spinloom.plots.report import Picture, Section, Table, write_report
from spinloom.plots.style import COLOURS, panels
from spinloom.xy.graph import KIND as GRAPH

FILES = ("report.html", "frustrated.nc", "state.nc", "rings.csv", "graph.npz")

_FRUSTRATED_LATTICE = "triangular:4x4"
_CHAIN = "chain:64"
_FIELDS = (0.9, 1.1)
_HARDWARE = "polariton-reciprocal"
_RADII = {"inner": 0.5, "outer": 1.0}
_NOISES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)  # rad
_INTRODUCTION = (
    "A neural network and a spin system can be the same object. The first two parts find quantum ground states, and "
    "read a phase from a network's weights. The third trains a noisy machine of XY spins on a table. "
    "Every number was computed in this run."
)


@dataclass(frozen=True, repr=False)
class Demo(Summarised):
    """The report, and the two main results in it."""

    path: Path
    state: nqs.State
    trained: xy.Trained

    @property
    def doubts(self) -> list[str]:
        return [*self.state.doubts, *self.trained.doubts]

    @property
    def numbers(self) -> dict[str, Any]:
        return {
            "nqs": {
                "energy": self.state.energy.mean,
                "energy_error": self.state.energy.error,
                "exact_energy": self.state.exact_energy,
            },
            "xy": {
                "accuracy": self.trained.score.mean,
                "accuracy_error": self.trained.score.error,
                "baseline_accuracy": self.trained.baseline.mean,
            },
        }

    def summary(self) -> dict[str, str]:
        state = self.state
        trained = self.trained
        return {
            "Ground state": f"{state.hamiltonian}: energy {state.energy.mean:.5f}, exact {state.exact_energy:.5f}",
            "Network": f"{trained.graph.n_spins} spins on {_HARDWARE}: {trained.score.mean:.1%} right, "
            f"where a digital network has {trained.baseline.mean:.1%}",
            "Report": str(self.path),
        }


def run(out_dir: PathLike, *, seed: int = 0, progress: Progress = silent) -> Demo:
    """Write `report.html` in `out_dir`, and beside it the other `FILES`, to try the other commands on."""
    report, frustrated_file, chain_file, table_file, graph_file = (Path(out_dir, name) for name in FILES)
    table = _rings(600, seed)
    check_outputs(
        Output(report, REPORT),
        Output(frustrated_file, STATE),
        Output(chain_file, STATE),
        table_output(table_file, list(table)),
        Output(graph_file, GRAPH),
    )

    frustrated = nqs.train(nqs.heisenberg(_FRUSTRATED_LATTICE), seed=seed, progress=progress)
    frustrated.save(frustrated_file)

    chains = [nqs.train(nqs.tfi(_CHAIN, field), seed=seed, progress=progress) for field in _FIELDS]
    chains[0].save(chain_file)

    write_rows(table_file, table.to_numpy(), list(table))
    trained = xy.train(table, "ring", hardware=_HARDWARE, seed=seed, progress=progress)
    trained.save(graph_file)

    sections = [
        _ground_state(frustrated, seed, progress),
        _inside_the_network(chains, seed, progress),
        _machine(trained, seed),
    ]
    write_report(report, "spinloom in a minute", _INTRODUCTION, sections)
    return Demo(report, frustrated, trained)


def _rings(count: int, seed: int) -> pd.DataFrame:
    """Points scattered about two rings, which no straight line tells apart."""
    rng = np.random.default_rng(seed)
    ring = rng.choice(list(_RADII), count)
    radius = rng.normal([_RADII[name] for name in ring], 0.1)
    angle = rng.uniform(0, 2 * np.pi, count)
    return pd.DataFrame({"x": radius * np.cos(angle), "y": radius * np.sin(angle), "ring": ring})


def _ground_state(state: nqs.State, seed: int, progress: Progress) -> Section:
    command = f"spinloom nqs train --model heisenberg --lattice {_FRUSTRATED_LATTICE}"
    measurement = nqs.measure(state, seed=seed, progress=progress)
    parts: list[Any] = [
        "Antiferromagnetic bonds on triangles cannot all be satisfied, so the wave function has signs that nobody "
        "knows in advance. Training finds them, and the symmetry sector, from the Hamiltonian alone.",
        f"The same as: {command}",
        state.summary(),
        Table(measurement.table(), "Its correlations, beside the exact ones."),
        Picture(correlation_figure(measurement), "Correlations, the energy of each bond, and the structure factor."),
    ]
    return Section("A frustrated magnet", parts)


def _inside_the_network(states: list[nqs.State], seed: int, progress: Progress) -> Section:
    figure, (tail, heat) = panels(2)
    for field, state in zip(_FIELDS, states, strict=True):
        draw_tail(tail, nqs.weights(state), label=f"Γ = {field}")
        thermal = nqs.thermal(state, "0.3:1.3:0.05", seed=seed, progress=progress)
        draw_series(heat, thermal.dataset, "specific_heat", "temperature")
    tail.set(ylim=(-0.05, 0.6))
    tail.legend(frameon=False)
    caption = (
        "Left: in the ordered phase (Γ < 1) the weights keep a tail at all distances; in the disordered phase they do "
        "not. Right: read as a classical Ising system, the network with the tail has a sharp peak in its specific heat."
    )
    introduction = (
        f"The transverse-field Ising model on {_CHAIN} as a restricted Boltzmann machine, after Nomura (2022)."
    )
    parts: list[Any] = [introduction, "For the ordered state: spinloom nqs weights state.nc", Picture(figure, caption)]
    return Section("The physics in a network's weights", parts)


def _machine(trained: xy.Trained, seed: int) -> Section:
    unseen = _rings(600, seed + 1)
    points = unseen[["x", "y"]]
    figure, (decisions, tolerance) = panels(2)

    answers = np.ma.filled(xy.run(trained, points, seed=seed).labels, "")
    for ring, colour in zip(_RADII, COLOURS, strict=False):
        decisions.scatter(*points[answers == ring].to_numpy().T, s=8, color=colour, label=ring)
    mistakes = points[answers != unseen["ring"]]
    decisions.scatter(*mistakes.to_numpy().T, s=30, marker="x", color="black", label="wrong")
    decisions.set(xlabel="x", ylabel="y", aspect="equal")
    decisions.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))

    curves = xy.tolerance(trained, points, noise=_NOISES, labels=unseen["ring"].to_numpy(str), repeats=3, seed=seed)
    draw_series(tolerance, curves.dataset, "accuracy", "phase_noise", scale=100)
    tolerance.axvline(trained.graph.hardware.phase_noise, color="0.3", linestyle="--", linewidth=1)
    tolerance.set(xscale="log", xlabel="Phase noise (rad)", ylabel="Accuracy (%)")

    caption = (
        "Left: what one simulated device answers for new points. "
        "Right: the same graph under less and more noise than its machine has (dashed)."
    )
    parts: list[Any] = [
        "The machine is small and noisy, and its couplings act both ways. Its spins come to rest in a minimum of the "
        "XY energy, and nothing else computes. It learns to tell two rings of points apart.",
        f"The same as: spinloom xy train rings.csv --target ring --hardware {_HARDWARE} --out graph.npz",
        trained.summary(),
        Picture(figure, caption),
    ]
    return Section("A network on a noisy machine", parts)
