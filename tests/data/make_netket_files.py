"""Write the NetKet files in this folder, with the energy that NetKet gives each. Needs NetKet 3.23, not spinloom."""

import json
from pathlib import Path

import flax
import jax
import netket as nk
import numpy as np

HERE = Path(__file__).parent
START = jax.nn.initializers.normal(0.1)
RANDOM = {"kernel_init": START, "hidden_bias_init": START, "visible_bias_init": START}
energies = {}


def save(name, graph, model, *, field=None, sign_rule=None, steps=0, rate=0.01, whole=False):
    hilbert = nk.hilbert.Spin(0.5, graph.n_nodes, total_sz=None if field else 0)
    if field:
        hamiltonian = nk.operator.Ising(hilbert, graph, h=field, J=-1.0)
    else:
        hamiltonian = nk.operator.Heisenberg(hilbert, graph, sign_rule=sign_rule)
    state = nk.vqs.FullSumState(hilbert, model, seed=0)
    reconfiguration = nk.optimizer.SR(diag_shift=0.02, holomorphic=model.param_dtype is complex)
    for _ in range(steps):
        step = reconfiguration(state, state.expect_and_grad(hamiltonian)[1])
        state.parameters = jax.tree.map(lambda old, change: old - rate * change, state.parameters, step)
    energies[name] = float(state.expect(hamiltonian).mean.real)
    sampled = nk.vqs.MCState(nk.sampler.MetropolisLocal(hilbert), model, variables=state.variables)
    (HERE / f"netket-{name}.mpack").write_bytes(flax.serialization.to_bytes(sampled if whole else state.variables))


ring, oblong, triangular = nk.graph.Chain(6), nk.graph.Grid([3, 4]), nk.graph.Triangular([3, 3], pbc=True)
save("dense", ring, nk.models.RBM(alpha=1.5, **RANDOM), field=1.0, whole=True)
save("marshall", ring, nk.models.RBM(use_visible_bias=False, use_hidden_bias=False, kernel_init=START), steps=200)
save("no-sign", ring, nk.models.RBM(alpha=2, param_dtype=complex, **RANDOM), sign_rule=False, steps=600)
save("oblong", oblong, nk.models.RBMSymm(oblong.translation_group(), alpha=2, **RANDOM), field=3.0)
narrow = jax.nn.initializers.normal(0.03)
save("space", triangular, nk.models.RBMSymm(triangular.space_group(), alpha=12, kernel_init=narrow), field=5, steps=99)


def symmetric(group, filters, sites, start=narrow):
    return nk.models.RBMSymm(
        group, alpha=filters * group.shape[0] / sites + 1e-9, kernel_init=start, use_hidden_bias=start is narrow
    )


faint = jax.nn.initializers.normal(0.003)
save("automorphism", triangular, symmetric(triangular.automorphisms(), 1, 9, faint), field=5, steps=300, rate=0.001)
save("point", oblong, symmetric(oblong.point_group(), 6, 12), field=4, steps=150)
chain = nk.graph.Chain(6, pbc=False)
save("open", chain, symmetric(chain.automorphisms(), 6, 6), steps=300)
by_two = nk.utils.HashableArray(np.asarray(ring.translation_group())[::2])
save("by-two", ring, symmetric(by_two, 4, 6), field=1.5, steps=200)


def save_random(name, hilbert, hamiltonian, model):
    state = nk.vqs.FullSumState(hilbert, model, seed=0)
    energies[name] = float(state.expect(hamiltonian).mean.real)
    (HERE / f"netket-{name}.mpack").write_bytes(flax.serialization.to_bytes(state.variables))


for name, hilbert in {
    "inverted": nk.hilbert.Spin(0.5, 6, inverted_ordering=True),
    "qubit": nk.hilbert.Qubit(6),
}.items():
    tilted = sum(-nk.operator.spin.sigmaz(hilbert, site) for site in range(6))
    tilted += nk.operator.Ising(hilbert, ring, h=1.0, J=-1.0).to_local_operator()
    save_random(name, hilbert, tilted, nk.models.RBM(**RANDOM))
free = nk.hilbert.Spin(0.5, 8, total_sz=0)
save_random("ladder", free, nk.operator.Heisenberg(free, nk.graph.Grid([4, 2])), nk.models.RBM(**RANDOM))
free = nk.hilbert.Spin(0.5, 4, total_sz=0)
second = nk.operator.Heisenberg(free, nk.graph.Chain(4, max_neighbor_order=2), J=[1, 0.5])
save_random("short-ring", free, second, nk.models.RBM(**RANDOM))
(HERE / "netket-energies.json").write_text(json.dumps(energies, indent=1) + "\n")
