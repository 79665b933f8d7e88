"""Small Hamiltonians beyond Ising and Heisenberg."""

import numpy as np

from spinloom import nqs
from spinloom.nqs import Hamiltonian, Operator


def dot(i, j):
    return sum(Operator.pauli(2 * axis, [(i, j)]) for axis in "XYZ")


def dzyaloshinskii_moriya(sites, strength=0.6, axis="Z"):
    ring = nqs.heisenberg(f"chain:{sites}")
    first, second = "XYZ".replace(axis, "")
    edges = ring.lattice.edges
    return ring + Operator.pauli(first + second, edges, strength) - Operator.pauli(second + first, edges, strength)


def ring_exchange(length, strength=0.3):
    """A ladder with the four-spin part of the cyclic exchange on each plaquette."""
    ladder = nqs.model("heisenberg", f"square:{length}x2")
    for cell in range(length):
        a, b, c, d = 2 * cell, 2 * cell + 1, (2 * cell + 3) % (2 * length), (2 * cell + 2) % (2 * length)
        ladder = ladder + strength * (dot(a, b) * dot(c, d) + dot(a, d) * dot(b, c) - dot(a, c) * dot(b, d))
    return ladder


def random_pauli_sum(sites, seed, terms=24):
    rng = np.random.default_rng(seed)
    lines = [
        " ".join([str(rng.normal()), *(f"{rng.choice(list('XYZ'))}{site}" for site in rng.permutation(sites)[:length])])
        for length in rng.integers(0, 5, terms)
    ]
    return Hamiltonian.of(Operator.parse("\n".join(lines)), f"chain:{sites}")


GENERAL = {
    "xyz": nqs.xyz("chain:8", 1, 0.6, -0.4),
    "xyz in a field": nqs.xyz("square:2x3", -1, 0.5, 0.3, field=0.4, longitudinal=0.2),
    "Dzyaloshinskii-Moriya along z": dzyaloshinskii_moriya(8),
    "Dzyaloshinskii-Moriya along x": dzyaloshinskii_moriya(6, axis="X"),
    "kitaev": nqs.kitaev("honeycomb:2x2"),
    "ring exchange": ring_exchange(4),
    "rydberg": nqs.model("rydberg", "square:3x3", periodic=False, detuning=1.2, coupling=3),
    "power law": nqs.xxz("chain:7", 0.5, power=1.5),
    "random 0": random_pauli_sum(6, 0),
    "random 1": random_pauli_sum(7, 1),
}
