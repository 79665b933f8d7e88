"""Ground states of quantum spin models as restricted Boltzmann machines, and the physics in their weights."""

from spinloom.nqs.analysis.observables import Measurement, measure
from spinloom.nqs.analysis.scan_result import Scan
from spinloom.nqs.analysis.scanning import scan
from spinloom.nqs.analysis.weight_profile import Weights, weights
from spinloom.nqs.classical.thermodynamics import Thermodynamics, thermal
from spinloom.nqs.formats.interchange import export, import_state
from spinloom.nqs.montecarlo.equilibrium import sample
from spinloom.nqs.optimisation.training import train
from spinloom.nqs.rbm import RBM
from spinloom.nqs.reference.exact_states import ExactResult, exact, exact_energy
from spinloom.nqs.state import Branch, State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.models import heisenberg, j1j2, model, tfi, xxz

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
