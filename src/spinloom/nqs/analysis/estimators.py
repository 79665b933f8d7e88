"""Local estimators: functions of a configuration whose means over |Ψ|² are expectation values.

All of them put the RBM's sign and sector back into Ψ, so they describe the state of the user's own Hamiltonian.
"""

import numpy as np
import scipy.fft

from spinloom.nqs.system.connections import single_flips
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.wavefunctions.rbm.couplings import Field, Samples
from spinloom.nqs.wavefunctions.rbm.local_energy import FINE_TOLERANCE
from spinloom.nqs.wavefunctions.rbm.machine import log_2cosh
from spinloom.nqs.wavefunctions.rbm.moves import Moves, RingFlips
from spinloom.nqs.wavefunctions.rbm.sampler import RBMSampler


class Estimators:
    """Correlations run from the site `origin`. With None, they are averaged over all translations instead."""

    def __init__(self, sampler: RBMSampler, lattice: Lattice, origin: int | None, region: np.ndarray) -> None:
        self._sampler, self._lattice, self._origin = sampler, lattice, origin
        self._couplings, self._rbm = sampler.couplings, sampler.wave_function
        ring = RingFlips.if_cheaper(self._couplings, FINE_TOLERANCE)
        self._flips = ring or Moves(self._couplings, single_flips(lattice.sites))
        self._signs = np.where(self._rbm.sign_sites, np.float32(-1), np.float32(1))
        self._in_region = np.isin(np.arange(lattice.sites), region)

    def __call__(self, samples: Samples, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The value of each estimator, with a row for each sample; `purity` has one for each pair of samples."""
        spins, energies = samples.spins.values, self._sampler.local_energy(samples)
        values = {
            "energy": energies.real,
            "energy_squared": abs(energies) ** 2,
            "z": spins,
            "abs_magnetisation": abs(spins.mean(axis=1)),
            "magnetisation_squared": spins.mean(axis=1) ** 2,
            "purity": self._swap(spins),
        }
        return values | self._diagonal_correlations(spins) | self._transverse(samples, rng)

    def _diagonal_correlations(self, spins: np.ndarray) -> dict[str, np.ndarray]:
        lattice = self._lattice
        axes = tuple(range(1, len(lattice.shape) + 1))
        power = abs(scipy.fft.fftn(spins.reshape(-1, *lattice.shape), axes=axes, norm="ortho")) ** 2
        if self._origin is None:
            zz = scipy.fft.ifftn(power, axes=axes).real.reshape(spins.shape)
        else:
            zz = spins * spins[:, self._origin, None]
        return {"zz": zz, "structure_factor": power.reshape(spins.shape)}

    def _transverse(self, samples: Samples, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """⟨x_i⟩ is the mean ratio for one flip, ⟨x_i x_j⟩ that for two, and y_i y_j = -z_i z_j x_i x_j.

        Each sample flips one origin i, drawn at random for a translation average. The single flips of that new
        configuration then give all the double flips (i, j), with flip i itself leading back.
        """
        spins = samples.spins.values
        count, sites = spins.shape
        rows = np.arange(count)
        origins = rng.integers(sites, size=count) if self._origin is None else np.full(count, self._origin)
        flipped = spins.copy()
        flipped[rows, origins] *= -1
        onward = self._flip_ratios(self._couplings.evaluate(Field(flipped)))
        xx = (onward / onward[rows, origins, None]).real
        zz = flipped * spins[rows, origins, None]  # -1 at the origin, where xx = yy = 1.
        if self._rbm.magnetisation is None:
            x = self._flip_ratios(samples).real
        else:
            x, xx = np.zeros_like(spins), np.where(zz < 0, xx, 0)
        yy = -zz * xx
        if self._origin is None:
            cells = self._lattice.cells.T
            shifted = tuple(cells[:, origins, None] + cells[:, None])
            partners = np.ravel_multi_index(shifted, self._lattice.shape, mode="wrap") + sites * rows[:, None]
            xx, yy = xx.take(partners), yy.take(partners)
        return {"x": x, "xx": xx, "yy": yy}

    def _flip_ratios(self, samples: Samples) -> np.ndarray:
        return np.ascontiguousarray(self._flips.ratios(samples).T * self._signs)

    def _swap(self, spins: np.ndarray) -> np.ndarray:
        """Tr ρ² is the mean ratio when two independent samples swap the region (Hastings et al., PRL 104, 157201).

        The visible bias and the sign cancel in it, since the pair keeps its spins.
        """
        pairs = len(spins) // 2
        first, second = spins[:pairs], spins[pairs : 2 * pairs]
        change = (second - first) * self._in_region
        rows = np.vstack([first, second, change])
        fields = rows @ self._rbm.W if self._rbm.is_complex else self._couplings.to_hidden(Field(rows))
        fields = fields.astype(self._couplings.dtype, copy=False).reshape(3, pairs, -1)
        theta, shift = fields[:2] + self._rbm.b.astype(fields.dtype), np.stack([fields[2], -fields[2]])
        log_ratio = (log_2cosh(theta + shift) - log_2cosh(theta)).sum(axis=(0, 2))
        allowed = self._rbm.magnetisation is None or change.sum(axis=1) == 0
        return np.asarray(np.exp(np.where(allowed, log_ratio, -np.inf)).real)
