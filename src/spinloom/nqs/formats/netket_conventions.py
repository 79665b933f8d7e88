"""Where NetKet's models differ from ours: the values of its spins, the sign in its operators, and doubled bonds."""

from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import choose
from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice

_MOST_COUPLINGS_SHOWN = 6


@dataclass(frozen=True)
class Convention:
    """NetKet's network takes x = `offset` + `scale` · z, on the Hilbert space that `space` describes."""

    offset: float
    scale: float
    space: str

    def to_z(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The arrays W, and any a and b, of the same state as a function of z."""
        return _substituted(arrays, self.offset, self.scale)

    def from_z(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Undo `to_z`."""
        return _substituted(arrays, -self.offset / self.scale, 1 / self.scale)


CONVENTIONS = {
    "spin": Convention(0, 1, "Spin(1/2) as of NetKet 3.16, where +1 is up"),
    "inverted": Convention(0, -1, "Spin(1/2) before NetKet 3.16 or with inverted_ordering=True, where -1 is up"),
    "qubit": Convention(0.5, -0.5, "Qubit, where 0 is up"),
}


def convention_named(name: str | None) -> Convention:
    return CONVENTIONS[choose("the convention", name or "spin", CONVENTIONS)]


def _substituted(arrays: dict[str, np.ndarray], offset: float, scale: float) -> dict[str, np.ndarray]:
    """Put offset + scale · s in place of s. The visible bias then leaves only a constant factor."""
    result = {name: values if name == "b" else scale * values for name, values in arrays.items()}
    if offset:
        kernel = arrays["W"]
        result["b"] = arrays.get("b", 0) + offset * kernel.sum(axis=0 if kernel.ndim == 2 else (1, 2))
    return result


def marshall_sites(lattice: Lattice) -> np.ndarray:
    """One sublattice, or no site if the lattice has no two sublattices."""
    plain = Hamiltonian.from_terms(lattice, zz=np.column_stack([lattice.edges, np.ones(len(lattice.edges))]))
    couplings = signs.with_fields(plain.couplings("Z"), np.zeros(lattice.sites))
    return np.zeros(lattice.sites, bool) if signs.is_frustrated(couplings) else signs.tree_signs(couplings)[:-1] < 0


def default_sign_sites(hamiltonian: Hamiltonian) -> np.ndarray:
    """The sign that NetKet hides in its operator unless told otherwise: Marshall's, for Heisenberg's with one J."""
    is_plain = hamiltonian.name == "heisenberg" and not hamiltonian.fields("X").any()
    if is_plain and len(_distinct_couplings(hamiltonian)) == 1:
        return marshall_sites(hamiltonian.lattice)
    return np.zeros(hamiltonian.sites, bool)


def matching_operator(hamiltonian: Hamiltonian) -> str:
    """NetKet's operator for an exported file: as code where it has a class for it, and else in words."""
    couplings = _distinct_couplings(hamiltonian)
    fields = np.unique(-hamiltonian.fields("X")).tolist()
    is_two_body = hamiltonian.lengths.max() == 2
    if hamiltonian.is_ising and len(couplings) == len(fields) == 1:
        operator = f"nk.operator.Ising(hilbert, graph, h={fields[0]}, J={couplings[0]})"
    elif not (is_two_body and hamiltonian.is_isotropic) or any(fields) or len(couplings) > _MOST_COUPLINGS_SHOWN:
        return "the Hamiltonian term by term, with sign_rule=False in any nk.operator.Heisenberg"
    elif len(couplings) == 1:
        rule = default_sign_sites(hamiltonian).any()
        operator = f"nk.operator.Heisenberg(hilbert, graph, J={couplings[0]}, sign_rule={rule})"
    else:
        rules = [False] * len(couplings)
        operator = f"nk.operator.Heisenberg(hilbert, graph, J={couplings}, sign_rule={rules}), with a colour for each J"
    return f"{operator}, plus the fields along z" if hamiltonian.fields("Z").any() else operator


def _distinct_couplings(hamiltonian: Hamiltonian) -> list[float]:
    """Those of z z, strongest first."""
    return sorted(np.unique(hamiltonian.terms_of("ZZ")[1]).tolist(), key=abs, reverse=True)


def has_doubled_bonds(hamiltonian: Hamiltonian) -> bool:
    """Whether the model counts a bond twice that NetKet's lattice of the same shape has once."""
    return bool((_copies(hamiltonian) > 1).any())


def with_merged_bonds(hamiltonian: Hamiltonian) -> Hamiltonian:
    """The model on NetKet's lattice of the same shape."""
    if not has_doubled_bonds(hamiltonian):
        return hamiltonian
    coefficients = hamiltonian.coefficients / _copies(hamiltonian)
    return replace(hamiltonian, coefficients=coefficients, parameters={**hamiltonian.parameters, "merged_bonds": 1})


def _copies(hamiltonian: Hamiltonian) -> np.ndarray:
    """For each term, how often a named model's lattice lists its bond, as it does twice around a period of two."""
    lattice = hamiltonian.lattice
    copies = np.ones(len(hamiltonian.coefficients))
    has_own_bonds = hamiltonian.name in ("tfi", "heisenberg", "xxz", "xyz", "j1j2") and lattice.periodic
    if not has_own_bonds or {"power", "merged_bonds"} & hamiltonian.parameters.keys():
        return copies
    term_bonds = np.where(hamiltonian.lengths == 2, _bond_numbers(hamiltonian.factors[:, -2:] // 4, lattice), -1)
    for edges in [lattice.edges, lattice.second_neighbours()] if hamiltonian.name == "j1j2" else [lattice.edges]:
        bonds, counts = np.unique(_bond_numbers(edges, lattice), return_counts=True)
        for count in np.unique(counts[counts > 1]):
            copies[np.isin(term_bonds, bonds[counts == count])] = count
    return copies


def _bond_numbers(pairs: np.ndarray, lattice: Lattice) -> np.ndarray:
    return np.asarray(pairs.min(axis=1).astype(np.int64) * lattice.sites + pairs.max(axis=1))
