"""What the image examples share: reading a labelled data set."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from spinloom.core.tables import read_array
from spinloom.xy.data.samples import flat_samples


class Images(NamedTuple):
    """Pixels in [0, 1], shaped (samples, channels, height, width), and their classes."""

    pixels: np.ndarray
    labels: np.ndarray


def read_images(path: Path, shape: tuple[int, int, int]) -> tuple[Images, Images]:
    """Read the training and test sets from an .npz file of x_train, y_train, x_test and y_test.

    Channels may come first or last, and pixels may run to 1 or to 255.
    """

    def read(part: str) -> Images:
        pixels = flat_samples(f"{path}:x_{part}", shape).astype(np.float32).reshape(-1, *shape)
        labels = read_array(f"{path}:y_{part}").ravel().astype(np.int64)
        return Images(pixels / 255 if pixels.max() > 1 else pixels, labels)

    return read("train"), read("test")
