import numpy as np
import pytest

from spinloom import xy
from spinloom.papers import xy_circuits as paper
from spinloom.papers.xy import reproduce


def block(*terms):
    return np.angle(-sum(coupling * np.exp(1j * phase) for phase, coupling in terms))


def against_pi(x, coupling, sign=-1):
    return block((x, sign), (np.pi, coupling))


def saturate(x):
    return block((against_pi(x, -0.9), -1), (against_pi(against_pi(x, 1), 2, sign=1), -1))


def minus_half(x):
    return against_pi(against_pi(x, 0.99), 2, sign=1)


def mean(*phases):
    return block(*((phase, -1) for phase in phases))


def test_the_programs_are_the_printed_formulas():
    points = np.random.default_rng(0).uniform(-1.5, 1.5, (50, 2))
    x, y = points.T
    y12 = against_pi(against_pi(minus_half(y), -0.08), -0.08)
    features = mean(minus_half(minus_half(x)), y12, 0.35), mean(minus_half(x), y, 0.6), mean(x, 0.45)
    circles = mean(mean(*map(saturate, features)), -0.1033)
    np.testing.assert_allclose(xy.simulate(paper.circles_program(corrected=False), points)[:, 0], circles, atol=1e-13)
    y12 = minus_half(against_pi(against_pi(y, 0.99), 0.99))
    features = mean(x, y12, -0.95), mean(x, y12, 0.9), mean(minus_half(x), y12, 0)
    moons = mean(mean(*map(saturate, features)), 0.0216)
    np.testing.assert_allclose(xy.simulate(paper.moons_program(), points)[:, 0], moons, atol=1e-13)


def test_f1_and_f2_are_equations_3_and_4():
    x = np.linspace(-2, 2, 9)[:, None]

    def f_t(x):
        return 1.5 * np.tanh(4 * x)

    np.testing.assert_allclose(paper.F1(x), 0.125 * f_t(1.2 * x) + 0.125 * f_t(0.5 * (x + 1.4)))
    np.testing.assert_allclose(paper.F2(x), 0.125 * f_t(0.5 * (x - 1.2)) - 0.03125 * f_t(0.5 * (x + 1.2)))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return reproduce(tmp_path_factory.mktemp("xy"), quick=True)


def test_the_report_holds_every_figure_and_table(result):
    page = result.path.read_text(encoding="utf-8")
    for name in [*(f"Figure {number}" for number in range(1, 9)), *(f"Table {number}" for number in range(1, 5))]:
        assert name in page
    assert "program corrected" in str(result)


@pytest.mark.parametrize("study", ["f1", "f2", "circles", "moons"])
def test_compiled_graphs_beat_the_papers_circuits(result, study):
    compiled, by_hand = result.numbers[study]["compiled"], result.numbers[study]["paper"]
    assert compiled["max_error"] < 1e-3
    assert compiled["spins"] <= min(14, by_hand["spins"])
    assert by_hand.get("max_error", 0) < 0.14


@pytest.mark.parametrize("study", ["circles", "moons"])
def test_the_corrections_are_needed_and_work(result, study):
    for model, accuracy in result.numbers[study]["accuracy"].items():
        assert accuracy < 0.85 if "as printed" in model else accuracy > 0.97


@pytest.mark.parametrize("study", ["circles", "moons"])
def test_the_graphs_are_compared_under_noise_too(result, study):
    found = result.numbers[study]["under_noise"]
    assert found["compiled for ideal"][0.01] < 0.6 < 0.9 < found["the paper's blocks"][0.01]
    assert found["compiled for noisy"][0.01] > 0.97


@pytest.mark.parametrize("study", ["circles", "moons"])
def test_true_hamiltonians_classify_on_45_condensates(result, study):
    found = result.numbers["hamiltonians"][study]
    assert found["condensates"] <= 45
    assert min(found["at_rest"], found["polariton"]) >= 0.97
    assert found["trained_on_device"] >= max(0.9, found["flawed"] - 0.02)
