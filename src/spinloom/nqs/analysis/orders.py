"""Observables as functions of the estimators' means. Every array has one row for each set of means."""

import math

import numpy as np

from spinloom.nqs.analysis.estimators import Quantities, Query
from spinloom.nqs.analysis.geometry import Waves
from spinloom.nqs.system.signs import is_frustrated

_FEWEST_FOR_EXPONENT = 16


def observables(means: Quantities, query: Query) -> Quantities:
    """Numbers are shaped (rows,), and all else (rows, ·). The first row decides where a peak lies."""
    hamiltonian = query.hamiltonian
    energy = means["energy"][:, 0]
    square = means["energy_squared"][:, 0]
    variance = (square - energy**2).clip(0)
    found = {
        "energy": hamiltonian.constant + energy,
        "variance": variance,
        "v_score": v_score(hamiltonian.sites, variance, energy),
    }
    if query.operators:
        found["operators"] = means["operators_diagonal"] + means["operators_moved"]
    if query.region is None:
        return found
    numbers = ("abs_magnetisation", "magnetisation_squared", "purity", "chirality", "chiral_order")
    found |= {name: means[name][:, 0] for name in numbers if name in means}
    found |= {
        name: means[name] for name in ("z", "x", "zz", "xx", "yy", "bond_zz", "structure_factor") if name in means
    }
    found |= {f"magnetisation_{axis}": means[axis].mean(axis=1) for axis in "zx"}
    found["renyi2"] = 0 - np.log(found["purity"])
    found["bond_energy"] = means["bond_energy_diagonal"] + means["bond_energy_moved"]
    found |= {f"{axis}{axis}_connected": means[2 * axis] - _products(means[axis], query) for axis in "zx"}
    if "dimers" in means:
        found["dimer_order"] = means["dimers"][:, means["dimers"][0].argmax()]
    return found | _magnetic_order(means, query) | _exponent(means["zz"], query)


def v_score(sites: int, variance: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Wu et al., Science 386, 296. The `energy` is counted from the mean of all levels."""
    return np.asarray(sites * variance / energy**2)


def _products(values: np.ndarray, query: Query) -> np.ndarray:
    """⟨a_o⟩⟨a_j⟩, with the same average over translations as the correlations have."""
    if query.origin is not None:
        return np.asarray(values * values[:, query.origin, None])
    lattice = query.hamiltonian.lattice
    axes = tuple(range(1, len(lattice.shape) + 1))
    spectra = np.fft.fftn(values.reshape(len(values), *lattice.shape, -1), axes=axes)
    products = np.fft.ifftn(spectra * spectra[..., :1].conj(), axes=axes).real
    return np.asarray(products.reshape(values.shape) / math.prod(lattice.shape))


def _magnetic_order(means: Quantities, query: Query) -> Quantities:
    """The order parameter follows the z z terms where they can all be satisfied, and else the peak of S(q)."""
    hamiltonian = query.hamiltonian
    waves = query.waves
    second = means["order_squared"][:, 0]
    fourth = means["order_fourth"][:, 0]
    gaussian = 3
    found = {}
    if waves:
        heights = means["structure_factor"]
        peak = int(heights[0].round(9).argmax())
        found["structure_factor_peak"] = heights[:, peak]
        if hamiltonian.lattice.periodic:
            found["correlation_length"] = _second_moment_length(heights, peak, waves)
        couplings = hamiltonian.couplings("Z")
        if not couplings.nnz or is_frustrated(couplings):
            second = heights[:, peak] / hamiltonian.sites
            fourth = means["structure_factor_squared"][:, peak] / hamiltonian.sites**2
            phases = (hamiltonian.lattice.positions - hamiltonian.lattice.positions[0]) @ waves.vectors[peak]
            gaussian = 3 if np.allclose(np.sin(phases), 0) else 2  # ⟨|m|⁴⟩/⟨|m|²⟩² of a real or a complex Gaussian.
    return found | {"order_squared": second, "binder": 1 - fourth / (gaussian * second**2)}


def _second_moment_length(heights: np.ndarray, peak: int, waves: Waves) -> np.ndarray:
    """ξ = √(S(Q)/S(Q + q) - 1)/(2 sin(|q|/2)), where q is the shortest step along the longest axis."""
    step = float(np.linalg.norm(waves.vectors[waves.neighbours(0)[0]]))
    beside = heights[:, waves.neighbours(peak)].mean(axis=1)
    return np.asarray(np.sqrt((heights[:, peak] / beside - 1).clip(0)) / (2 * np.sin(min(step, np.pi) / 2)))


def _exponent(zz: np.ndarray, query: Query) -> Quantities:
    """η of |zz| ∝ chord^-η on a uniform ring, from the distances L/16 to L/2, evenly weighted in log distance."""
    lattice = query.hamiltonian.lattice
    sites = query.hamiltonian.sites
    if query.origin is not None or lattice.kind != "chain" or sites < _FEWEST_FOR_EXPONENT:
        return {}
    distances = np.arange(max(2, sites // 16), sites // 2 + 1)
    chords = np.log(np.sin(np.pi * distances / sites))
    centred = (chords - np.average(chords, weights=1 / distances)) / distances
    signs = np.sign(zz[0, distances])
    return {"exponent": -np.log(zz[:, distances] * signs) @ centred / (centred @ chords)}
