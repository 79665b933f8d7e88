"""The graph, its file, the hardware file, and the simulator against the spin equation."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx_models import slow_spins
from xy_judges import read_out, relaxed

from spinloom import InputError, xy
from spinloom.core.threads import limit_threads
from spinloom.xy.data.samples import flat_samples
from spinloom.xy.machine import kernels
from spinloom.xy.machine.agenda import agenda_of
from spinloom.xy.machine.device import Device
from spinloom.xy.machine.hardware import preset_names

X = np.random.default_rng(0).normal(size=(150, 5))


def random_graph(seed=0, constant=4.0):
    random, builder = np.random.default_rng(seed), xy.GraphBuilder()
    spins = builder.inputs(range(5), 0.3, 0.1)
    for _ in range(4):
        drive = random.normal(size=(7, builder.n_spins)) * (random.random((7, builder.n_spins)) < 0.4)
        spins = builder.spins(drive, constant * np.exp(1j * random.normal(size=7)), carrier=0.3)
    return builder.build(spins, 0.2, 3.0, -1.0)


def one_spin(drive=1.0, constant=0.0):
    builder = xy.GraphBuilder()
    return builder.build(builder.combine([builder.inputs([0])], drive, constant))


@pytest.mark.parametrize("seed", range(3))
def test_simulator_follows_the_spin_equation(seed):
    graph = random_graph(seed, constant=1.0)
    outputs, phase, margin = slow_spins(graph, X)
    states = xy.spin_states(graph, X)
    np.testing.assert_allclose(xy.simulate(graph, X), outputs, atol=1e-10)
    np.testing.assert_allclose(np.exp(1j * states.phase), np.exp(1j * phase), atol=1e-10)
    np.testing.assert_allclose(states.margin, margin, atol=1e-10)
    rounded = xy.simulate(graph, X, hardware=xy.Hardware(coupling_bits=5))
    np.testing.assert_allclose(rounded, slow_spins(graph, X, bits=5)[0], atol=1e-10)


@pytest.mark.parametrize("reciprocal", [False, True])
def test_spins_that_share_their_first_sources_follow_the_spin_equation(reciprocal):
    """Families of nine, so that one spin is left over, each member with up to two sources of its own."""
    random = np.random.default_rng(0)
    builder = xy.GraphBuilder()
    spins = builder.inputs(np.arange(30) % 5, 0.3, random.normal(size=30))
    for _ in range(3):
        drive = np.zeros((18, builder.n_spins))
        drive[:9, spins[:10]], drive[9:, spins[2:14]] = random.normal(size=(9, 10)), random.normal(size=(9, 12))
        drive[np.arange(18)[:, None], random.choice(spins[14:], (18, 2))] = random.integers(-1, 2, (18, 2))
        spins = builder.spins(drive, 40.0)
    graph = replace(builder.build(spins), reciprocal=reciprocal)
    assert agenda_of(Device.build(graph)).shared.any()
    np.testing.assert_allclose(xy.simulate(graph, X), read_out(graph, relaxed(graph, X)), atol=1e-7)


@pytest.mark.parametrize("sigma", [1e-9, 0.4])
def test_flat_noise_acts_on_inputs_and_working_spins(sigma):
    outputs = xy.simulate(one_spin(), np.zeros(20_000), hardware=xy.Hardware(phase_noise=sigma))
    assert outputs.std() == pytest.approx(np.sqrt(2) * sigma, rel=5 / np.sqrt(2 * 20_000))


def test_drive_noise_grows_as_the_margin_shrinks():
    outputs = xy.simulate(one_spin(1.0, -0.8), np.zeros(20_000), hardware=xy.Hardware(drive_noise=0.01))
    assert outputs.std() == pytest.approx(0.01 / np.sqrt(0.2 / 1.8), rel=5 / np.sqrt(2 * 20_000))


def test_disorder_is_static_and_references_have_a_precision():
    graph, hardware = one_spin(1.0, 1j), xy.Hardware(coupling_disorder=0.01)
    machines = np.array([xy.simulate(graph, np.zeros(3), hardware=hardware, seed=seed)[:, 0] for seed in range(200)])
    assert np.ptp(machines, axis=1).max() == 0
    assert machines.std() == pytest.approx(0.01 / np.sqrt(2), rel=5 / np.sqrt(400))
    off_grid = replace(graph, reference_phase=np.array([1.4]))
    assert xy.simulate(off_grid, [0.0], hardware=xy.Hardware(reference_bits=3)) == pytest.approx(np.pi / 4)


def test_one_seed_gives_one_result_whatever_the_threads():
    graph, x, hardware = random_graph(), np.tile(X, (40, 1)), xy.Hardware(phase_noise=0.01)
    results = []
    for threads, seed in ((1, 5), (3, 5), (3, 6)):
        with limit_threads(threads):
            results.append(xy.simulate(graph, x, hardware=hardware, seed=seed))
    assert np.array_equal(results[0], results[1])
    assert not np.array_equal(results[1], results[2])


def test_files_round_trip_and_the_fixed_arrays_suffice(tmp_path):
    graph = replace(random_graph(), hardware=xy.Hardware.of("lasers"), classes=tuple("abcdefg"))
    graph.save(tmp_path / "graph.npz")
    loaded = xy.SpinGraph.load(tmp_path / "graph.npz")
    assert (loaded.hardware, loaded.classes, loaded.layer_names) == (graph.hardware, graph.classes, graph.layer_names)
    arrays = dict(np.load(tmp_path / "graph.npz"))
    order = np.random.default_rng(0).permutation(graph.couplings)
    bare = {name: array for name, array in arrays.items() if name.startswith(("n_", "input", "output", "reference"))}
    np.savez(tmp_path / "bare.npz", **bare, **{name: arrays[name][order] for name in ("source", "target", "coupling")})
    for other in (loaded, xy.SpinGraph.load(tmp_path / "bare.npz")):
        np.testing.assert_allclose(xy.simulate(other, X), xy.simulate(graph, X), atol=1e-12)


def test_a_graph_of_format_1_still_opens():
    result = xy.run(Path(__file__).parents[1] / "data" / "graph-v1.npz", [[0.5, -0.25], [-0.5, 0.25], [1e3, 0]])
    np.testing.assert_allclose(result.outputs, [[1.0], [0.0], [np.nan]], atol=1e-4)  # relu(x₀ - 2 x₁)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("source", lambda a: np.append(a[:-1], 34), "no loop"),
        ("source", lambda a: np.append(a[:-1], a[-2]), "at most one coupling"),
        ("n_spins", lambda a: a + 1, "a layer for each"),
        ("n_spins", lambda a: 10**12, "20,000,000 spins"),
        ("input_spin", lambda a: np.append(a[:-1], a[0]), "more than one"),
        ("target", lambda a: np.where(a == 33, 34, a), "at most one coupling|dangles"),
        ("coupling", lambda a: a * np.nan, "finite numbers in coupling"),
        ("coupling", lambda a: a * 1j, "real numbers"),
        ("coupling", lambda a: a[1:], "one length"),
        ("coupling", lambda a: a.astype(object), "damaged or of another kind"),
        ("output_spin", lambda a: a + 100, "output_spin within"),
        ("format_version", lambda a: a + 1, "Upgrade spinloom"),
        ("description", lambda a: json.dumps({"hardware": {"phase_noise": -1}}), "phase_noise"),
    ],
)
def test_broken_graphs_are_refused(tmp_path, name, change, message):
    random_graph().save(tmp_path / "graph.npz")
    arrays = dict(np.load(tmp_path / "graph.npz"))
    np.savez(tmp_path / "graph.npz", **{**arrays, name: change(arrays[name])})
    with pytest.raises(InputError, match=message):
        xy.SpinGraph.load(tmp_path / "graph.npz")


def test_a_dangling_spin_is_named():
    graph = one_spin()
    with pytest.raises(InputError, match="spin 2 is none of them"):
        replace(graph, n_spins=3, layer=np.zeros(0))


def test_hardware_files_as_people_save_them(tmp_path):
    (tmp_path / "Lab.TOML").write_bytes(b"\xef\xbb\xbf# Ours\r\nPhase_Noise = 1e-2\r\n\r\nCOUPLING_BITS = 8.0\r\n")
    assert xy.Hardware.of(tmp_path / "Lab.TOML") == xy.Hardware("Lab", phase_noise=0.01, coupling_bits=8)
    assert xy.Hardware.of("IDEAL").is_exact
    assert [name for name in preset_names() if xy.Hardware.of(name).is_exact] == ["ideal"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("phase_nosie = 0.1", "Did you mean 'phase_noise'"),
        ("phase_noise = -0.1", "from 0 to"),
        ("phase_noise = nan", "from 0 to"),
        ("phase_noise = 'low'", "a number"),
        ("coupling_bits = 1", "from 2 to 52"),
        ("coupling_bits = 8\nCoupling_Bits = 9", "twice"),
        ("", "is empty"),
        ("phase_noise: 0.1", "TOML.*line 1"),
    ],
)
def test_bad_hardware_files_are_refused(tmp_path, text, message):
    (tmp_path / "lab.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        xy.Hardware.of(tmp_path / "lab.toml")


def test_couplings_are_rounded_and_large_constants_split():
    graph, hardware = random_graph(constant=40.0), xy.Hardware(coupling_bits=6)
    fitted, exact = xy.fit_to_hardware(graph, hardware, X), xy.simulate(graph, X)
    np.testing.assert_allclose(slow_spins(fitted, X, bits=6)[0], slow_spins(fitted, X)[0], atol=1e-12)
    assert np.std(xy.simulate(fitted, X) - exact) < 0.2 * np.std(slow_spins(graph, X, bits=6)[0] - exact)
    assert len(xy.fit_to_hardware(graph, replace(hardware, max_references=9), X).reference_spin) <= 9


def test_fan_out_is_met_by_exact_copies():
    graph = random_graph()
    fitted = xy.fit_to_hardware(graph, xy.Hardware(max_fan_out=3), X)
    assert np.bincount(fitted.source).max() == 3
    np.testing.assert_allclose(slow_spins(fitted, X)[0], slow_spins(graph, X)[0], atol=1e-12)


def test_samples_fit_where_there_is_one_way():
    images = np.random.default_rng(0).integers(0, 256, (6, 3, 4, 5), np.uint8)
    rows = images.reshape(6, -1)
    for given in (images, rows, np.moveaxis(images, 1, -1), images[:, None], rows.tolist()):
        assert np.array_equal(flat_samples(given, (3, 4, 5)), rows)
    assert np.array_equal(flat_samples(images, (4, 5, 3)), np.moveaxis(images, 1, -1).reshape(6, -1))
    assert np.array_equal(flat_samples(images[0], (3, 4, 5)), rows[:1])
    assert flat_samples(np.arange(7), (1,)).shape == (7, 1)
    for wrong in (images.swapaxes(2, 3), rows[:, 1:], rows.T):
        with pytest.raises(InputError, match=r"shaped \(3, 4, 5\)"):
            flat_samples(wrong, (3, 4, 5))
    with pytest.raises(InputError, match="value 1 of row 2 is inf"):
        flat_samples([[0, 0], [0, 0], [0, np.inf]], (2,))


def test_pinned_spins_have_the_phases_asked_for_to_rounding():
    phases = np.random.default_rng(0).uniform(-7, 7, (2, kernels.LANES, 500)) * np.geomspace(1e-9, 1, 500)
    cos, sin = np.split(kernels.pinned(phases.mT.copy()).mT, 2, axis=1)
    assert abs(cos + 1j * sin - np.exp(1j * phases)).max() < 2e-15
    assert np.allclose(sin[..., :400], np.sin(phases[..., :400]), rtol=1e-15, atol=0)
