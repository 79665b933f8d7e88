"""The paper's promise on a true XY machine: moons and circles as Hamiltonians, and training on a flawed device."""

from dataclasses import replace

import numpy as np

from spinloom import xy
from spinloom.papers import xy_circuits as paper
from spinloom.papers import xy_figures as figures
from spinloom.papers.xy_block_studies import Numbers
from spinloom.plots.report import Picture, Section, Table

HARDWARE = "polariton-reciprocal"
DISORDER = 0.3
DETUNING = 1e-5  # rad/ps
TRAINING_POINTS = 1000
DEVICE_SAMPLES = 3000
_INTRODUCTION = (
    "The paper's blocks need couplings that act one way, which a machine that minimises Σ J cos(θ_i − θ_j) does not "
    f"have. These networks were trained through the equilibrium of such a machine, the preset {HARDWARE}, on "
    f"{TRAINING_POINTS:,} points. The polariton equations run them from random phases, with the couplings as stored."
)
_ON_THE_DEVICE = (
    f"Each network was then built into a simulated device whose couplings are off by {DISORDER:.0%} and whose "
    f"spins are detuned by {DETUNING:g} rad/ps, and trained there "
    f"by equilibrium propagation on {DEVICE_SAMPLES:,} samples, from nothing but the phases that it gave."
)


def hamiltonians(count: int, seed: int) -> tuple[Section, Numbers]:
    """Train both classifiers, and score them on `count` unseen points. The `seed` draws points, weights and devices."""
    numbers: Numbers = {}
    pictures = []
    for data in (paper.circles, paper.moons):
        numbers[data.__name__], picture = _study(*data(TRAINING_POINTS, seed + 1), *data(count, seed), seed)
        pictures.append(picture)
    layout = {
        "condensates": ("Condensates", ","),
        "at_rest": ("Spin equation", ".1%"),
        "polariton": ("Polariton equations", ".1%"),
        "settling_time": ("Settling time (ps)", ",.0f"),
        "flawed": ("Flawed device", ".1%"),
        "trained_on_device": ("Trained on it", ".1%"),
    }
    columns = {name: [format(found[key], form) for found in numbers.values()] for key, (name, form) in layout.items()}
    table = Table({"Data": [name.capitalize() for name in numbers], **columns}, f"Accuracy on {count:,} unseen points.")
    return Section("On a true XY machine", [_INTRODUCTION, _ON_THE_DEVICE, table, *pictures]), numbers


def _study(
    seen: np.ndarray, answers: np.ndarray, points: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[Numbers, Picture]:
    graph = xy.train(seen, answers, hardware=HARDWARE, refit=False, seed=seed).graph
    flawed = replace(
        graph.hardware, coupling_disorder=DISORDER, detuning_spread=DETUNING, coupling_rate=graph.hardware.rate
    )
    device = xy.SimulatedDevice(graph, flawed, seed)
    tuned = xy.train_on_device(graph, device, seen, samples=DEVICE_SAMPLES, seed=seed).graph

    def on(hardware: xy.Hardware, programmed: xy.SpinGraph) -> figures.Scores:
        return lambda x: xy.simulate(programmed, x, hardware=hardware, seed=seed) @ np.array([-1, 1])

    models = {"at_rest": on(graph.hardware, graph), "flawed": on(flawed, graph), "trained_on_device": on(flawed, tuned)}
    condensates = xy.evolve(graph, points, xy.Polariton(), seed=seed)
    numbers = {
        "condensates": graph.n_spins,
        **{name: float(np.mean((model(points) > 0) == labels)) for name, model in models.items()},
        "polariton": float(np.mean(np.ma.filled(condensates.run.labels, -1) == labels)),
        "settling_time": float(np.nanmedian(condensates.settling_time)),
    }
    titles = ("as designed", "on the flawed device", "trained on that device")
    maps = figures.decision_maps(points[:200], labels[:200], None, dict(zip(titles, models.values(), strict=True)))
    return numbers, Picture(maps, "Decision regions of the machine at rest, with its noise, and below them its score.")
