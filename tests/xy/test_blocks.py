import numpy as np
import pytest

from spinloom import InputError, xy
from spinloom.xy.blocks import scaling_error, scaling_response

X = np.linspace(-np.pi / 2, np.pi / 2, 201)


def evaluate(block, *columns):
    circuit = xy.Circuit()
    graph = circuit.graph(block(circuit, *(circuit.input() for _ in columns)))
    return xy.simulate(graph, np.column_stack(columns))[:, 0]


def pairs(limit):
    return np.random.default_rng(0).uniform(-limit, limit, (2, 2000))


def test_a_block_sits_at_the_minimum_of_its_energy():
    random, angles = np.random.default_rng(0), np.linspace(-np.pi, np.pi, 20_001)
    for phases, couplings in random.uniform(-3, 3, (20, 2, 3)):
        circuit = xy.Circuit()
        block = circuit.block(*((circuit.input(), coupling) for coupling in couplings))
        energy = couplings @ np.cos(phases[:, None] - angles)
        assert xy.simulate(circuit.graph(block), [phases]).item() == pytest.approx(angles[energy.argmin()], abs=4e-4)


def test_halving_and_the_half_sum_are_exact():
    x, y = pairs(1.55)
    np.testing.assert_allclose(evaluate(lambda c, x: c.scale(x, 0.5), X), X / 2, atol=1e-14)
    np.testing.assert_allclose(evaluate(xy.Circuit.half_sum, x, y), (x + y) / 2, atol=1e-13)


@pytest.mark.parametrize("factor", [-2, -1, -0.25, 0.1, 1, 3])
def test_the_default_scaling_has_the_right_slope(factor):
    assert evaluate(lambda c, x: c.scale(x, factor), [1e-5]).item() == pytest.approx(factor * 1e-5, rel=1e-7)


@pytest.mark.parametrize("norm", ["l1", "linf"])
@pytest.mark.parametrize("factor", [-1, -0.25, 0.1, 0.75, 1.25, 2])
def test_no_coupling_on_a_grid_beats_the_optimal_one(factor, norm):
    best = xy.scaling_coupling(factor, norm)
    rivals = np.geomspace(1e-3, 30, 150) - np.sign(factor)
    assert scaling_error(factor, best, norm) <= min(scaling_error(factor, rival, norm) for rival in rivals) + 1e-9
    built = evaluate(lambda c, x: c.scale(x, factor, norm), X)
    np.testing.assert_allclose(built, scaling_response(X, best, inverting=factor < 0), atol=1e-13)


def test_optimal_couplings_in_closed_form():
    # The largest error is at the ends and balances the one within: J = cot(π/6) and -tan(π/6).
    assert xy.scaling_coupling(-0.5, "linf") == pytest.approx(3**0.5, abs=1e-5)
    assert xy.scaling_coupling(1.5, "LINF") == pytest.approx(-(3**-0.5), abs=1e-5)


@pytest.mark.parametrize(
    ("block", "wanted", "limit", "error"),
    [
        (xy.Circuit.negate, lambda x: -x, 0.5, 0.029),
        (xy.Circuit.activation, lambda x: 1.5 * np.tanh(4 * x) + x / 2, np.pi / 2, 0.191),
        (xy.Circuit.saturate, lambda x: 0.75 * np.tanh(4 * x), np.pi / 2, 0.152),
        (xy.Circuit.leaky_relu, lambda x: np.maximum(x, 0.01 * x), np.pi / 2, 0.27),
        (xy.Circuit.mean, lambda x, y: (x + y) / 2, 1, 1e-14),
        (xy.Circuit.difference, np.subtract, 0.5, 0.009),
        (xy.Circuit.maximum, np.maximum, np.pi / 4, 0.28),
        (xy.Circuit.softmax, lambda x, y: 1 / (1 + np.exp(y - x)), np.pi / 2, 0.08),
    ],
)
def test_blocks_meet_their_documented_errors(block, wanted, limit, error):
    columns = pairs(limit)[: getattr(wanted, "nin", None) or wanted.__code__.co_argcount]
    assert np.abs(evaluate(block, *columns) - wanted(*columns)).max() < error


def test_the_decision_is_near_a_quarter_turn():
    x = X[np.abs(X) > 0.1]
    np.testing.assert_allclose(evaluate(xy.Circuit.decide, x), np.pi / 2 * np.sign(x), atol=0.18)


@pytest.mark.parametrize("phase", [-3, -np.pi / 2, 0, 0.4, 2])
def test_two_references_steer_a_spin_anywhere(phase):
    assert evaluate(lambda c, x: c.steered(phase), [0.0]).item() == pytest.approx(phase, abs=1e-14)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda c, x: c.scale(x, 0), "other than 0"),
        (lambda c, x: c.scale(x, np.nan), "finite"),
        (lambda c, x: c.scale(x, 2, "l3"), "slope, l1, linf"),
        (lambda c, x: c.half_sum(x, 1.4), "use `constant`"),
        (lambda c, x: c.half_sum(x, xy.Circuit().input()), "this circuit"),
        (lambda c, x: c.block((x, 0)), "at least one coupling"),
        (lambda c, x: c.graph(), "at least one output"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    circuit = xy.Circuit()
    with pytest.raises(InputError, match=message):
        mistake(circuit, circuit.input())
