"""The RBM as a classical Ising system of visible and hidden spins, at any temperature."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom import __version__
from spinloom.core.errors import InputError, choose, whole_number
from spinloom.core.estimates import Estimate, with_errors
from spinloom.core.files import PathLike, load_dataset, save_dataset
from spinloom.core.limits import MOST_SAMPLES
from spinloom.core.progress import Progress, silent
from spinloom.core.ranges import Values, parse_values
from spinloom.core.summary import Summarised
from spinloom.core.threads import serial_blas
from spinloom.nqs.classical.chains import ClassicalSystem
from spinloom.nqs.classical.exact import sum_exactly
from spinloom.nqs.classical.moments import ThermalPoint
from spinloom.nqs.classical.peak import locate_peak
from spinloom.nqs.classical.sampling import FEWEST_BLOCKS, RunLength, sample_alone, sample_tempered
from spinloom.nqs.state import State
from spinloom.nqs.wavefunctions.rbm.machine import RBM

if TYPE_CHECKING:
    import xarray as xr

METHODS = ("auto", "gibbs", "cluster", "tempering", "metropolis", "exact")
MOST_EXACT_SITES = 24
MOST_TEMPERATURES = 1_000
COLDEST = 1e-3
HOTTEST = 1e6

KIND, VERSION = "spinloom thermodynamics", 1
_EXACT_BY_DEFAULT = 16  # Visible spins up to which the sum is quicker than sampling.


@dataclass(frozen=True, eq=False, repr=False)
class Thermodynamics(Summarised):
    """An RBM's thermodynamics as a classical Ising system.

    Attributes:
        dataset: Each quantity and its `_error` over `temperature`, with `equilibrated` and the `method` used.

    >>> result = nqs.thermal(nqs.RBM.of(np.eye(4)), "0.4:1.4:0.1")
    >>> round(result.peak_temperature.mean, 1)
    0.8
    """

    dataset: "xr.Dataset"

    @property
    def peak_temperature(self) -> Estimate:
        """Where the specific heat is largest. It is NaN if that is at an end of the range."""
        return Estimate(float(self.dataset["peak_temperature"]), float(self.dataset["peak_temperature_error"]))

    @property
    def peak_height(self) -> Estimate:
        """The specific heat at `peak_temperature`."""
        return Estimate(float(self.dataset["peak_height"]), float(self.dataset["peak_height_error"]))

    @property
    def doubts(self) -> list[str]:
        """The reasons not to trust these numbers in full, as sentences."""
        unsettled = self.dataset["temperature"].values[~self.dataset["equilibrated"].values]
        if not len(unsettled):
            return []
        listed = ", ".join(f"{temperature:g}" for temperature in unsettled)
        return [f"The chains had not equilibrated at T = {listed}: trust neither value nor error there."]

    def table(self) -> dict[str, list[str]]:
        shown = ("specific_heat", "energy", "magnetisation", "susceptibility", "binder_cumulant")
        temperatures = {"T": [f"{value:g}" for value in self.dataset["temperature"].values]}
        return temperatures | {name.replace("_", " ").capitalize(): with_errors(self.dataset, name) for name in shown}

    def summary(self) -> dict[str, str]:
        data = self.dataset
        temperature = data["temperature"].values
        height, place = (
            str(value) if value.error else f"{value.mean:.3g}" for value in (self.peak_height, self.peak_temperature)
        )
        found = not math.isnan(self.peak_height.mean)
        return {
            "RBM": data.attrs["rbm"],
            "Temperatures": f"{temperature.size} from {temperature[0]:g} to {temperature[-1]:g}",
            "Method": ", ".join(dict.fromkeys(data["method"].values)),
            "Equilibrated": f"{int(data['equilibrated'].sum())} of {temperature.size}",
            "Peak of C": f"{height} at T = {place}, interpolated" if found else "not inside this range",
        }

    def save(self, path: PathLike) -> None:
        """Write the dataset to `path` as netCDF."""
        save_dataset(path, KIND, VERSION, self.dataset)

    @classmethod
    def load(cls, path: PathLike) -> "Thermodynamics":
        """Read what `save` or `spinloom nqs thermal` wrote to `path`."""
        return cls(load_dataset(path, KIND, VERSION))


def thermal(
    state: State | RBM,
    temperatures: Values = "0.3:1.5:0.05",
    *,
    method: str = "auto",
    precision: float = 0.01,
    sweeps: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Thermodynamics:
    """Find the thermodynamics of E = -a·s - s W h - b·h. At T = 1, summing out h gives back the wave function.

    Args:
        state: A real RBM, or a state whose plain RBM is meant. Its signs and its sector play no part.
        temperatures: A number, a list, or a range as text, in the units of the weights.
        method: auto, exact, gibbs, cluster, tempering or metropolis. `auto` sums a small RBM exactly. It samples others
            by block Gibbs, adds cluster moves where that is slow, and tempers where those are too.
        precision: Each temperature is sampled until its specific heat has this relative error.
        sweeps: Fixes the length of each chain instead.
        seed: One seed gives one result.
        progress: Is told how the work goes.

    >>> nqs.thermal(nqs.RBM.of(np.eye(4)), [0.5, 1.0]).dataset["specific_heat"].dims
    ('temperature',)
    """
    rbm = state.rbm if isinstance(state, State) else state
    grid = check_temperatures(temperatures)
    method = choose("the method", method, METHODS)
    fixed = None if sweeps is None else whole_number("sweeps", sweeps, FEWEST_BLOCKS, MOST_SAMPLES)
    run_length = RunLength(check_precision(precision), fixed, whole_number("the seed", seed, 0))
    if rbm.is_complex:
        raise InputError("Expected an RBM with real weights; this one is complex, so it is no classical spin system.")
    if method == "exact":
        whole_number("the number of visible spins in an exact sum", rbm.visible, 1, MOST_EXACT_SITES)
    used = "exact" if method == "auto" and rbm.visible <= _EXACT_BY_DEFAULT else method
    with serial_blas():
        results = _measure(rbm, grid, used, run_length, progress)
    about = {"rbm": repr(rbm), "method": method, "precision": precision, "sweeps": fixed or 0, "seed": str(seed)}
    if isinstance(state, State):
        about["model"] = repr(state.hamiltonian)
    return Thermodynamics(_dataset(grid, results, about))


def check_temperatures(temperatures: Values) -> list[float]:
    """Return the temperatures that a list or a range names, in rising order."""
    grid = parse_values("the temperatures", temperatures)
    whole_number("the number of temperatures", len(grid), 1, MOST_TEMPERATURES)
    for temperature in (grid[0], grid[-1]):
        if not COLDEST <= temperature <= HOTTEST:
            raise InputError(f"Expected positive temperatures, from {COLDEST:g} to {HOTTEST:g}; got {temperature:g}.")
    return grid


def check_precision(precision: float) -> float:
    if not 1e-4 <= precision <= 1:
        raise InputError(f"Expected the precision to be a fraction from 0.0001 to 1; got {precision}.")
    return precision


def _measure(rbm: RBM, grid: list[float], method: str, run_length: RunLength, progress: Progress) -> list[ThermalPoint]:
    system = ClassicalSystem(rbm)
    results: dict[float, ThermalPoint] = {}

    def measure_alone(temperature: float) -> None:
        exact = method == "exact"
        results[temperature] = (
            sum_exactly(rbm, temperature) if exact else sample_alone(system, temperature, method, run_length)
        )
        progress("Temperatures", len(results), len(grid))

    progress("Temperatures", 0, len(grid))
    if method != "tempering":
        system.share(measure_alone, grid)
    stuck = [point for point in grid if method == "tempering" or (method == "auto" and not results[point].equilibrated)]
    if stuck:
        progress("Tempering", 0, None)
        results.update(zip(stuck, sample_tempered(system, stuck, run_length), strict=True))
    return [results[temperature] for temperature in grid]


def _dataset(grid: list[float], results: list[ThermalPoint], about: dict[str, Any]) -> "xr.Dataset":
    import xarray as xr

    series = {}
    for name in results[0].values:
        series[name] = np.array([result.values[name] for result in results])
        series[f"{name}_error"] = np.array([result.errors[name] for result in results])
    for name in ("equilibrated", "method", "autocorrelation_time", "sweeps"):
        series[name] = np.array([getattr(result, name) for result in results])
    variables: dict[str, Any] = {name: ("temperature", values) for name, values in series.items()}
    peak = locate_peak(np.array(grid), series["specific_heat"], series["specific_heat_error"])
    for name, found in zip(("peak_temperature", "peak_height"), peak, strict=True):
        variables |= {name: found.mean, f"{name}_error": found.error}
    return xr.Dataset(variables, {"temperature": grid}, {**about, "spinloom_version": __version__})
