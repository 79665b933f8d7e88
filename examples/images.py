"""What the examples share: reading labelled images, and an ordinary training loop."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch


class Images(NamedTuple):
    """Pixels in [0, 1], shaped (samples, channels, height, width), and their classes."""

    pixels: np.ndarray
    labels: np.ndarray


def read_images(path: Path) -> tuple[Images, Images]:
    """Read the training and test sets from an .npz file of x_train, y_train, x_test and y_test, in bytes."""
    with np.load(path) as file:
        train, test = (
            Images(_channels_first(file[f"x_{part}"]), file[f"y_{part}"].ravel().astype(np.int64))
            for part in ("train", "test")
        )
    return train, test


def _channels_first(images: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(images.reshape(*images.shape[:3], -1).transpose(0, 3, 1, 2), np.float32) / 255


def train(model: torch.nn.Module, images: Images, epochs: int, *, rate: float, decay: float, mirror: bool) -> None:
    """Minimise the cross-entropy with AdamW. With `mirror`, every other batch is flipped from left to right."""
    pixels, labels = map(torch.from_numpy, images)
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(labels)).split(64)]
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=len(batches))
    model.to(memory_format=torch.channels_last).train()  # Pooling is several times faster in this layout.
    for step, batch in enumerate(batches):
        x = pixels[batch].flip(3) if mirror and step % 2 else pixels[batch]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    model.to(memory_format=torch.contiguous_format).eval()
