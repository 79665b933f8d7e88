"""Which kind of RBM suits a Hamiltonian."""

from dataclasses import dataclass

import numpy as np

from spinloom.core.errors import InputError, choose, whole_number
from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.rbm.machine import RBM

MOST_HIDDEN_UNITS = 2**18
MOST_DENSE_WEIGHTS = 2**21
MOST_TABLE_ENTRIES = 2**25


@dataclass(frozen=True)
class Ansatz:
    """The kind of RBM to train."""

    alpha: int
    translation: bool
    is_complex: bool
    biases: bool

    @classmethod
    def suited_to(
        cls, hamiltonian: Hamiltonian, alpha: int, symmetry: str | None, is_complex: bool | None, biases: bool | None
    ) -> "Ansatz":
        """Fill in what the user left open.

        Without a sign problem the ground state is positive after a sign rotation, and so shares the lattice's
        translations. With one it may have any momentum, so the default is dense and complex.
        """
        alpha = whole_number("alpha", alpha, 1, 1024)
        check_size(hamiltonian, alpha)
        sign_problem = signs.has_sign_problem(hamiltonian)
        invariant = hamiltonian.translation_invariant and hamiltonian.lattice.sites_per_cell == 1
        translation = invariant and not sign_problem and not _is_frustrated_and_classical(hamiltonian)
        if symmetry is not None:
            translation = choose("the symmetry", symmetry, ("translation", "none")) == "translation"
        if translation and not invariant:
            raise InputError(
                f"Translation symmetry needs a periodic, uniform model with one site a cell; got {hamiltonian}."
            )
        is_complex = sign_problem if is_complex is None else is_complex
        if biases is None:
            biases = not translation or not hamiltonian.is_close(
                hamiltonian.moved(np.arange(hamiltonian.sites), flipped=True)
            )
        if not translation:
            whole_number("the number of weights in a dense RBM", alpha * hamiltonian.sites**2, 1, MOST_DENSE_WEIGHTS)
        check_size(hamiltonian, alpha, has_tables=is_complex)
        return cls(alpha, translation, is_complex, biases)

    @classmethod
    def of(
        cls,
        rbm: RBM,
        hamiltonian: Hamiltonian,
        alpha: int,
        symmetry: str | None,
        is_complex: bool | None,
        biases: bool | None,
    ) -> "Ansatz":
        """The kind of a saved RBM, widened where the user or the Hamiltonian asks for more."""
        if rbm.visible != hamiltonian.sites:
            raise InputError(f"Expected a start with {hamiltonian.sites} sites; got one with {rbm.visible}.")
        fits = rbm.translation and rbm.weights.shape[1:] == hamiltonian.lattice.shape
        symmetry = symmetry or ("translation" if fits and hamiltonian.translation_invariant else "none")
        is_complex = rbm.is_complex or None if is_complex is None else is_complex
        biases = bool(rbm.a.real.any() or rbm.b.any()) or None if biases is None else biases
        whole_number("alpha", alpha)
        ansatz = cls.suited_to(hamiltonian, max(alpha, -(-rbm.hidden // rbm.visible)), symmetry, is_complex, biases)
        if (ansatz.translation and not fits) or (rbm.is_complex and not ansatz.is_complex):
            raise InputError(f"A start can gain freedom but not lose it, and this one has {rbm}.")
        return ansatz


def check_size(hamiltonian: Hamiltonian, alpha: int, *, has_tables: bool = False) -> None:
    """Refuse a model that is too large for any RBM. Do so before looking at its signs, which then takes long."""
    hidden = whole_number("the number of hidden units", alpha * hamiltonian.sites, 1, MOST_HIDDEN_UNITS)
    swaps = int(np.count_nonzero(hamiltonian.connections.lengths > 1))
    if has_tables or swaps or hamiltonian.lattice.kind != "chain":  # A real Ising ring needs no tables.
        entries = (hamiltonian.sites + swaps) * hidden
        whole_number("(sites + exchange bonds) × hidden units", entries, 1, MOST_TABLE_ENTRIES)


def _is_frustrated_and_classical(hamiltonian: Hamiltonian) -> bool:
    """Its ground states are single configurations that break the translations, and nothing mixes them."""
    couplings = signs.with_fields(hamiltonian.couplings("Z"), hamiltonian.fields("Z"))
    return not len(hamiltonian.connections.moves) and signs.is_frustrated(couplings)
