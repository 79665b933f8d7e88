"""A PyTorch module as the wave function."""

import copy
import subprocess
import sys
from dataclasses import replace

import dense
import numpy as np
import pytest
import torch
from sums import random_sum

from spinloom import InputError, nqs
from spinloom.nqs.convolutional import Convolutional, first_layer
from spinloom.nqs.sampling.energy import sample_energy
from spinloom.nqs.sampling.full_sums import amplitudes, summed_energy
from spinloom.nqs.sampling.local_values import local_values
from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.chains import start_chains
from spinloom.nqs.wavefunctions.sums.network import Network
from spinloom.nqs.wavefunctions.sums.projected import Projected
from spinloom.plots.analysis import weights_figure

ISING, RING = nqs.tfi("chain:6", 1.2), nqs.j1j2("chain:8", 0.3)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Machine(torch.nn.Module):
    """An RBM whose weights are bordered by its biases, as those of `HiddenUnits` are."""

    def __init__(self, bordered):
        super().__init__()
        self.bordered = torch.nn.Parameter(torch.tensor(bordered))

    def forward(self, spins):
        theta = spins.to(self.bordered.dtype) @ self.bordered[:-1] + self.bordered[-1]
        return theta[:, :-1].cosh().log().sum(1) + theta[:, -1] - self.bordered[-1, -1]


class Dense(torch.nn.Module):
    """It has all that must be saved or switched off: a buffer, a frozen layer, batch norm and dropout."""

    def __init__(self, sites=6, hidden=8, finish=lambda values, spins: values):
        super().__init__()
        self.register_buffer("scales", 1 + torch.rand(hidden))
        self.register_buffer("mask", torch.tensor([-torch.inf, 0]))
        layers = [torch.nn.Linear(sites, hidden), torch.nn.BatchNorm1d(hidden), torch.nn.Dropout(), torch.nn.GELU()]
        self.layers = torch.nn.Sequential(*layers)
        self.frozen = torch.nn.Linear(hidden, 1).requires_grad_(False)
        self.finish = finish

    def forward(self, spins):
        return self.finish(self.frozen(self.layers(spins) * self.scales), spins)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRU(1, 3, batch_first=True)

    def forward(self, spins):
        return self.cell(spins[..., None])[0].sum((1, 2))


def network_for(module, sector, sites):
    return Network.of(module, sector.random_spins(17, sites, np.random.default_rng(0)))


def log_derivatives(projected, spins):
    found = projected.evaluate(spins, Links.none(spins), for_gradient=True)
    return [each / found.values[:, None] for each in found.derivatives]


def present_spins(wave_function):
    spins = dense.configurations(wave_function.sites)
    return spins[abs(amplitudes(wave_function, spins)) > 1e-6]


def as_module(built_in):
    units, *others = built_in.factors
    network = network_for(Machine(units.matrices[0]), built_in.sector, built_in.sites)
    return replace(built_in, factors=(replace(network, sign_sites=units.sign_sites), *others))


TWINS = {
    "real": lambda: (ISING, replace(random_sum(ISING, "real"), character=Character.identity(6))),
    "weak field": lambda: (h := nqs.tfi("chain:6", 0.05), random_sum(h, "real")),
    "complex, with a momentum": lambda: (RING, random_sum(RING, "complex", which=2)),
    "real, with a momentum": lambda: (h := nqs.tfi("chain:7", 1), random_sum(h, "real", which=3)),
    "product": lambda: (RING, random_sum(RING, "complex", "singlet")),
}


@pytest.mark.parametrize("name", TWINS)
def test_an_rbm_as_a_module_is_the_built_in_one(name):
    hamiltonian, built_in = TWINS[name]()
    module, spins = as_module(built_in), present_spins(built_in)
    assert np.allclose(np.exp(module.log_values(spins) - built_in.log_values(spins)), 1, atol=1e-9)
    energies = [local_values(each, hamiltonian.connections, spins) for each in (module, built_in)]
    assert np.allclose(*energies, atol=1e-8)
    (found, *others), (expected, *expected_others) = (log_derivatives(each, spins) for each in (module, built_in))
    expected = expected[:, :-1]  # The corner of the border is no parameter.
    if np.iscomplexobj(built_in.factors[0].parameters):
        expected = np.stack([expected, 1j * expected], axis=2).reshape(len(spins), -1)
    assert np.allclose(found[:, : expected.shape[1]], expected, atol=1e-8)
    assert np.allclose(others, expected_others, atol=1e-8)


@pytest.mark.parametrize("name", ["real", "weak field", "complex, with a momentum", "product"])
def test_its_chains_give_the_summed_energy(name):
    hamiltonian, built_in = TWINS[name]()
    spins = built_in.sector.random_spins(256, hamiltonian.sites, np.random.default_rng(0))
    chains = start_chains(spins, np.random.SeedSequence(0), np.inf)
    sampled = sample_energy(as_module(built_in).sampler(hamiltonian), chains, budget=2**15, rough=True)
    summed = summed_energy(hamiltonian, built_in)
    assert sampled.mean == pytest.approx(summed.mean, abs=4.5 * sampled.error)
    assert sampled.error < 0.03 * np.sqrt(summed.variance) + 0.01


def hidden_asymmetry():
    """Its readout starts at 0, so its first values are the same on all translations."""
    module = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    torch.nn.init.zeros_(module[2].weight)
    return module


@pytest.mark.parametrize("make", [lambda: Convolutional("chain:8", 4, 3, is_complex=True), Recurrent, hidden_asymmetry])
def test_a_projected_module_follows_its_formula(make):
    sector, rng = Sector(0), np.random.default_rng(0)
    network = network_for(make().double(), sector, 8)
    network = network.with_parameters(network.parameters + 0.2 * rng.normal(size=network.parameters.shape))
    character = nqs.Symmetry.of(RING).characters(0)[0]
    spins = sector.random_spins(5, 8, rng)
    images = torch.tensor(character.images(spins).reshape(-1, 8))

    def formula(network):
        return network.module()(images).exp().numpy(force=True).reshape(5, -1) @ character.values.conj()

    projected = Projected((network,), character, sector)
    assert np.allclose(np.exp(projected.log_values(spins)), formula(network))
    move = rng.normal(size=network.parameters.size)
    change = formula(network.with_parameters(network.parameters + 1e-7 * move)) / formula(network) - 1
    assert np.allclose(log_derivatives(projected, spins)[0] @ move, change / 1e-7, rtol=1e-3, atol=1e-4)


def test_a_convolution_sees_each_configuration_once_and_no_translations():
    module, seen = Convolutional("chain:8", 2, 3), []
    module.register_forward_pre_hook(lambda _, arguments: seen.append(len(arguments[0])))
    projected = Projected((network_for(module, Sector(0), 8),), nqs.Symmetry.of(RING).characters(0)[0], Sector(0))
    spins = present_spins(projected)
    seen.clear()
    projected.log_values(np.array([[1, 1, 1, -1, 1, -1, -1, -1]]))
    local_values(projected, RING.connections, spins)
    assert projected.character.order == 32
    assert seen[0] <= 4
    assert sum(seen[1:]) <= Sector(0).size(8)


def test_large_logarithms_do_not_overflow():
    module = Dense().double()
    plain = Projected((network_for(module, Sector(), 6),), Character.identity(6), Sector())
    module.finish = lambda values, spins: values + 5000
    large = replace(plain, factors=(network_for(module, Sector(), 6),))
    assert summed_energy(ISING, large).mean == pytest.approx(summed_energy(ISING, plain).mean)


def test_batches_shrink_until_they_fit_the_memory():
    def scarce(values, spins):
        if len(spins) > 20:
            raise torch.OutOfMemoryError
        return values

    module, spins = Dense(), dense.configurations(6)
    expected = network_for(module, Sector(), 6).log_values(spins)
    module.finish = scarce
    assert np.allclose(network_for(module, Sector(), 6).log_values(spins), expected, atol=1e-6)


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    module = Dense()
    before = copy.deepcopy(module.state_dict())
    return module, before, nqs.train(ISING, network=module, steps=40, samples=128)


def test_training_finds_the_ground_state_and_leaves_the_module_alone(trained):
    module, before, state = trained
    assert -1e-9 < state.relative_error < 5e-3
    assert module.training
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert all(each.grad is None for each in module.parameters())
    assert torch.equal(state.network.frozen.weight, module.frozen.weight)
    psi = state.network(torch.tensor(dense.configurations(6), dtype=torch.float32)).exp().numpy(force=True)[:, 0]
    assert psi @ dense.matrix(ISING) @ psi / (psi @ psi) == pytest.approx(state.energy.mean, abs=1e-5)


def test_its_observables_are_measured(trained):
    state = trained[2]
    operator = nqs.Operator.parse("1 Z0 Z1")
    psi = np.linalg.eigh(dense.matrix(ISING).toarray())[1][:, 0]
    expected = np.vdot(psi, dense.matrix(operator, 6) @ psi).real
    assert nqs.expect(state, operator).mean == pytest.approx(expected, abs=0.02)


def test_a_saved_state_opens_with_the_definition_alone(trained, tmp_path):
    state, path, spins = trained[2], tmp_path / "state.nc", dense.configurations(6)
    state.save(path)
    torch.manual_seed(1)
    assert np.array_equal(nqs.State.load(path, network=Dense()).amplitudes(spins), state.amplitudes(spins))
    for module, message in [
        (None, r"State.load\(path, network=Dense"),
        (Dense(hidden=9), r"layers.0.weight \[8, 6\].*layers.0.weight \[9, 6\]"),
        (Dense(sites=7), r"takes spins shaped \(rows, 6\)"),
        (Dense(finish=lambda values, spins: 2 * values), "computes another log Ψ"),
    ]:
        with pytest.raises(InputError, match=message):
            nqs.State.load(path, network=module)


def test_a_start_goes_on_with_its_network_and_can_be_projected(trained):
    state = nqs.train(ISING, start=trained[2], ansatz="projected", steps=10, samples=96)
    assert state.wave_function.character.order == 24
    assert state.energy.mean < trained[2].energy.mean


def test_a_checkpoint_resumes_exactly_whatever_weights_the_module_has_then(trained, tmp_path):
    def interrupt(task, done, total):
        if (done, total) == (20, 40):
            raise KeyboardInterrupt

    options = {"steps": 40, "samples": 128, "checkpoint": tmp_path / "run.npz"}
    with pytest.raises(KeyboardInterrupt):
        nqs.train(ISING, network=trained[0], progress=interrupt, **options)
    torch.manual_seed(1)
    assert nqs.train(ISING, network=Dense(), **options).energy == trained[2].energy
    with pytest.raises(InputError, match="not a checkpoint of this"):
        nqs.train(ISING, network=Dense(hidden=9), **options)


class WithMarshall(Convolutional):
    def forward(self, spins):
        return super().forward(spins) + 0.5j * torch.pi * spins[:, ::2].sum(1)


@pytest.mark.parametrize("kind", [Convolutional, WithMarshall])
def test_marshalls_signs_are_supplied_unless_the_module_has_them(kind):
    state = nqs.train(nqs.heisenberg("chain:6"), network=kind("chain:6", 4, 3), steps=10, samples=96)
    assert state.relative_error < 1e-3
    assert state.converged
    if kind is Convolutional:
        layer = first_layer(state)
        assert layer.dataset["filters"].shape == (4, 6)
        assert np.allclose(np.linalg.norm(layer.dataset["filters"]), state.network.first.weight.norm().item())
        assert weights_figure(layer).axes


def test_a_real_module_is_doubted_under_a_sign_problem_unless_pairs_carry_the_signs():
    hamiltonian, options = nqs.j1j2("chain:6", 0.7), {"magnetisation": 0, "steps": 5, "samples": 96}
    assert any("sign problem" in each for each in nqs.train(hamiltonian, network=Dense(), **options).doubts)
    product = nqs.train(hamiltonian, network=Dense(), ansatz="product", momentum=0, **options)
    assert product.relative_error < 1e-3
    assert product.converged


@pytest.mark.parametrize("hamiltonian", [nqs.tfi("chain:4", 2), nqs.heisenberg("chain:4")], ids=["rbm", "pairs"])
def test_a_convolution_finds_levels_beyond_its_own_momentum(hamiltonian):
    found = nqs.spectrum(hamiltonian, network=Convolutional("chain:4", 2, 3), momenta=[1], time=0.1)
    magnetisation = 0 if hamiltonian.conserves_magnetisation else None
    exact = nqs.exact_energy(hamiltonian, magnetisation, (1,))
    assert found.levels[0]["energy"] == pytest.approx(exact, rel=1e-2, abs=1e-6)


def nan_on_one_configuration(values, spins):
    return torch.where(spins.sum(1, keepdim=True) == 6, torch.nan, values)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: Dense, {}, "instance of torch.nn.Module; got the class Dense"),
        (lambda: Dense(sites=5), {}, r"takes spins shaped \(rows, 6\)"),
        (lambda: torch.nn.Linear(6, 2), {}, r"shaped \(17,\).*returns the shape \(17, 2\)"),
        (lambda: Dense(finish=lambda values, spins: values.sum()), {}, r"returns the shape \(\)"),
        (lambda: Dense(finish=lambda values, spins: (values, values)), {}, "returns a tuple"),
        (lambda: Dense(finish=lambda values, spins: values.detach()), {}, "autograd"),
        (lambda: Dense(finish=lambda values, spins: values - values.mean()), {}, "its own row"),
        (lambda: Dense(finish=lambda values, spins: values * torch.nan), {}, "finite log Ψ from Dense; got nan"),
        (lambda: Dense(finish=nan_on_one_configuration), {}, "got nan for the spins ↑↑↑↑↑↑"),
        (lambda: Dense(finish=lambda values, spins: values + (0 * values).sqrt()), {}, "finite derivatives"),
        (lambda: Dense().requires_grad_(False), {}, "parameters to train"),
        (Dense, {"alpha": 2}, "either alpha.*or a network"),
        (Dense, {"ansatz": "rbm"}, "projected or product"),
        (lambda: Convolutional("chain:6"), {"momentum": 1}, "only one momentum"),
    ],
)
def test_a_faulty_module_gets_a_clear_error(make, options, message):
    with pytest.raises(InputError, match=message):
        nqs.train(ISING, network=make(), **options)


def test_torch_is_imported_only_when_it_is_used():
    subprocess.run([sys.executable, "-c", "import sys, spinloom.nqs; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hamiltonian", "is_complex", "ansatz", "bound"),
    [(nqs.tfi("chain:20", 1), False, None, 2e-4), (nqs.j1j2("square:4x4", 0.5), True, "projected", 1e-3)],
)
def test_two_convolutions_are_accurate_without_tuning(hamiltonian, is_complex, ansatz, bound):
    state = nqs.train(hamiltonian, network=Convolutional(hamiltonian.lattice, is_complex=is_complex), ansatz=ansatz)
    assert summed_energy(hamiltonian, state.wave_function).mean < state.exact_energy * (1 - bound)
