"""Train a network through the spin equation, with one spin for each neuron, and score its graph as noise rises.

    python examples/native.py              scikit-learn's digits, on 42 working spins
    python examples/native.py mnist.npz    MNIST, from a file of x_train, y_train, x_test and y_test

Needs the torch extra, and the sklearn extra for the digits.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from images import Images, read_images

from spinloom import xy
from spinloom.xy.native import Conv, Dense, Network

HARDWARE = xy.Hardware(phase_noise=0.01, coupling_bits=8)


def digits(epochs: int | None, seed: int) -> tuple[Network, Images, Images]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split(pixels / 16, labels, test_size=0.25, stratify=labels, random_state=seed)
    training = Images(*parts[::2])
    test = Images(*parts[1::2])
    network = Network(Dense(64, 32), Dense(32, 10), input_shape=(64,), hardware=HARDWARE)
    return network.fit(*training, epochs=epochs, jitter=0.12, seed=seed), training, test


def mnist(path: Path, epochs: int | None, seed: int) -> tuple[Network, Images, Images]:
    training, test = read_images(path, (1, 28, 28))
    layers = Conv(1, 16, 6, stride=2), Conv(16, 32, 4, stride=2), Dense(800, 96), Dense(96, 10)
    network = Network(*layers, input_shape=(1, 28, 28), hardware=HARDWARE)
    return network.fit(*training, epochs=epochs, seed=seed), training, test


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, help="save the graph here")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    train = partial(mnist, options.data) if options.data else digits
    network, training, test = train(options.epochs, options.seed)
    graph = network.graph(training.pixels[:1000])
    if options.out:
        graph.save(options.out)

    print(graph, f"\n\nAccuracy on {len(test.labels):,} test images, at 8 bits:")
    for noise in (0.01, 0.1, 0.2, 0.3):
        labels = xy.run(graph, test.pixels, hardware=replace(HARDWARE, phase_noise=noise), seed=options.seed).labels
        print(f"{noise:4} rad  {np.mean(labels.filled(-1) == test.labels):.2%}")


if __name__ == "__main__":
    main()
