"""Ground states of quantum spin models as restricted Boltzmann machines, and the physics in their weights."""

from spinloom.nqs.equilibrium import sample
from spinloom.nqs.exact_states import ExactResult, exact, exact_energy
from spinloom.nqs.hamiltonian import Hamiltonian
from spinloom.nqs.interchange import export, import_state
from spinloom.nqs.lattice import Lattice
from spinloom.nqs.models import heisenberg, j1j2, model, tfi, xxz
from spinloom.nqs.observables import Measurement, measure
from spinloom.nqs.rbm import RBM
from spinloom.nqs.scanning import Scan, scan
from spinloom.nqs.state import Branch, State
from spinloom.nqs.thermodynamics import Thermodynamics, thermal
from spinloom.nqs.training import train
from spinloom.nqs.weight_profile import Weights, weights

__all__ = [
    "RBM",
    "Branch",
    "ExactResult",
    "Hamiltonian",
    "Lattice",
    "Measurement",
    "Scan",
    "State",
    "Thermodynamics",
    "Weights",
    "exact",
    "exact_energy",
    "export",
    "heisenberg",
    "import_state",
    "j1j2",
    "measure",
    "model",
    "sample",
    "scan",
    "tfi",
    "thermal",
    "train",
    "weights",
    "xxz",
]
