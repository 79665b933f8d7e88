"""Nomura's protocol for the Ising ring (J. Phys. Soc. Jpn. 91, 054709): one even filter, whose far tail is the result.

The energy barely feels that tail. So training waits for it, keeps its noise low, and smooths it at the end.
"""

from dataclasses import replace

import numpy as np

from spinloom.nqs.recipes.denoising import denoised, tail_has_settled
from spinloom.nqs.reference.integrable import is_ising_chain
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.training.descent import Descent, Plan
from spinloom.nqs.training.stopping import Plateau
from spinloom.nqs.wavefunctions.protocol import Family
from spinloom.nqs.wavefunctions.rbm.families import FourierFamily

SAMPLES = 1024
_RING_OF_FEWEST_STEPS = 256  # A shorter ring's tail wanders more, and its steps are cheap.
_MOST_STEPS_FOR_TAIL = 2560
_UNITS_FOR_ONE_THREAD = 2**16  # The fused kernel is through with these before a second thread has woken.


def is_its_model(hamiltonian: Hamiltonian) -> bool:
    """Whether H is a uniform transverse-field Ising ring, with nearest neighbours alone."""
    is_ring = hamiltonian.lattice.kind == "chain" and hamiltonian.translation_invariant
    return is_ring and is_ising_chain(hamiltonian)


def applies_to(family: Family) -> bool:
    return isinstance(family, FourierFamily) and family.is_even_ring_filter


def adapted(plan: Plan, rule: Plateau, sites: int) -> Plan:
    """On a long ring, noise in the many far weights can fake or melt the order, so steps are smaller and stiffer."""
    parameters_per_sample = plan.family.size / plan.last_samples
    settings = replace(
        plan.settings,
        learning_rate=plan.settings.learning_rate / max(1, parameters_per_sample / 1.5),
        diagonal_shift=plan.settings.diagonal_shift * max(1, 4 * parameters_per_sample),
    )
    fewest = rule.fewest_steps * min(4, max(1, _RING_OF_FEWEST_STEPS // sites))
    rule = replace(rule, fewest_steps=fewest, is_ready=_tail_is_ready)
    return replace(plan, settings=settings, rule=rule, one_block=plan.last_samples * sites <= _UNITS_FOR_ONE_THREAD)


def late_filters(descent: Descent) -> np.ndarray:
    """The mean filters of each late stretch, shaped (stretches, alpha, *lattice shape)."""
    family = descent.plan.family
    assert isinstance(family, FourierFamily)
    return np.array([family.at(position).weights for position in descent.late_positions()])


def smoothed(filters: np.ndarray) -> np.ndarray:
    """`late_filters` with less noise in their far parts."""
    return denoised(filters[:, 0])[:, None]


def _tail_is_ready(descent: Descent) -> bool:
    return descent.trace.steps >= _MOST_STEPS_FOR_TAIL or tail_has_settled(late_filters(descent)[:, 0])
