"""Every observable of `nqs.measure`, from a dense vector."""

import dense
import numpy as np

from spinloom import nqs


def vector_of(state):
    psi = state.amplitudes(dense.configurations(state.hamiltonian.sites))
    return psi / np.linalg.norm(psi)


def ground_vector(hamiltonian):
    return np.linalg.eigh(dense.matrix(hamiltonian).toarray())[1][:, 0]


def mean(psi, operator):
    return np.vdot(psi, dense.matrix(operator, len(psi).bit_length() - 1) @ psi)


def observables(hamiltonian, psi, data):
    """With the origin, the region, the bonds and the wave vectors of the dataset `data`."""
    lattice, n = hamiltonian.lattice, hamiltonian.sites
    spins, density = dense.configurations(n), abs(psi) ** 2
    turned = {axis: np.array([dense.pauli(n, axis, site) @ psi for site in range(n)]) for axis in "xyz"}
    pairs = {axis: (each.conj() @ each.T).real for axis, each in turned.items()}
    found = {axis: (turned[axis] @ psi.conj()).real for axis in "zx"}
    moved = lattice.translated(lattice.cells) if isinstance(data.origin, str) else np.arange(n)[None]
    origin = 0 if isinstance(data.origin, str) else int(data.origin)
    for axis in "zxy":
        found[2 * axis] = pairs[axis][moved[:, [origin]], moved].mean(axis=0)
    found["zz_connected"] = found["zz"] - (found["z"][moved[:, [origin]]] * found["z"][moved]).mean(axis=0)
    applied = dense.matrix(hamiltonian) @ psi
    energy = np.vdot(psi, applied).real
    variance = np.linalg.norm(applied) ** 2 - energy**2
    region = data.region.data
    split = np.moveaxis(psi.reshape((2,) * n), region, range(len(region))).reshape(2 ** len(region), -1)
    on_bond = [
        (hamiltonian.lengths == 2) & (hamiltonian.factors[:, -2:] >> 2 == bond).all(axis=1)
        for bond in data.bond_sites.data
    ]
    if "wave_vector" in data:
        found["structure_factor"] = (
            density @ abs(spins @ np.exp(1j * lattice.positions @ data.wave_vector.data.T)) ** 2 / n
        )
    return found | {
        "energy": energy,
        "variance": variance,
        "v_score": n * variance / (energy - hamiltonian.constant) ** 2,
        "magnetisation_z": found["z"].mean(),
        "magnetisation_x": found["x"].mean(),
        "abs_magnetisation": density @ abs(spins.mean(axis=1)),
        "magnetisation_squared": density @ spins.mean(axis=1) ** 2,
        "renyi2": -np.log(np.sum(np.linalg.svd(split, compute_uv=False) ** 4)),
        "bond_zz": pairs["z"][*data.bond_sites.data.T],
        "bond_energy": [
            mean(psi, nqs.Operator(hamiltonian.factors[each], hamiltonian.coefficients[each])).real for each in on_bond
        ],
    }


def assert_within_bars(data, expected, biases=0, bars=5):
    for name, value in expected.items():
        allowed = bars * data[f"{name}_error"] + (biases and biases * data[f"{name}_bias"]) + 1e-5
        assert (abs(data[name] - value) <= allowed).all(), (name, data[name].data, value, allowed.data)
