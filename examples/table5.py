"""Train one of the two networks in Table 5 of the XY paper, compile it to spins, and score both.

    python examples/table5.py mnist mnist.npz
    python examples/table5.py cifar cifar10.npz --hardware precise

The data file holds x_train, y_train, x_test and y_test. Needs the torch extra.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from images import Images, read_images
from torch import nn

from spinloom import InputError, xy


class Centre(nn.Module):
    """Centred pixels train faster. The compiler folds this into the first convolution."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 4 * (x - 0.5)


def mnist_network() -> nn.Module:
    """Up to its logits: the final softmax does not change the class."""
    return nn.Sequential(
        *(nn.Conv2d(1, 10, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(320, 50), nn.ReLU(), nn.Linear(50, 10)),
    )


def cifar_network() -> nn.Module:
    """With the activations and the second pooling layer that the table leaves out."""
    return nn.Sequential(
        *(Centre(), nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


RECIPES = {
    "mnist": (mnist_network, (1, 28, 28), {"epochs": 3, "rate": 1e-2, "decay": 0.01, "mirror": False}),
    "cifar": (cifar_network, (3, 32, 32), {"epochs": 15, "rate": 5e-3, "decay": 0.1, "mirror": True}),
}


def train(model: nn.Module, images: Images, *, epochs: int, rate: float, decay: float, mirror: bool) -> None:
    """Minimise the cross-entropy with AdamW. With `mirror`, every other batch is flipped from left to right."""
    pixels, labels = map(torch.from_numpy, images)
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(labels)).split(64)]
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=len(batches))
    model.to(memory_format=torch.channels_last).train()  # Pooling is faster in this layout.
    for step, batch in enumerate(batches):
        x = pixels[batch].flip(3) if mirror and step % 2 else pixels[batch]
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    model.to(memory_format=torch.contiguous_format).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("network", choices=RECIPES)
    parser.add_argument("data", type=Path)
    parser.add_argument("--hardware", default="ideal", help="a preset or a TOML file")
    parser.add_argument("--out", type=Path, help="save the graph here")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    build, shape, recipe = RECIPES[options.network]
    hardware = xy.Hardware.of(options.hardware)
    training, test = read_images(options.data, shape)

    torch.manual_seed(options.seed)
    model = build()
    train(model, training, **recipe)
    compiled = xy.compile(model, training.pixels[:5000], hardware=hardware, seed=options.seed)
    if options.out:
        compiled.save(options.out)

    with torch.no_grad():
        source = torch.cat([model(batch) for batch in torch.from_numpy(test.pixels).split(500)]).argmax(1).numpy()
    spins = xy.run(compiled, test.pixels, seed=options.seed).labels.filled(-1)  # A row out of range counts as wrong.
    print(compiled.graph, f"\n\nOn {len(source):,} test images:")
    print(f"source accuracy  {np.mean(source == test.labels):.2%}")
    print(f"spin accuracy    {np.mean(spins == test.labels):.2%}")
    print(f"agreement        {np.mean(spins == source):.2%}")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}")
