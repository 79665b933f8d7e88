"""Neural networks as graphs of XY spins (Stroev and Berloff, arXiv:2103.17244)."""

from spinloom.xy.blocks import Circuit, scaling_coupling
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.compiler import Compiled, compile
from spinloom.xy.decoding import Decoded, decode
from spinloom.xy.dynamics import Evolution, evolve
from spinloom.xy.export import export_graph, export_schedule
from spinloom.xy.graph import SpinGraph
from spinloom.xy.running import Run, run
from spinloom.xy.hardware import Hardware
from spinloom.xy.oscillators import Kuramoto, Polariton
from spinloom.xy.phases import write_phases
from spinloom.xy.realise import fit_to_hardware
from spinloom.xy.schedule import Schedule, self_lock
from spinloom.xy.simulate import simulate, spin_states

__all__ = [
    "Circuit",
    "scaling_coupling",
    "Decoded",
    "decode",
    "Evolution",
    "evolve",
    "export_graph",
    "export_schedule",
    "Kuramoto",
    "Polariton",
    "write_phases",
    "Schedule",
    "self_lock",
    "GraphBuilder",
    "Hardware",
    "SpinGraph",
    "fit_to_hardware",
    "compile",
    "run",
    "Compiled",
    "Run",
    "simulate",
    "spin_states",
]
