"""Neural networks as graphs of XY spins (Stroev and Berloff, arXiv:2103.17244)."""

from spinloom.xy.blocks import Circuit, scaling_coupling
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.checks.checking import Check, check
from spinloom.xy.checks.tolerances import Tolerance, tolerance
from spinloom.xy.compiling.compiler import Compiled, compile
from spinloom.xy.correction.calibrating import Calibrated, calibrate
from spinloom.xy.correction.propagation import SimulatedDevice, Tuned, train_on_device
from spinloom.xy.correction.surveying import Survey, survey
from spinloom.xy.dynamics.evolution import Evolution
from spinloom.xy.dynamics.evolving import evolve
from spinloom.xy.dynamics.oscillators import Kuramoto, Polariton
from spinloom.xy.graph import SpinGraph
from spinloom.xy.laboratory.decoding import Decoded, decode
from spinloom.xy.laboratory.export import export_graph, export_schedule
from spinloom.xy.laboratory.operation import Operation, operation
from spinloom.xy.laboratory.phases import write_phases
from spinloom.xy.laboratory.schedule import Schedule, self_lock
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.realise import fit_to_hardware
from spinloom.xy.machine.running import Run, run
from spinloom.xy.machine.simulation import simulate, spin_states
from spinloom.xy.training.results import Trained
from spinloom.xy.training.trainer import train

__all__ = [
    "Calibrated",
    "Check",
    "Circuit",
    "Compiled",
    "Decoded",
    "Evolution",
    "GraphBuilder",
    "Hardware",
    "Kuramoto",
    "Operation",
    "Polariton",
    "Run",
    "Schedule",
    "SimulatedDevice",
    "SpinGraph",
    "Survey",
    "Tolerance",
    "Trained",
    "Tuned",
    "calibrate",
    "check",
    "compile",
    "decode",
    "evolve",
    "export_graph",
    "export_schedule",
    "fit_to_hardware",
    "operation",
    "run",
    "scaling_coupling",
    "self_lock",
    "simulate",
    "spin_states",
    "survey",
    "tolerance",
    "train",
    "train_on_device",
    "write_phases",
]
