import numpy as np
import pytest
import torch

from spinloom import InputError, xy
from spinloom.papers.xy_circuits import circles, moons
from spinloom.xy.native import Activation, Conv, Dense, Network, Pool


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def every_layer(hardware):
    layers = (
        Conv(2, 4, (5, 2), groups=2, padding=(1, 0)),
        Pool(4),
        Activation(-0.5),
        Conv(4, 3, 3, stride=2, padding=1),
        Dense(12, 3),
    )
    return Network(*layers, input_shape=(2, 10, 9), input_range=(-1, 3), hardware=hardware)


IMAGES = np.random.default_rng(0).uniform(-1, 3, (90, 2, 10, 9))


@pytest.mark.parametrize("hardware", ["ideal", "noisy", xy.Hardware(coupling_bits=4, coupling_disorder=0.01)])
def test_the_graph_is_the_trained_network(hardware):
    network = every_layer(hardware).fit(IMAGES, np.arange(90) % 3, epochs=5).double()
    graph = network.graph(IMAGES)
    assert graph.spins == 4 * 8 * 8 + 2 * 4 * 4 * 4 + 12 + 3
    rounding = xy.Hardware(coupling_bits=graph.hardware.coupling_bits)
    wanted = network(torch.tensor(IMAGES)).detach().numpy()
    np.testing.assert_allclose(xy.simulate(graph, IMAGES, hardware=rounding), wanted, atol=1e-9)


def test_training_feels_the_noise_that_the_simulator_adds():
    hardware, count = xy.Hardware(phase_noise=0.02, drive_noise=0.02), 20_000
    network = Network(Dense(3, 4), Dense(4, 2), input_shape=(3,), hardware=hardware)
    rows = np.tile([0.1, 0.5, 0.9], (count, 1))
    for _ in range(60):  # Until the running means have settled.
        trained = network(torch.tensor(rows, dtype=torch.float32)).detach().numpy()
    simulated = xy.simulate(network.graph(rows[:5]), rows, hardware=hardware)
    np.testing.assert_allclose(trained.std(axis=0), simulated.std(axis=0), rtol=5 / np.sqrt(count))


def test_the_activation_is_the_papers_block_in_any_model():
    circuit, x = xy.Circuit(), torch.linspace(-1.5, 1.5, 31, dtype=torch.float64)[:, None].requires_grad_()
    wanted = xy.simulate(circuit.graph(circuit.activation(circuit.input())), x)
    np.testing.assert_allclose(torch.nn.Sequential(Activation())(x).detach(), wanted, atol=1e-13)
    assert torch.autograd.gradcheck(Activation(), x)


def test_digits_on_42_spins():
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, labels = load_digits(return_X_y=True)
    x, unseen, y, truth = train_test_split(pixels, labels, test_size=0.25, stratify=labels, random_state=0)
    network = Network(Dense(64, 32), Dense(32, 10), input_shape=(64,), input_range=(0, 16), hardware="noisy")
    graph = network.fit(x, y, jitter=0.12).graph(x)
    assert graph.spins == 42
    for noise, least in ((0.01, 0.975), (0.1, 0.96)):
        outputs = xy.simulate(graph, np.tile(unseen, (10, 1)), hardware=xy.Hardware(phase_noise=noise, coupling_bits=8))
        assert np.mean(outputs.argmax(axis=1) == np.tile(truth, 10)) >= least


@pytest.mark.parametrize("data", [moons, circles])
def test_45_condensates_classify_in_the_polariton_equations(data):
    (x, y), (unseen, truth) = data(2000), data(300, seed=1)
    span = x.min(), x.max()
    network = Network(Dense(2, 12), Dense(12, 2), input_shape=(2,), input_range=span, swing=3, hardware="polariton")
    graph = network.fit(x, y, epochs=20, rate=0.03).graph(x)
    assert graph.n_spins <= 45
    for model in (xy.Polariton(), xy.Polariton(compensate=False), xy.Polariton(pump=2, compensate=True)):
        assert np.mean(xy.evolve(graph, unseen, model).outputs.argmax(axis=1) == truth) >= 0.97


def test_one_seed_gives_one_network_and_leaves_the_global_generator_alone():
    def trained():
        torch.manual_seed(1)
        network = every_layer("noisy")
        before = torch.get_rng_state()
        network.fit(IMAGES, np.arange(90) % 3, epochs=1, seed=5)
        assert torch.equal(before, torch.get_rng_state())
        assert network.hardware.phase_noise == 0.01
        return network.graph(IMAGES).coupling

    np.testing.assert_array_equal(trained(), trained())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Network(Dense(3, 2), input_shape=(4,)), "do not fit"),
        (lambda: Network(torch.nn.Linear(3, 2), input_shape=(3,)), "Dense, Conv"),
        (lambda: Network(Dense(3, 2), input_shape=(3,), input_range=(1, 1)), "rising"),
        (lambda: Conv(3, 4, 2, groups=2), "divide"),
        (lambda: Conv(3, 4, 2, padding=2), "padding to be a whole number from 0 to 1"),
        (lambda: Dense(0, 2), "whole number"),
        (lambda: every_layer("ideal").fit(IMAGES, np.arange(90)), "labels from 0 to 2"),
        (lambda: every_layer("ideal").fit(255 * IMAGES, np.zeros(90)), "input_range"),
        (lambda: every_layer("lasers").graph(IMAGES), "max_spins is 130"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
