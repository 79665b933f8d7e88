"""Ground states of quantum spin models as neural and pair-product wave functions, and the physics in them."""

from spinloom.nqs.analysis.configurations import sample
from spinloom.nqs.analysis.measurement import Measurement, Observable
from spinloom.nqs.analysis.observables import expect, measure
from spinloom.nqs.analysis.scan_result import Scan
from spinloom.nqs.analysis.scanning import scan
from spinloom.nqs.analysis.spectrum import spectrum
from spinloom.nqs.analysis.spectrum_result import Spectrum
from spinloom.nqs.analysis.weight_profile import Weights, weights
from spinloom.nqs.classical.thermodynamics import Thermodynamics, thermal
from spinloom.nqs.formats.interchange import export, import_state
from spinloom.nqs.recipes.train import train
from spinloom.nqs.reference.exact_states import ExactResult, exact, exact_energy
from spinloom.nqs.state import Branch, Rung, State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.models import heisenberg, j1j2, kitaev, model, rydberg, tfi, xxz, xyz
from spinloom.nqs.system.operators import Operator
from spinloom.nqs.system.symmetry import Symmetry
from spinloom.nqs.wavefunctions.rbm.machine import RBM

__all__ = [
    "RBM",
    "Branch",
    "ExactResult",
    "Hamiltonian",
    "Lattice",
    "Measurement",
    "Observable",
    "Operator",
    "Rung",
    "Scan",
    "Spectrum",
    "State",
    "Symmetry",
    "Thermodynamics",
    "Weights",
    "exact",
    "exact_energy",
    "expect",
    "export",
    "heisenberg",
    "import_state",
    "j1j2",
    "kitaev",
    "measure",
    "model",
    "rydberg",
    "sample",
    "scan",
    "spectrum",
    "tfi",
    "thermal",
    "train",
    "weights",
    "xxz",
    "xyz",
]
