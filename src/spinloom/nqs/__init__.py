"""Ground states of quantum spin models as restricted Boltzmann machines, and the physics in their weights."""

from spinloom.nqs.exact_states import ExactResult, exact, exact_energy
from spinloom.nqs.hamiltonian import Hamiltonian
from spinloom.nqs.lattice import Lattice
from spinloom.nqs.models import heisenberg, j1j2, model, tfi, xxz
from spinloom.nqs.rbm import RBM
from spinloom.nqs.state import Branch, State
from spinloom.nqs.training import train

__all__ = [
    "RBM",
    "Branch",
    "ExactResult",
    "Hamiltonian",
    "Lattice",
    "State",
    "exact",
    "exact_energy",
    "heisenberg",
    "j1j2",
    "model",
    "tfi",
    "train",
    "xxz",
]
