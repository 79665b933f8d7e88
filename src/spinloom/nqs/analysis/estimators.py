"""Local estimators: functions of a configuration whose means over |Ψ|² are expectation values."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import scipy.fft

from spinloom.nqs.analysis.geometry import Waves, bonds_by_cell, chirality, fourier_transform
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.system.connections import Connections
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.operators import Operator, unique_rows
from spinloom.nqs.system.signs import classical_order, has_sign_problem

Quantities = dict[str, np.ndarray]
_MOST_BONDS_PER_SITE = 8


@dataclass(frozen=True, eq=False)
class Query:
    """What to measure in a state of `hamiltonian`.

    Attributes:
        origin: The site that correlations run from. With None, they are averaged over all translations of site 0.
        region: The sites whose entropy is wanted. With None, only the `operators` are measured.
        operators: Hermitian ones.
    """

    hamiltonian: Hamiltonian
    origin: int | None
    region: np.ndarray | None
    operators: tuple[Operator, ...] = ()

    @cached_property
    def waves(self) -> Waves | None:
        lattice = self.hamiltonian.lattice
        return Waves(lattice) if lattice.has_geometry else None

    @cached_property
    def bonds(self) -> np.ndarray:
        """The sorted pairs of sites that H couples. Of a long-range model, only the lattice's own or the strongest."""
        hamiltonian = self.hamiltonian
        most = _MOST_BONDS_PER_SITE * hamiltonian.sites
        if len(hamiltonian.bonds) <= most:
            return hamiltonian.bonds
        if hamiltonian.lattice.kind != "graph":
            return unique_rows(np.sort(hamiltonian.lattice.edges, axis=1))[0]
        sizes = sum(abs(hamiltonian.couplings(letter))[*hamiltonian.bonds.T] for letter in "XYZ")
        return np.asarray(hamiltonian.bonds[np.sort(np.argsort(-sizes, kind="stable")[:most])])

    @cached_property
    def order(self) -> np.ndarray:
        """The pattern of spins that the z z terms prefer."""
        return classical_order(self.hamiltonian).astype(np.float32)

    @cached_property
    def chirality(self) -> Operator | None:
        """A model without a sign problem has no chiral order, and is spared the work."""
        return chirality(self.hamiltonian.lattice) if has_sign_problem(self.hamiltonian) else None

    @cached_property
    def spins_flipped(self) -> np.ndarray:
        """By a typical move of each of the `operators`."""
        moves = [Connections.of(each, self.hamiltonian.sites) for each in self.operators]
        return np.array([each.lengths @ each.sizes / (each.sizes.sum() or 1) for each in moves])

    def random_origins(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The origin for each of `count` samples: the given one, or random translations of site 0."""
        lattice = self.hamiltonian.lattice
        if self.origin is not None:
            return np.full(count, self.origin)
        return lattice.sites_per_cell * rng.integers(lattice.sites // lattice.sites_per_cell, size=count)

    def partners(self, origins: np.ndarray) -> np.ndarray:
        """For `origins` that are translations of site 0, where each site goes with them, shaped (origins, sites)."""
        lattice = self.hamiltonian.lattice
        return lattice.translated(lattice.cells[origins])


class Estimators:
    """Those that a `query` needs, from the `ratios` of a wave function."""

    def __init__(self, query: Query, ratios: Ratios) -> None:
        hamiltonian = query.hamiltonian
        self.query = query
        self._ratios = ratios
        self._moves = ratios.of_moves(hamiltonian.connections)
        self._operators = [_LocalValue(each, ratios) for each in query.operators]
        if query.region is None:
            return
        self._in_region = np.isin(np.arange(hamiltonian.sites), query.region)
        self._chirality = query.chirality and _LocalValue(query.chirality, ratios)
        self._bond_terms = _bond_terms(hamiltonian, query.bonds)
        self._cell_bonds = None if hamiltonian.lattice.kind == "graph" else bonds_by_cell(hamiltonian.lattice)

    def __call__(self, spins: np.ndarray, origins: np.ndarray) -> Quantities:
        """The value of each estimator, with a row for each row of `spins`, which has its own site of `origins`."""
        query = self.query
        ratios = self._moves(spins)
        values = self.energies(spins, ratios) | self.diagonal(spins)
        if self._operators:
            parts = np.array([each.parts(spins) for each in self._operators]).real
            values |= {"operators_diagonal": parts[:, 0].T, "operators_moved": parts[:, 1].T}
        if query.region is None:
            return values
        if self._chirality:
            local = self._chirality.parts(spins)[1]
            values |= {"chirality": local.real, "chiral_order": abs(local) ** 2}
        values["x"] = self._ratios.flips(spins).real
        return values | self._bond_energies(spins, ratios) | self.transverse(spins, origins)

    def energies(self, spins: np.ndarray, ratios: np.ndarray | None = None) -> Quantities:
        """The local energy without H's constant, its square, and its off-diagonal part. `ratios` may be at hand."""
        hamiltonian = self.query.hamiltonian
        ratios = self._moves(spins) if ratios is None else ratios
        kinetic = np.einsum("ms,ms->s", hamiltonian.connections.elements(spins), ratios)
        energies = hamiltonian.connections.diagonal(spins) - hamiltonian.constant + kinetic
        return {"energy": energies.real, "energy_squared": abs(energies) ** 2, "kinetic": kinetic.real}

    def densities(self, spins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The number of H's moves that apply to each sample, and the sum of |Ψ(moved)/Ψ|² over them."""
        applies = self.query.hamiltonian.connections.elements(spins) != 0
        return applies.sum(axis=0), (applies * abs(self._moves(spins)) ** 2).sum(axis=0)

    def transverse(self, spins: np.ndarray, origins: np.ndarray) -> Quantities:
        """⟨x_i x_j⟩ is the mean ratio for two flips, and y_i y_j = -z_i z_j x_i x_j. Each sample has one origin i."""
        rows = np.arange(len(spins))
        xx = self._ratios.pairs(spins, origins).real
        yy = -xx * spins * spins[rows, origins, None]
        yy[rows, origins] = 1
        if self.query.origin is not None:
            return {"xx": xx, "yy": yy}
        distinct, which = np.unique(origins, return_inverse=True)
        partners = self.query.partners(distinct)[which] + spins.shape[1] * rows[:, None]
        return {"xx": xx.take(partners), "yy": yy.take(partners)}

    def purity(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Tr ρ² is the mean ratio when independent samples swap the region (Hastings et al., PRL 104, 157201)."""
        return self._ratios.swaps(first, second, self._in_region)

    def diagonal(self, spins: np.ndarray) -> Quantities:
        """Those that read the spins alone, apart from the diagonal part of an energy or of an operator."""
        query = self.query
        lattice = query.hamiltonian.lattice
        order = np.square(spins @ query.order / spins.shape[1], dtype=float)
        values = {"order_squared": order, "order_fourth": order**2}
        if query.region is None:
            return values
        total = spins.mean(axis=1, dtype=float)
        values |= {"z": spins, "abs_magnetisation": abs(total), "magnetisation_squared": total**2}
        values["bond_zz"] = spins[:, query.bonds[:, 0]] * spins[:, query.bonds[:, 1]]
        if query.origin is None:
            within = lattice.sites_per_cell
            axes = range(1, len(lattice.shape) + 1)
            spectra = [fourier_transform(spins[:, site::within], lattice.shape) for site in range(within)]
            products = [scipy.fft.ifftn(each * spectra[0].conj(), axes=axes).real for each in spectra]
            values["zz"] = np.stack(products, axis=-1).reshape(spins.shape) * (within / lattice.sites)
        else:
            values["zz"] = spins * spins[:, query.origin, None]
        if query.waves:
            power = query.waves.power(spins)
            values |= {"structure_factor": power, "structure_factor_squared": power**2}
        if self._cell_bonds:
            (first, second), exists = self._cell_bonds
            dimers = spins[:, first] * spins[:, second] * exists
            counts = exists.sum(axis=1, keepdims=True).clip(1).astype(spins.dtype)
            dimers = (dimers - exists * dimers.sum(axis=2, keepdims=True) / counts) / counts
            values["dimers"] = abs(fourier_transform(dimers, lattice.shape)).reshape(len(spins), -1) ** 2
        return values

    def _bond_energies(self, spins: np.ndarray, ratios: np.ndarray) -> Quantities:
        bonds = self.query.bonds
        columns = np.ascontiguousarray(spins.T)
        parts = np.zeros((2, len(bonds), len(spins)))
        for letters, (places, coefficients, moves) in self._bond_terms.items():
            local = coefficients[:, None]
            for letter, sites in zip(letters, bonds[places].T, strict=True):
                local = local if letter == "X" else local * columns[sites]
            if letters != "ZZ":
                local = local * ((-1j) ** letters.count("Y") * ratios[moves]).real
            parts[int(letters != "ZZ"), places] += local
        return {"bond_energy_diagonal": parts[0].T, "bond_energy_moved": parts[1].T}


class _LocalValue:
    def __init__(self, operator: Operator, ratios: Ratios) -> None:
        self._connections = Connections.of(operator, ratios.wave_function.sites)
        self._moves = ratios.of_moves(self._connections)

    def parts(self, spins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The diagonal part of ⟨s|A|Ψ⟩/⟨s|Ψ⟩, and the rest."""
        moved = np.einsum("ms,ms->s", self._connections.elements(spins), self._moves(spins))
        return self._connections.diagonal(spins), moved


def _bond_terms(hamiltonian: Hamiltonian, bonds: np.ndarray) -> Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each pair of letters, the bonds that have such a term, its coefficients, and the moves of H that it makes."""
    sites = hamiltonian.sites
    connections = hamiltonian.connections
    code = np.array([sites + 1, 1])
    short_moves = np.flatnonzero(connections.lengths <= 2)
    terms = {}
    for letters in map("".join, product("XYZ", repeat=2)):
        ends, coefficients = hamiltonian.terms_of(letters)
        listed = np.isin(ends @ code, bonds @ code)
        if listed.any():
            flipped = np.sort(np.where([letter != "Z" for letter in letters], ends[listed], sites), axis=1)
            found = (connections.moves[short_moves, :2] @ code).searchsorted(flipped @ code)
            places = (bonds @ code).searchsorted(ends[listed] @ code)
            terms[letters] = places, coefficients[listed], np.append(short_moves, 0)[found]
    return terms
