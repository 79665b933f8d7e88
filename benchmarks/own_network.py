"""A step of the example convolutional network, against the same network in Flax under NetKet."""

from dataclasses import replace

import numpy as np
from harness import Row, agreement, ask, one_core, timed

from spinloom import nqs
from spinloom.core.threads import serial_blas
from spinloom.nqs.recipes.kinds import family_of
from spinloom.nqs.recipes.networks import REAL_STEPS
from spinloom.nqs.training.descent import Descent, Plan

SAMPLES = 1024
# The field, and the rows that NetKet takes at once.
LATTICES = {"chain:20": (1.0, 256), "square:6x6": (3.0, 256)}


def steps():
    """Both sides step from the same briefly trained weights on one core, and must find the same energy for them."""
    import torch

    from spinloom.nqs.convolutional import Convolutional

    torch.set_num_threads(1)
    for lattice, (field, chunk) in LATTICES.items():
        torch.manual_seed(0)
        hamiltonian = nqs.tfi(lattice, field)
        state = nqs.train(hamiltonian, network=Convolutional(lattice), steps=1)
        weights = {name.replace(".", "_"): each.numpy() for name, each in state.network.state_dict().items()}
        task = {"shape": hamiltonian.lattice.shape, "field": field, "chunk": chunk, "seconds": 2}
        spins = nqs.sample(state, SAMPLES)
        with one_core():
            ours, our_energies = _time_steps(state, spins)
            netket = ask("netket", "convolutional_step", spins=spins, **task, **weights)
        errors = (
            np.sqrt(4 * state.energy.variance / (SAMPLES * len(each))) for each in (our_energies, netket["energies"])
        )
        same = agreement(np.mean(our_energies), next(errors), netket["energies"].mean(), next(errors))
        yield Row(f"SR step, two convolutions, {lattice}, one core", ours, "netket", float(netket["seconds"]), 1, *same)


def _time_steps(state, spins):
    """The time of one step, and the energies of those taken. The weights move, but too little to matter."""
    settings = replace(REAL_STEPS, learning_rate=1e-6)
    plan = Plan("step", family_of(state.wave_function), settings, None, SAMPLES, SAMPLES, SAMPLES, averaged=1)
    with serial_blas():
        descent = Descent(state.hamiltonian, plan, spins, np.random.SeedSequence(0))
        return timed(descent.step, 2)[0], descent.trace.energies
