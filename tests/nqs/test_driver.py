"""The step controller and the stopping rule, each alone."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from spinloom.nqs.training.memory import Memory
from spinloom.nqs.training.steps import StepController, StepSettings
from spinloom.nqs.training.stopping import Plateau, Status
from spinloom.nqs.training.trace import Trace
from spinloom.nqs.wavefunctions.jacobians import StoredJacobian

SETTINGS = StepSettings(0.5, 1e-4, 0.0, 0.0, largest_move=1e9, largest_weight_change=1e9, iterative=False)
RULE = Plateau(share=0.01, negligible=1e-7, fewest_steps=320)


def steps_on_a_bowl(settings, count):
    """The local energy is linear in the position, so that each step shrinks it by the learning rate."""
    jacobian = StoredJacobian(np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32))
    controller, position = StepController(settings, 1, 1.0, np.zeros(4)), np.ones(4)
    for _ in range(count):
        position = position + controller.step(jacobian, jacobian.targets(jacobian.apply(position)), 0.0, 1.0, 1.0)
    return controller, position


def test_a_step_is_the_learning_rate_times_the_natural_gradient():
    controller, position = steps_on_a_bowl(SETTINGS, 3)
    assert position == pytest.approx(0.125, rel=1e-2)
    assert controller.caution == 1


def test_overshooting_makes_the_controller_cautious_until_it_converges():
    controller, position = steps_on_a_bowl(replace(SETTINGS, learning_rate=3, momentum=0.5), 30)
    assert controller.caution > 1.5
    assert abs(position).max() < 1e-2


def test_no_weight_moves_further_than_allowed():
    assert steps_on_a_bowl(replace(SETTINGS, largest_weight_change=0.01), 1)[1].min() == pytest.approx(0.99)


@pytest.mark.parametrize("imaginary", [0, 1j])
def test_the_memory_fits_the_new_samples_under_the_faded_metric_of_the_last_steps(imaginary):
    rng, memory, past = np.random.default_rng(0), Memory(3), []
    for _ in range(5):
        jacobian = StoredJacobian(rng.normal(size=(6, 20)) + imaginary * rng.normal(size=(6, 20)))
        energies = jacobian.targets(rng.normal(size=6))
        past.insert(0, jacobian.rows)
        metric = sum(0.85**age * rows.conj().T @ rows for age, rows in enumerate(past[:3])) + 6 * 0.1 * np.eye(20)
        assert np.allclose(
            memory.natural_gradient(jacobian, energies, 0.1), np.linalg.solve(metric, past[0].conj().T @ energies)
        )
        saved, memory = memory.arrays(), Memory(3)
        memory.restore(saved)


def descent(energies, variance=1.0):
    trace, rng = Trace(), np.random.default_rng(0)
    for energy in energies:
        trace.record(np.zeros(1), np.zeros(1), energy + 1e-4 * variance * rng.normal(), variance)
    model = SimpleNamespace(excitation_energy=10.0, error_scale=abs)
    return SimpleNamespace(trace=trace, hamiltonian=model, status=Status.RUNNING)


def test_a_plateau_converges_but_not_too_early_nor_before_it_is_ready():
    def verdict(rule, steps):
        flat = descent(np.full(steps, -10.0))
        return rule.verdict(flat, flat, True)

    assert verdict(RULE, 320) is Status.CONVERGED
    assert verdict(RULE, 160) is verdict(replace(RULE, is_ready=lambda _: False), 320) is Status.RUNNING


def test_a_falling_descent_runs_on_unless_it_cannot_catch_up():
    falling = descent(np.linspace(-9, -10, 320))
    assert RULE.verdict(falling, descent(np.full(320, -10.3)), True) is Status.RUNNING
    assert RULE.verdict(falling, descent(np.full(320, -12.0)), True) is Status.BEATEN


def test_an_eigenstate_converges_at_once():
    exact = descent(np.full(40, -10.0), variance=0.0)
    assert RULE.verdict(exact, exact, True) is Status.CONVERGED
