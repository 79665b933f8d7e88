"""The weights of a trained RBM against distance, and their long-range tail (Nomura, J. Phys. Soc. Jpn. 91, 054709)."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from spinloom import __version__
from spinloom.core.estimates import Estimate
from spinloom.core.files import PathLike, load_dataset, save_dataset
from spinloom.core.summary import Summarised
from spinloom.nqs.state import Branch, State
from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.tail import TAIL_BEGINS, in_tail

if TYPE_CHECKING:
    import xarray as xr

KIND, VERSION = "spinloom weights", 1
_FEWEST_STRETCHES = 8  # Of late training steps, for an error bar.


@dataclass(frozen=True, eq=False, repr=False)
class Weights(Summarised):
    """W(d), with the largest weight at d = 0 and positive.

    Attributes:
        dataset: `profile` and `profile_error` over `distance`, averaged over directions. On a periodic lattice also
            `map` over the displacements `dx` (and `dy`), and `filters` for a translation-invariant RBM.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> nqs.weights(state).dataset["profile"].sizes["distance"]
    5
    """

    dataset: "xr.Dataset"

    @property
    def sites(self) -> int:
        """N, the number of sites."""
        return int(self.dataset.attrs["sites"])

    @property
    def tail(self) -> Estimate:
        """The mean of W over the farthest eighth of the distances."""
        return Estimate(float(self.dataset["w_tail"]), float(self.dataset["w_tail_error"]))

    @property
    def scaled_tail(self) -> Estimate:
        """N·W_tail, which stays finite in an ordered phase as the lattice grows."""
        return Estimate(self.sites * self.tail.mean, self.sites * self.tail.error)

    def summary(self) -> dict[str, str]:
        about = self.dataset.attrs
        profile = self.dataset["profile"][:5]
        return {
            "Model": about["model"],
            "RBM": about["rbm"],
            "W(d)": ", ".join(
                f"{w:.4f} at {d:.3g}" for w, d in zip(profile.data, profile["distance"].data, strict=True)
            ),
            "W_tail": f"{self.tail}, staggered" if about["staggered"] else str(self.tail),
            f"{self.sites}·W_tail": str(self.scaled_tail),
            "Errors from": about["errors_from"],
        }

    def save(self, path: PathLike) -> None:
        """Write the dataset to `path` as netCDF."""
        save_dataset(path, KIND, VERSION, self.dataset)

    @classmethod
    def load(cls, path: PathLike) -> "Weights":
        """Read what `save` or `spinloom nqs weights` wrote to `path`."""
        return cls(load_dataset(path, KIND, VERSION))


def weights(state: State, branch: Branch | None = None, *, unsmoothed: bool = False) -> Weights:
    """Align the weights of the lowest branch, or of another of the state's, and measure their tail.

    Each filter, or each hidden unit of a dense RBM, is centred on its largest weight W₀. They combine as
    Σ W₀ W(d) / √(Σ W₀²), which leaves one filter as it is and gives idle ones no say. Of complex weights the real
    part counts. Where the couplings favour an antiferromagnetic pattern, that pattern is divided out.

    Args:
        state: Its plain RBM is read.
        branch: One of `state.branches`, if not the lowest.
        unsmoothed: Read the ring's filter as training left it, before its far weights were smoothed.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> nqs.weights(state).tail.mean > 0.05  # The ordered phase has a tail.
    True
    """
    import xarray as xr

    hamiltonian = state.hamiltonian
    lattice = state.hamiltonian.lattice
    rbm = branch.rbm if branch else state.rbm
    branch = branch or state.branches[0]
    late_weights = branch.late_weights
    if unsmoothed and len(branch.unsmoothed_weights):
        late_weights = branch.unsmoothed_weights
        rbm = rbm.with_weights(late_weights.mean(axis=0))
    pattern = _ising_pattern(hamiltonian)
    units = rbm.weights.real.reshape(-1, rbm.visible) if rbm.translation else rbm.weights.real.T
    origins = abs(units).argmax(axis=1)
    peaks = (units * pattern)[np.arange(len(units)), origins]
    shares = peaks / (math.sqrt(peaks @ peaks * (1 if rbm.translation else rbm.visible)) or 1)
    distances = _distances(hamiltonian, origins)
    radii, shell = np.unique(distances.round(9), return_inverse=True)
    far = in_tail(distances)
    # A shell that only some units reach, as on an open lattice, is averaged over those.
    shell_sizes = np.bincount(shell.ravel()) / len(units)

    def measure(rows: np.ndarray, chosen: slice = slice(None)) -> np.ndarray:
        """The chosen units' part of the profile, and after it of the tail."""
        weighted = rows.reshape(units.shape)[chosen].real * pattern * shares[chosen, None]
        profile = np.bincount(shell[chosen].ravel(), weighted.ravel(), len(radii)) / shell_sizes
        return np.append(profile, weighted.mean(axis=1, where=far[chosen]).sum())

    values = measure(units)
    if len(late_weights) >= _FEWEST_STRETCHES:
        source = "late training steps"
        errors = _error_of_mean(np.array([measure(w) for w in late_weights]))
    elif not rbm.translation:
        parts = np.array([measure(units, slice(unit, unit + 1)) for unit in range(len(units))])
        typical = np.outer(shares**2 / (shares @ shares or 1), values)
        source = "the scatter between hidden units"
        errors = np.linalg.norm(parts - typical, axis=0)
    else:
        source = "nothing: the state holds no late training steps"
        errors = np.full(values.size, np.nan)
    dataset = xr.Dataset(
        {
            "profile": ("distance", values[:-1]),
            "profile_error": ("distance", errors[:-1]),
            "w_tail": values[-1],
            "w_tail_error": errors[-1],
        },
        {"distance": radii},
        {
            "model": repr(hamiltonian),
            "rbm": repr(rbm),
            "sites": rbm.visible,
            "errors_from": source,
            "staggered": int((pattern < 0).any()),
            "tail_begins": TAIL_BEGINS * radii[-1],
            "basis": lattice.basis.ravel(),
            "spinloom_version": __version__,
        },
    )
    if lattice.periodic and lattice.sites_per_cell == 1:
        axes = ("dx", "dy", "dz")[: len(lattice.shape)]
        moved = _displacement_maps(lattice, units * pattern, origins)
        dataset.coords.update({axis: np.arange(length) for axis, length in zip(axes, lattice.shape, strict=True)})
        dataset["map"] = axes, np.tensordot(shares, moved, 1)
        if rbm.translation:
            dataset["filters"] = ("filter", *axes), (np.transpose(moved) * np.where(peaks < 0, -1, 1)).T
    return Weights(dataset)


def _displacement_maps(lattice: Lattice, units: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Each of the `units` (units, sites) laid out as the lattice, and moved so that its origin comes first."""
    axes = range(len(lattice.shape))
    cells = lattice.cells[origins]
    return np.array(
        [np.roll(unit.reshape(lattice.shape), -cell, axes) for unit, cell in zip(units, cells, strict=True)]
    )


def _ising_pattern(hamiltonian: Hamiltonian) -> np.ndarray:
    """The ±1 that satisfy every zz coupling, or all +1 if none do."""
    couplings = signs.with_fields(hamiltonian.couplings("Z"), np.zeros(hamiltonian.sites))
    return np.ones(hamiltonian.sites) if signs.is_frustrated(couplings) else signs.tree_signs(couplings)[:-1]


def _distances(hamiltonian: Hamiltonian, origins: np.ndarray) -> np.ndarray:
    """From each origin to every site: to its nearest image on a lattice, and in hops on an edge list."""
    lattice = hamiltonian.lattice
    if not lattice.has_geometry:
        links = sp.csr_array((np.ones(len(hamiltonian.bonds)), tuple(hamiltonian.bonds.T)), (lattice.sites,) * 2)
        hops: np.ndarray = csgraph.shortest_path(links, directed=False, unweighted=True, indices=origins)
        return np.where(np.isinf(hops), hops.max(where=np.isfinite(hops), initial=0) + 1, hops)
    return lattice.distances(origins)


def _error_of_mean(series: np.ndarray) -> np.ndarray:
    """The standard error of the mean of each column of a short series that relaxes at a single rate.

    The lag-one correlation ρ is corrected for its bias in a short series (Kendall, 1954). A column that only drifts
    counts as two independent values.
    """
    count = len(series)
    centred = series - series.mean(axis=0)
    power = (centred**2).sum(axis=0)
    seen = (centred[1:] * centred[:-1]).sum(axis=0) / np.where(power > 0, power, 1)
    rho = np.clip((count * seen + 1) / (count - 4), 0, 1)
    independent = np.maximum(2, count * (1 - rho) / (1 + rho))
    errors: np.ndarray = np.sqrt(power / count / (independent - 1))
    return errors
