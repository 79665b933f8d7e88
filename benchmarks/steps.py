"""One step of stochastic reconfiguration on the Ising model, against NetKet and Quantax."""

import time

import numpy as np
import rivals
from harness import Answer, against_fastest

from spinloom import nqs

SAMPLES = 1024
RING = nqs.tfi("chain:256", 0.9)
_RIVAL_STEPS = 4  # The first compiles.
_RIVAL_SECONDS = 10  # A slow rival takes fewer steps, but two at least.
_AUTOCORRELATION = 4  # Sweeps. A bound for all the samplers.


def rival_steps(rival, task, **arguments):
    """The usual time of a step, and the energies of all that were taken."""
    with rivals.started(rival, task, **arguments) as advance:
        steps = [advance()]
        while len(steps) < _RIVAL_STEPS and steps[-1]["seconds"] < _RIVAL_SECONDS:
            steps.append(advance())
    return steps[-1]["step_seconds"], [step["energy"] for step in steps]


def answer_of_steps(seconds, energies, variance):
    """`variance` is that of one step's energy, were its samples independent."""
    return Answer(seconds, np.mean(energies), np.sqrt(_AUTOCORRELATION * variance / len(energies)))


def paper_ring():
    """The paper's RBM, which is one even filter."""
    state = nqs.train(RING, steps=200, samples=256)
    chunks = {"NetKet": 32, "Quantax": (1024, 32)}
    yield _ring_row("SR step, ring of 256", state, {}, chunks, 250, "129 parameters against 256")


def wide_ring():
    options = {"alpha": 4, "biases": True}
    state = nqs.train(RING, steps=200, samples=256, **options)
    chunks = {"NetKet": 32, "Quantax": (1024, 32)}
    yield _ring_row(
        "SR step, ring of 256, alpha 4 and biases",
        state,
        options,
        chunks,
        100,
        "1,029 parameters, and 1,028 in Quantax",
    )


def own_network():
    """The example network in PyTorch, against its twin in Flax."""
    import torch

    from spinloom.nqs.convolutional import Convolutional

    torch.manual_seed(0)
    hamiltonian = nqs.tfi("square:6x6", 3.0)
    options = {"accuracy": 0.01}  # Which keeps the measurement at the end brief.
    state = nqs.train(hamiltonian, network=Convolutional(hamiltonian.lattice), steps=30, samples=128, **options)
    weights = {name: each.numpy() for name, each in state.network.state_dict().items()}
    task = {"shape": (6, 6), "field": 3.0, "weights": weights, "spins": nqs.sample(state, SAMPLES), "chunks": 256}
    theirs = {"NetKet": _rival_answer(state, "NetKet", "convolutional", task)}
    yield against_fastest(
        "SR step, two convolutions in PyTorch, Ising 6×6", _our_answer(state, 8, **options), theirs, 1
    )


def _ring_row(work, state, options, chunks, target, remark):
    rbm = state.rbm
    task = {
        "field": RING.parameters["field"],
        "filters": rbm.weights,
        "a": rbm.a[0],
        "b": rbm.b[:: rbm.visible],
        "biases": rbm.has_biases,
        "spins": nqs.sample(state, SAMPLES),
    }
    theirs = {name: _rival_answer(state, name, "ring", task | {"chunks": each}) for name, each in chunks.items()}
    return against_fastest(work, _our_answer(state, 100, **options), theirs, target, remark)


def _rival_answer(state, rival, name, task):
    return answer_of_steps(*rival_steps(rival, name, **task), state.energy.variance / SAMPLES)


def _our_answer(state, steps, **options):
    """Train on from the `state`. The second half of the steps count, when the chains have settled."""
    stamps = []

    def progress(task, done, total):
        if total == steps:
            stamps.append(time.process_time())

    trained = nqs.train(state.hamiltonian, start=state, steps=steps, samples=SAMPLES, progress=progress, **options)
    late = slice(-(steps // 2), None)
    seconds = float(np.median(np.diff(stamps)[late]))
    return answer_of_steps(seconds, trained.rungs[-1].history[late], state.energy.variance / SAMPLES)
