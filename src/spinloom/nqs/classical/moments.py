"""From moments of the energy and the magnetisation to thermodynamic quantities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

MOMENTS = 6
ENERGY, ENERGY_SQUARED, HIDDEN_VARIANCE, ORDER, ORDER_SQUARED, ORDER_FOURTH = range(MOMENTS)


@dataclass(frozen=True)
class ThermalPoint:
    """The quantities at one temperature, and how they were found. `sweeps` counts those of all chains."""

    values: Mapping[str, Any]
    errors: Mapping[str, float]
    method: str
    equilibrated: bool = True
    autocorrelation_time: float = 1.0
    sweeps: int = 0


def moments(energy: np.ndarray, hidden_variance: np.ndarray | float, magnetisation: np.ndarray) -> np.ndarray:
    """Stack what must be averaged. The energy's mean and variance are over the hidden spins, given the visible."""
    square = magnetisation**2
    return np.stack([energy, energy**2, hidden_variance, abs(magnetisation), square, square**2])


def quantities(mean: np.ndarray, temperature: np.ndarray | float, visible: int, spins: int) -> dict[str, np.ndarray]:
    """Energies are per classical spin. The magnetisation m is that of the visible spins, per spin."""
    variance = (mean[HIDDEN_VARIANCE] + np.maximum(mean[ENERGY_SQUARED] - mean[ENERGY] ** 2, 0)) / spins
    with np.errstate(invalid="ignore"):  # The cumulant is 0/0 if m is always 0.
        binder = 1 - mean[ORDER_FOURTH] / (3 * mean[ORDER_SQUARED] ** 2)
    return {
        "energy": mean[ENERGY] / spins,
        "energy_variance": variance,
        "specific_heat": variance / temperature**2,
        "magnetisation": mean[ORDER],
        "susceptibility": visible * (mean[ORDER_SQUARED] - mean[ORDER] ** 2) / temperature,
        "binder_cumulant": binder,
    }
