"""Train classifiers of moons and circles for a lattice of 45 condensates, and run them in the polariton equations.

    python examples/polariton.py [--plot phases.png]

Needs the torch and sklearn extras.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import make_circles, make_moons

from spinloom import xy
from spinloom.plots.dynamics import phases_against_time
from spinloom.plots.style import save_figure
from spinloom.xy.native import Dense, Network

DATA = {"moons": partial(make_moons, noise=0.1), "circles": partial(make_circles, noise=0.1, factor=0.3)}
SPOT_AREAS = (None, 1000, 100, 30, 10, 3)  # µm². A smaller spot holds fewer polaritons, and is noisier.


def classifier(points: np.ndarray, labels: np.ndarray) -> xy.SpinGraph:
    torch.manual_seed(0)
    span = points.min(), points.max()
    network = Network(Dense(2, 12), Dense(12, 2), input_shape=(2,), input_range=span, swing=3, hardware="polariton")
    return network.fit(points, labels, epochs=30, rate=0.03).graph(points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=1000, help="the size of the test set")
    parser.add_argument("--plot", type=Path, help="save the phases of one moons point against time")
    options = parser.parse_args()

    for name, data in DATA.items():
        graph = classifier(*data(2000, random_state=0))
        points, labels = data(options.points, random_state=1)
        print(f"{name}: {graph.n_spins} condensates, inputs and references included")
        for area in SPOT_AREAS:
            result = xy.evolve(graph, points, xy.Polariton(spot_area=area))
            print(
                f"  {f'{area} µm²' if area else 'no noise':>9}: {np.mean(result.run.labels.filled(-1) == labels):6.1%}"
                f" right, {len(result.unlocked_rows) / len(labels):6.1%} of rows with an unlocked spin"
            )
            if area is None:
                print(f"{'':13}settling time {result.summary()['Settling time']}")
                if options.plot and name == "moons":
                    save_figure(phases_against_time(result.trace), options.plot)


if __name__ == "__main__":
    main()
