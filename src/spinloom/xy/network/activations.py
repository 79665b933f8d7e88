"""The smooth curves that spins are fitted to. Every smooth activation is built from these, kinks and products."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy


@dataclass(frozen=True)
class Curve:
    """A monotonic function that levels off, so that one gadget serves for arguments of any size."""

    function: Callable[[np.ndarray], np.ndarray]
    width: float  # Most of its change lies within this distance of 0.
    steepest: float  # No slope is larger.
    one_sided: bool = False  # Its argument is never negative.


CURVES = {
    "tanh": Curve(np.tanh, 2.0, 1.0),
    "erf": Curve(lambda z: scipy.special.erf(z), 1.5, 1.13),
    "gelu gate": Curve(lambda z: np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)), 2.0, 0.8),
    "mish gate": Curve(lambda z: np.tanh(np.logaddexp(0, z)), 2.5, 0.36),
    "decay": Curve(lambda t: np.exp(-t), 2.0, 1.0, one_sided=True),
    "reciprocal": Curve(lambda t: 1 / (1 + t), 3.0, 1.0, one_sided=True),
    "softplus tail": Curve(lambda t: np.logaddexp(0, -t), 2.0, 0.5, one_sided=True),
}


def respond(function: str, operands: list[np.ndarray], slope: np.ndarray | float = 0.0) -> np.ndarray:
    """The exact value of "identity", "kink" (z above 0 and slope · z below), "product" or a curve."""
    z = operands[0]
    if function == "identity":
        return z
    if function == "kink":
        return np.where(z > 0, z, slope * z)
    if function == "product":
        return np.asarray(z * operands[1])
    return CURVES[function].function(z)
