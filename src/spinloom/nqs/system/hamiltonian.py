"""Spin-1/2 Hamiltonians, in Pauli matrices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from spinloom.core.errors import InputError, finite_number
from spinloom.nqs.system.lattice import Lattice

Terms = Iterable[Iterable[float]]


@dataclass(frozen=True, eq=False, repr=False)
class Hamiltonian:
    """H = Σ_b [zz[b] z_i z_j + exchange[b] (x_i x_j + y_i y_j)] + Σ_i (x[i] x_i + z[i] z_i).

    `bonds` (B, 2) lists each coupled pair once, sorted, with i < j. `x` and `z` hold the coefficient of each site.
    Hamiltonians on one lattice can be added, and multiplied by numbers.
    """

    lattice: Lattice
    bonds: np.ndarray
    zz: np.ndarray
    exchange: np.ndarray
    x: np.ndarray
    z: np.ndarray
    name: str = "custom"
    parameters: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_terms(
        cls, lattice: Lattice | str, *, zz: Terms = (), exchange: Terms = (), x: Terms = (), z: Terms = ()
    ) -> "Hamiltonian":
        """Sum terms given as (site, site, coefficient) for `zz` and `exchange`, and (site, coefficient) for fields."""
        lattice = Lattice.parse(lattice)
        sites = lattice.sites
        zz_sites, zz_values = _checked("zz", zz, 2, sites)
        exchange_sites, exchange_values = _checked("exchange", exchange, 2, sites)
        ends = np.sort(np.vstack([zz_sites, exchange_sites]), axis=1)
        pairs, pair = np.unique(ends[:, 0] * sites + ends[:, 1], return_inverse=True)
        zz_sums = _sums(pair[: len(zz_sites)], zz_values, len(pairs))
        exchange_sums = _sums(pair[len(zz_sites) :], exchange_values, len(pairs))
        coupled = (zz_sums != 0) | (exchange_sums != 0)
        bonds = np.column_stack(np.divmod(pairs[coupled], sites))
        x_sums, z_sums = _sums(*_checked("x", x, 1, sites), sites), _sums(*_checked("z", z, 1, sites), sites)
        return cls(lattice, bonds, zz_sums[coupled], exchange_sums[coupled], x_sums, z_sums)

    @property
    def sites(self) -> int:
        return self.lattice.sites

    @property
    def conserves_magnetisation(self) -> bool:
        """Whether Σz commutes with H. A classical model counts as not conserving: single flips explore it better."""
        return bool(self.exchange.any() and not self.x.any())

    @property
    def translation_invariant(self) -> bool:
        """Whether the lattice is periodic and a step along each of its axes leaves every term as it was."""
        if not self.lattice.periodic or np.ptp(self.x) or np.ptp(self.z):
            return False
        numbers = np.arange(self.sites).reshape(self.lattice.shape)
        steps = [np.roll(numbers, 1, axis).ravel() for axis in range(numbers.ndim)]
        matrices = [self.bond_matrix(self.zz), self.bond_matrix(self.exchange)]
        return all(abs(matrix[step][:, step] - matrix).max() < 1e-12 for matrix in matrices for step in steps)

    def bond_matrix(self, values: np.ndarray) -> sp.csr_array:
        """The symmetric site-by-site matrix that holds one value for each bond."""
        upper = sp.csr_array((values, tuple(self.bonds.T)), shape=(self.sites, self.sites))
        return upper + upper.T

    def __add__(self, other: "Hamiltonian") -> "Hamiltonian":
        if other.lattice.shape != self.lattice.shape:
            raise InputError(f"Expected Hamiltonians on one lattice; got {self.lattice} and {other.lattice}.")
        bonds, sites = np.vstack([self.bonds, other.bonds]), np.arange(self.sites)
        return Hamiltonian.from_terms(
            self.lattice,
            zz=np.column_stack([bonds, np.append(self.zz, other.zz)]),
            exchange=np.column_stack([bonds, np.append(self.exchange, other.exchange)]),
            x=np.column_stack([sites, self.x + other.x]),
            z=np.column_stack([sites, self.z + other.z]),
        )

    def __mul__(self, factor: float) -> "Hamiltonian":
        factor = finite_number("the factor", factor)
        scaled = {name: factor * getattr(self, name) for name in ("zz", "exchange", "x", "z")}
        return replace(self, name="custom", parameters={}, **scaled)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        settings = "".join(f", {name} {value:g}" for name, value in self.parameters.items())
        return f"{self.name} on {self.lattice}{settings}"


def _checked(name: str, terms: Terms, order: int, sites: int) -> tuple[np.ndarray, np.ndarray]:
    """Split terms into their sites (terms, order) and coefficients."""
    expected = f"Expected each {name} term to be {order} distinct site(s) from 0 to {sites - 1} and a real coefficient"
    try:
        table = np.array(terms if isinstance(terms, np.ndarray) else [tuple(term) for term in terms])
        table = table.astype(float, casting="same_kind").reshape(len(table), order + 1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}.") from error
    where = table[:, :order]
    faulty = (where != where.round().clip(0, sites - 1)).any(axis=1) | ~np.isfinite(table[:, order])
    faulty |= (np.diff(where, axis=1) == 0).any(axis=1)
    if faulty.any():
        raise InputError(f"{expected}; got {tuple(table[faulty.argmax()].tolist())}.")
    return where.astype(np.int64), table[:, order]


def _sums(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(index.ravel(), values, size).astype(float)
