"""Neural networks as graphs of XY spins (Stroev and Berloff, arXiv:2103.17244)."""

from spinloom.xy.blocks import Circuit, scaling_coupling
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.checking import Check, check
from spinloom.xy.compiler import Compiled, compile
from spinloom.xy.decoding import Decoded, decode
from spinloom.xy.dynamics import Evolution, evolve
from spinloom.xy.export import export_graph, export_schedule
from spinloom.xy.graph import SpinGraph
from spinloom.xy.hardware import Hardware
from spinloom.xy.oscillators import Kuramoto, Polariton
from spinloom.xy.phases import write_phases
from spinloom.xy.realise import fit_to_hardware
from spinloom.xy.running import Run, run
from spinloom.xy.schedule import Schedule, self_lock
from spinloom.xy.simulate import simulate, spin_states
from spinloom.xy.sweeps import Tolerance, tolerance

__all__ = [
    "Check",
    "Circuit",
    "Compiled",
    "Decoded",
    "Evolution",
    "GraphBuilder",
    "Hardware",
    "Kuramoto",
    "Polariton",
    "Run",
    "Schedule",
    "SpinGraph",
    "Tolerance",
    "check",
    "compile",
    "decode",
    "evolve",
    "export_graph",
    "export_schedule",
    "fit_to_hardware",
    "run",
    "scaling_coupling",
    "self_lock",
    "simulate",
    "spin_states",
    "tolerance",
    "write_phases",
]
