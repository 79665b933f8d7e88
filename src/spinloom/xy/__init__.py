"""Neural networks as graphs of XY spins (Stroev and Berloff, arXiv:2103.17244)."""

from spinloom.xy.builder import GraphBuilder
from spinloom.xy.graph import SpinGraph
from spinloom.xy.hardware import Hardware
from spinloom.xy.realise import fit_to_hardware
from spinloom.xy.simulate import simulate, spin_states

__all__ = [
    "GraphBuilder",
    "Hardware",
    "SpinGraph",
    "fit_to_hardware",
    "simulate",
    "spin_states",
]
