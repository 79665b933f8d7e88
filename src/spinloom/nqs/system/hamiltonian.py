"""A Hermitian operator on a lattice."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.nqs.system.connections import Connections
from spinloom.nqs.system.foreign import declared_sites
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.operators import Operator, X, site_of, total, unique_rows, widened

TermRows = Iterable[Iterable[float]]
LARGEST_COEFFICIENT = 1e250  # Sums of terms, and energies, then stay finite.


@dataclass(frozen=True, eq=False, repr=False)
class Hamiltonian(Operator):
    """A Hermitian `Operator` on a lattice.

    Build one with a named model such as `tfi`, with `of`, or with `from_terms`. Arithmetic gives a Hamiltonian
    wherever the result is Hermitian.

    Attributes:
        factors: As for `Operator`.
        coefficients: Likewise. They set the unit of energy.
        lattice: Where its sites lie.
        name: Of its model.
        parameters: Of that model, by name.

    >>> pinned = nqs.tfi("chain:4") + nqs.Operator.parse("0.1 Z0")
    >>> pinned.fields("Z").tolist(), pinned.translation_invariant
    ([0.1, 0.0, 0.0, 0.0], False)
    """

    lattice: Lattice
    name: str = "custom"
    parameters: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def of(operator: Operator | PathLike | Any, lattice: Lattice | PathLike | None = None) -> "Hamiltonian":
        """Make a Hamiltonian of any operator, and refuse one that is not Hermitian.

        Args:
            operator: An `Operator`, the path of a file of terms, or an operator of NetKet, Qiskit or OpenFermion.
            lattice: Where the sites lie, which gives them distances and momenta. By default it is the graph of the
                two-site terms.

        >>> nqs.Hamiltonian.of(nqs.Operator.parse("-1 Z0 Z1\\n0.5 X0 Y1"), "chain:4")
        custom on chain:4
        """
        if isinstance(operator, Hamiltonian) and lattice is None:
            return operator
        terms = Operator.of(operator)
        if not terms.is_hermitian:
            worst = [abs(terms.coefficients.imag).argmax()]
            raise InputError(
                "Expected a Hermitian Hamiltonian, whose Pauli strings have real coefficients; got the term "
                f"{Operator(terms.factors[worst], terms.coefficients[worst])}. Is its conjugate missing?"
            )
        if abs(terms.coefficients).max(initial=0) > LARGEST_COEFFICIENT:
            raise InputError(f"Expected coefficients of at most {LARGEST_COEFFICIENT:g}. Choose another unit.")
        sites = max(terms.sites, declared_sites(operator))
        lattice = Lattice.graph(sites, _bonds(terms)) if lattice is None else Lattice.parse(lattice)
        if sites > lattice.sites:
            raise InputError(
                f"Expected sites from 0 to {lattice.sites - 1} on {lattice}; the terms reach site {sites - 1}."
            )
        terms = Operator.from_factors(terms.factors, terms.coefficients.real)
        name = Path(operator).name if isinstance(operator, str | Path) else "custom"
        return Hamiltonian(terms.factors, terms.coefficients, lattice, name)

    @staticmethod
    def from_terms(
        lattice: Lattice | str, *, zz: TermRows = (), exchange: TermRows = (), x: TermRows = (), z: TermRows = ()
    ) -> "Hamiltonian":
        """Sum the commonest kinds of term.

        Args:
            lattice: A `Lattice`, or its name.
            zz: Rows of (site, site, coefficient) for z z.
            exchange: Rows of (site, site, coefficient) for x x + y y.
            x: Rows of (site, coefficient).
            z: Rows of (site, coefficient).
        """
        lattice = Lattice.parse(lattice)
        swaps = _checked("exchange", exchange, 2, lattice.sites)
        terms = {
            "ZZ": _checked("zz", zz, 2, lattice.sites),
            "XX": swaps,
            "YY": swaps,
            "X": _checked("x", x, 1, lattice.sites),
            "Z": _checked("z", z, 1, lattice.sites),
        }
        return Hamiltonian.of(total([Operator.pauli(letters, *rows) for letters, rows in terms.items()]), lattice)

    @property
    def sites(self) -> int:
        """The number of sites of its lattice."""
        return self.lattice.sites

    @cached_property
    def connections(self) -> Connections:
        """Its matrix elements."""
        return Connections.of(self, self.sites)

    @cached_property
    def bonds(self) -> np.ndarray:
        """The pairs of sites that a two-site term joins, each once and sorted, shaped (bonds, 2)."""
        return _bonds(self)

    @cached_property
    def conserves_magnetisation(self) -> bool:
        """Whether Σz commutes with H. A classical model counts as not conserving: single flips explore it better."""
        return bool((self.letters & X).any()) and self.commutes_with_total("Z")

    @cached_property
    def is_ising(self) -> bool:
        """Whether it has only z z bonds, fields along x and z, and a constant."""
        return sum(len(self.terms_of(letters)[1]) for letters in ("ZZ", "X", "Z")) == np.count_nonzero(self.lengths)

    @cached_property
    def is_isotropic(self) -> bool:
        """Whether H conserves the total spin: it has no axis, or only that of a uniform field along z."""
        field = Operator.pauli("Z", np.arange(self.sites), self.fields("Z").mean())
        return self.conserves_magnetisation and total([self, -field]).commutes_with_total("X")

    @cached_property
    def translation_invariant(self) -> bool:
        """Whether the lattice is periodic and a step along each of its axes leaves every term as it was."""
        return self.lattice.periodic and all(self.is_close(self.moved(step)) for step in self.lattice.unit_steps())

    @cached_property
    def excitation_energy(self) -> float:
        """About the highest energy of a pair of elementary excitations: exactly 4(J + Γ) for the Ising chain."""
        joint = (self.lengths > 1)[:, None] & (self.factors > 0)
        sizes = np.broadcast_to(abs(self.coefficients)[:, None], joint.shape)
        bonds = np.bincount(site_of(self.factors[joint]), sizes[joint], self.sites)
        along = self.fields("Z")
        if self.conserves_magnetisation and not np.ptp(along):
            along = 0 * along  # It shifts a whole sector.
        fields = np.hypot(np.hypot(self.fields("X"), self.fields("Y")), along)
        return float((2 * bonds + 4 * fields).max()) or 1.0

    def error_scale(self, energy: float) -> float:
        """What errors of `energy` are relative to: its distance from the mean of all levels, or their spread."""
        spread = float(np.hypot.reduce(abs(self.coefficients[self.lengths > 0]), initial=0))
        return max(abs(energy - self.constant), spread) or 1.0

    def _like(self, result: Operator, other: object) -> Operator:
        if isinstance(other, Hamiltonian) and (other.lattice.shape, other.sites) != (self.lattice.shape, self.sites):
            raise InputError(f"Expected Hamiltonians on one lattice; got {self.lattice} and {other.lattice}.")
        return Hamiltonian.of(result, self.lattice) if result.is_hermitian else result

    def __radd__(self, other: Operator | complex) -> Operator:
        """Python prefers this to the `__add__` of a plain operator on the left, so the sum keeps its lattice."""
        return self + other

    def __repr__(self) -> str:
        settings = "".join(f", {name} {value:g}" for name, value in self.parameters.items())
        return f"{self.name} on {self.lattice}{settings}"


def _bonds(operator: Operator) -> np.ndarray:
    pairs = site_of(widened(operator.factors, 2)[operator.lengths == 2, -2:])
    return unique_rows(pairs)[0].astype(np.int64)


def _checked(name: str, terms: TermRows, order: int, sites: int) -> tuple[np.ndarray, np.ndarray]:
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
