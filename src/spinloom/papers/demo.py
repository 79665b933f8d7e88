"""Both jobs on small built-in examples, in one report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spinloom import nqs, xy
from spinloom.core.files import PathLike, check_outputs
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.papers.xy_circuits import TABLE_1, circles
from spinloom.papers.xy_figures import decision_maps
from spinloom.plots.analysis import draw_series, draw_tail
from spinloom.plots.graphs import draw_graph
from spinloom.plots.report import Picture, Section, write_report
from spinloom.plots.style import panels
from spinloom.plots.training import training_figure
from spinloom.plots.xy_accuracy import accuracy_figure

_LATTICE = "chain:64"
_FIELDS = (0.9, 1.1)
_INTRODUCTION = (
    "A neural network and a classical spin system can be the same object. The first part finds a quantum ground state "
    "as a network and reads its phase from the weights. The second turns a trained network into spins. "
    "Every number was computed in this run."
)


@dataclass(frozen=True, repr=False)
class Demo(Summarised):
    """The report, and the two main results in it."""

    path: Path
    state: nqs.State
    compiled: xy.Compiled

    @property
    def doubts(self) -> list[str]:
        return [*self.state.doubts, *self.compiled.doubts]

    @property
    def numbers(self) -> dict[str, Any]:
        state, compiled = self.state, self.compiled
        return {
            "nqs": {
                "energy": state.energy.mean,
                "energy_error": state.energy.error,
                "exact_energy": state.exact_energy,
            },
            "xy": {"max_error": compiled.max_error, "agreement": compiled.agreement},
        }

    def summary(self) -> dict[str, str]:
        state, graph = self.state, self.compiled.graph
        return {
            "Ground state": f"{state.hamiltonian}: energy {state.energy}, exact {state.exact_energy:.4f}",
            "Network": f"{graph.spins} spins, within {self.compiled.max_error:.1e} of the output range",
            "Report": str(self.path),
        }


def run(out_dir: PathLike, *, seed: int = 0, progress: Progress = silent) -> Demo:
    """Write `report.html` in `out_dir`, and beside it `state.nc` and `graph.npz` to try the other commands on."""
    path, state_file, graph_file = (Path(out_dir, name) for name in ("report.html", "state.nc", "graph.npz"))
    check_outputs(path, state_file, graph_file)
    states = [nqs.train(nqs.tfi(_LATTICE, field), seed=seed, progress=progress) for field in _FIELDS]
    states[0].save(state_file)
    sections = [_ground_state(states[0]), _inside_the_network(states, seed, progress)]
    points, _ = circles(2000, seed)
    compiled = xy.compile(TABLE_1.to_onnx(), points, seed=seed, progress=progress)
    compiled.save(graph_file)
    sections.append(_spins(compiled, seed))
    write_report(path, "spinloom in a minute", _INTRODUCTION, sections)
    return Demo(path, states[0], compiled)


def _ground_state(state: nqs.State) -> Section:
    command = f"spinloom nqs train --model tfi --lattice {_LATTICE} --field {_FIELDS[0]}"
    caption = "The energy during training, from both starts. The gap that remains is the limit of this small network."
    picture = Picture(training_figure(state), caption)
    return Section("A ground state as a Boltzmann machine", [f"The same as: {command}", state.summary(), picture])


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
    return Section("The physics in its weights", [Picture(figure, caption)])


def _spins(compiled: xy.Compiled, seed: int) -> Section:
    unseen, labels = circles(400, seed + 1)

    def by_spins(points: np.ndarray) -> np.ndarray:
        return np.diff(xy.simulate(compiled.graph, points))[:, 0]

    models = {"the network": lambda points: np.diff(TABLE_1(points))[:, 0], "the spins": by_spins}
    check = xy.check(compiled, TABLE_1.to_onnx(), unseen)
    parts: list[Any] = [
        "A small tanh network that tells two rings of points apart (Table 1 of Stroev and Berloff), compiled for ideal "
        "hardware. Each spin settles at the phase of its summed drives, and nothing else computes.",
        compiled.summary(),
        Picture(draw_graph(compiled.graph), "The graph that a laboratory would wire. Signals run from top to bottom."),
        Picture(decision_maps(unseen, labels, TABLE_1, models), "Decisions (above) and scores (below) on new points."),
        Picture(accuracy_figure(check), "The spins against ONNX Runtime, and the error after each layer."),
    ]
    return Section("A neural network as XY spins", parts)
