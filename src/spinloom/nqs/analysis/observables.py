"""Magnetisations, correlations and entanglement of a state, with error bars from independent chains."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError, whole_number
from spinloom.core.estimates import LARGEST_R_HAT, Estimate, RunningMoments, with_error, with_errors
from spinloom.core.files import PathLike, load_dataset, save_dataset
from spinloom.core.limits import MOST_SAMPLES
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.threads import parallel_map, pieces, serial_blas
from spinloom.nqs.analysis.estimators import Estimators
from spinloom.nqs.sampling.energy import ROUNDING
from spinloom.nqs.sampling.equilibrium import chain_count, equilibrate
from spinloom.nqs.state import State
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.wavefunctions.chains import Block
from spinloom.nqs.wavefunctions.rbm.sampler import RBMSampler

if TYPE_CHECKING:
    import xarray as xr

KIND, VERSION = "spinloom measurement", 1
_USUAL_SAMPLES = 2**16
_FEWEST_USUAL_SAMPLES = 2**13
_USUAL_SAMPLED_SPINS = 2**25
_SWEEPS_BETWEEN_DRAWS = 4  # A draw costs more than these sweeps do.
_DRAWS_AT_ONCE = 16
_MOST_DOUBLINGS = 4
_CORRELATIONS_SHOWN = 8
_LABELS = {
    "energy": "Energy",
    "variance": "Variance",
    "v_score": "V-score",
    "magnetisation_z": "⟨z⟩ per site",
    "magnetisation_x": "⟨x⟩ per site",
    "abs_magnetisation": "⟨|Σz|⟩/N",
    "magnetisation_squared": "⟨(Σz)²⟩/N²",
    "renyi2": "Rényi-2 entropy",
}

Means = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Measurement(Summarised):
    """Observables in `dataset`, each NAME with its NAME_error. `measurement["energy"]` is a number's `Estimate`."""

    dataset: "xr.Dataset"

    def __getitem__(self, name: str) -> Estimate:
        return Estimate(float(self.dataset[name]), float(self.dataset[f"{name}_error"]))

    @property
    def doubts(self) -> list[str]:
        """The reasons not to trust these values in full, as sentences."""
        doubts = []
        if self.dataset.r_hat > LARGEST_R_HAT:
            doubts.append(f"The chains disagree (R-hat {self.dataset.r_hat:.2f} > {LARGEST_R_HAT}). Take more samples.")
        if math.isnan(self["renyi2"].mean):
            doubts.append("Noise hides the Rényi-2 entropy. Take more samples, or a smaller region.")
        if np.isnan(self.dataset.xx).any():
            doubts.append("The weights are so large that the ratios for xx and yy overflow.")
        return doubts

    def table(self) -> dict[str, list[str]]:
        """The correlations with one site at each of the nearest distances."""
        data = self.dataset
        origin = 0 if isinstance(data.origin, str) else int(data.origin)
        by_distance = np.unique(data.get("distance", data.site).data.round(9), return_index=True)[1]
        shown = data.isel(site=by_distance[by_distance != origin][:_CORRELATIONS_SHOWN])
        sites = {f"From site {origin} to": list(map(str, shown.site.data))}
        return sites | {name: with_errors(shown, name) for name in ("zz", "xx", "yy")}

    def summary(self) -> dict[str, str]:
        data = self.dataset
        rows = {"Model": data.model} | {label: str(self[name]) for name, label in _LABELS.items()}
        rows[_LABELS["renyi2"]] += f" for {data.sizes['region']} of {data.sizes['site']} sites"
        if "structure_factor" in data:
            peak = data.isel(q=int(data.structure_factor.data.argmax()))
            where = ", ".join(f"{component / np.pi:.3g}" for component in peak.wave_vector.data)
            height = with_error(float(peak.structure_factor), float(peak.structure_factor_error))
            rows["Peak of S(q)"] = f"{height} at q/π = ({where})"
        return rows | {"Sampling": f"{data.samples:,} samples, R-hat {data.r_hat:.3f}"}

    def save(self, path: PathLike) -> None:
        """Write `dataset` as netCDF."""
        save_dataset(path, KIND, VERSION, self.dataset)

    @classmethod
    def load(cls, path: PathLike) -> "Measurement":
        """Read what `save` or `spinloom nqs measure` wrote."""
        return cls(load_dataset(path, KIND, VERSION))


def measure(
    state: State,
    *,
    samples: int | None = None,
    origin: int | None = None,
    region: Iterable[float] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Measurement:
    """Sample the state's observables, in Pauli matrices and with any sign rotation undone.

    Correlations run from the site `origin` to each site. By default they run from site 0, averaged over translations
    if the Hamiltonian has that symmetry. The entropy is that of the sites in `region`, by default the first half.
    Unless `samples` is given, sampling goes on for longer while the chains disagree.
    """
    import xarray as xr

    hamiltonian, sites = state.hamiltonian, state.hamiltonian.sites
    chain_total, doublings = chain_count(sites), _MOST_DOUBLINGS if samples is None else 0
    if samples is None:
        samples = min(_USUAL_SAMPLES, max(_FEWEST_USUAL_SAMPLES, _USUAL_SAMPLED_SPINS // sites))
    half = max(8, math.ceil(whole_number("the number of samples", samples, 1, MOST_SAMPLES) / (2 * chain_total)))
    if origin is not None or not hamiltonian.translation_invariant:
        origin = whole_number("the origin", origin or 0, 0, sites - 1)
    chosen = _checked_region(range(sites // 2) if region is None else region, sites)
    with serial_blas():
        sampler = RBMSampler(hamiltonian, state.rbm)
        chains = equilibrate(sampler, seed, progress)
        draw = partial(
            _chain_means, sampler, chains, Estimators(sampler, hamiltonian.lattice, origin, chosen), progress
        )
        first, second = draw(half), draw(half)
        for _ in range(doublings):
            if not _r_hat(first, second, half) > LARGEST_R_HAT:
                break
            half *= 2
            first, second = _joined(first, second), draw(half)
    about = {
        "model": repr(hamiltonian),
        "origin": "mean over translations" if origin is None else origin,
        "samples": 2 * half * chain_total,
        "seed": str(seed),
        "r_hat": _r_hat(first, second, half),
    }
    coordinates = {"site": np.arange(sites), "region": chosen} | _geometry(hamiltonian.lattice, origin)
    return Measurement(xr.Dataset(_variables(_joined(first, second), hamiltonian.lattice), coordinates, about))


def _checked_region(region: Iterable[float], sites: int) -> np.ndarray:
    chosen = np.unique([whole_number("each site of the region", site, 0, sites - 1) for site in region])
    if not 0 < chosen.size < sites:
        raise InputError(f"Expected a region of 1 to {sites - 1} sites; got {chosen.size}.")
    return chosen


def _chain_means(
    sampler: RBMSampler, chains: list[Block], estimators: Estimators, progress: Progress, draws: int
) -> Means:
    """Each chain's means over its next `draws`. Only sums are kept, so memory does not grow with the samples."""

    def add(count: int, work: tuple[Block, Means]) -> None:
        block, sums = work
        rng = np.random.default_rng(block.random(4).view(np.uint32))
        for sweep, samples in enumerate(sampler.walk(block, count * _SWEEPS_BETWEEN_DRAWS), 1):
            if sweep % _SWEEPS_BETWEEN_DRAWS == 0:
                with np.errstate(all="ignore"):  # An overflow becomes one of the `doubts`.
                    for name, values in estimators(samples, rng).items():
                        sums[name] = np.add(sums.get(name, 0), values, dtype=float)

    sums: list[Means] = [{} for _ in chains]
    for part in pieces(draws, _DRAWS_AT_ONCE):
        parallel_map(partial(add, part.stop - part.start), zip(chains, sums, strict=True))
        progress("Measuring", part.stop, draws)
    return {name: np.concatenate([block[name] for block in sums]) / draws for name in sums[0]}


def _joined(first: Means, second: Means) -> Means:
    return {name: (first[name] + second[name]) / 2 for name in first}


def _r_hat(first: Means, second: Means, draws: int) -> float:
    """The worse of those of the energy and of |Σz|, which is often far slower."""

    def r_hat(*names: str) -> float:
        mean, square = (np.stack([first[name], second[name]]) for name in names)
        return RunningMoments(mean, (square - mean**2).clip(0), draws).estimate().r_hat

    return max(r_hat("energy", "energy_squared"), r_hat("abs_magnetisation", "magnetisation_squared"))


def _variables(means: Means, lattice: Lattice) -> dict[str, Any]:
    energies = (means["energy"], means["energy_squared"])
    numbers = {name: _mean(means[name]) for name in ("energy", "abs_magnetisation", "magnetisation_squared", "purity")}
    numbers |= {f"magnetisation_{axis}": _mean(means[axis].mean(axis=1)) for axis in "zx"}
    energy, error = numbers["energy"]
    numbers["energy"] = energy, math.hypot(error, ROUNDING * energy)
    numbers["variance"] = _jackknife(lambda energy, square: (square - energy**2).clip(0), *energies)
    # Wu et al., Science 386, 296. The energy at infinite temperature is 0, since H has no trace.
    numbers["v_score"] = _jackknife(lambda energy, square: lattice.sites * (square / energy**2 - 1).clip(0), *energies)
    purity, error = numbers["purity"]
    numbers["renyi2"] = (0 - np.log(purity), error / purity) if purity > 3 * error else (np.nan, np.nan)
    found: dict[str, Any] = {name: ((), pair) for name, pair in numbers.items()}
    found |= {name: ("site", _mean(means[name])) for name in ("z", "x", "zz", "xx", "yy")}
    if lattice.kind != "graph":
        found["structure_factor"] = ("q", _mean(means["structure_factor"]))
    return {
        name + suffix: (dimension, values)
        for name, (dimension, pair) in found.items()
        for suffix, values in zip(("", "_error"), pair, strict=True)
    }


def _mean(chains: np.ndarray) -> tuple[Any, Any]:
    return chains.mean(axis=0), chains.std(axis=0, ddof=1) / math.sqrt(len(chains))


def _jackknife(function: Callable[..., np.ndarray], *chains: np.ndarray) -> tuple[Any, Any]:
    """A function of several means, and its error from leaving out each chain in turn."""
    with np.errstate(all="ignore"):  # The V-score of a state of zero energy is NaN.
        left_out = function(*((each.sum() - each) / (len(each) - 1) for each in chains))
        return function(*(each.mean() for each in chains)), left_out.std() * math.sqrt(len(left_out) - 1)


def _geometry(lattice: Lattice, origin: int | None) -> dict[str, Any]:
    """Each site's distance from the origin, and the wave vectors. A periodic lattice takes the nearest image."""
    if lattice.kind == "graph":
        return {}
    shape, basis = np.array(lattice.shape), lattice.basis
    images = np.indices((3,) * len(shape)).reshape(len(shape), 1, -1).T - 1

    def shortest(vectors: np.ndarray) -> np.ndarray:
        best = np.linalg.norm(vectors, axis=2).round(9)[::-1].argmin(axis=0)  # Of equals, +π before -π.
        return np.asarray(vectors[::-1][best, np.arange(lattice.sites)])

    wave_vectors = shortest((lattice.cells / shape + images) @ (2 * np.pi * np.linalg.inv(basis).T))
    return {
        "distance": ("site", lattice.distances(np.array([origin or 0]))[0]),
        "wave_vector": (("q", "axis"), wave_vectors),
    }
