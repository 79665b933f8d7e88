"""Networks trained through their machine: from a table, or with a model as the teacher."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from onnx_models import onnx_outputs, perceptron
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from xy_judges import dense_drive, read_out, relaxed

from spinloom import InputError, xy
from spinloom.xy.machine.realise import misfit
from spinloom.xy.training import pupil as pupils
from spinloom.xy.training import school, trainer
from spinloom.xy.training.examples import read_examples
from spinloom.xy.training.layered import Features, layered_plan
from spinloom.xy.training.lessons import Jitter, Lesson, Units
from spinloom.xy.training.placement import placed_plan
from spinloom.xy.training.pupil import Hardship, Pupil

RECIPROCAL = xy.Hardware.of("reciprocal")
SMALL = replace(RECIPROCAL, max_spins=45)
FIVE_LEVELS = replace(RECIPROCAL, coupling_bits=None, coupling_levels=5)
Z = np.random.default_rng(0).normal(size=(64, 9)).astype(np.float32)
LESSON = Lesson(Z, np.tanh(Z[:, :3] + Z[:, 3:6]), are_classes=False)


def scores(graph, x, noise=0.01, seed=0):
    return read_out(graph, relaxed(graph, x, noise, seed=seed))


def split(load, seed):
    x, y = load(return_X_y=True)
    return train_test_split(x, y, test_size=0.25, stratify=y, random_state=seed)


def pupil_for(hardware, deep=False, steadiness=0.5):
    features = Features(np.arange(9), np.ones((3, 9)), Z)
    plan = (
        placed_plan(features, hardware, 12, 0) if hardware.topology else layered_plan(features, hardware, 12, deep, 0)
    )
    return Pupil(plan, hardware, LESSON, Hardship(0, Jitter(), steadiness), 0)


@pytest.fixture
def hasty(monkeypatch):
    """Short trials and a short training, for tests of what surrounds them."""
    monkeypatch.setattr(school, "TRIAL_STEPS", (100, 100))
    monkeypatch.setattr(school, "TRIAL_ROWS", 20)
    monkeypatch.setattr(trainer, "_steps", lambda rows, are_classes: 600)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"back_coupling": 1, "coupling_disorder": 0.1, "phase_noise": 0.1},
        {"drive_noise": 0.05, "detuning_spread": 1e-4, "pump_error": 0.02, "min_margin": 0.2},
    ],
)
def test_the_gradient_is_that_of_the_loss(settings, monkeypatch):
    monkeypatch.setattr(pupils, "SOFTENING", 0)
    hardware, losses = xy.Hardware(**settings), []
    forward = pupils.sweeps.forward

    def with_loss(drives, flaws, state, tape):
        forward(drives, flaws, state, tape)
        angle = np.arctan2(*np.split(state[pupil.plan.output], 2, axis=1)[::-1]).T.astype(float)
        outputs = np.exp(pupil.parameters.log_gain) * angle + pupil.parameters.shift
        margin = np.hypot(*np.split(tape.field[-1], 2, axis=1)) / flaws.strength[:, None]
        shortfall = np.maximum(1 - margin / pupil._care().margin[:, None], 0)
        beyond = np.maximum(np.abs(angle) - pupils.SAFE_VALUE, 0)
        losses.append(LESSON.losses(outputs).mean() + ((shortfall**2).sum() + (beyond**2).sum()) / 64)

    monkeypatch.setattr(pupils.sweeps, "forward", with_loss)
    pupil = pupil_for(hardware, deep=True, steadiness=1.5)
    gradients, _ = pupil.gradients(pupil.couplings.setting(), LESSON)
    for index, gradient in enumerate(gradients):
        size = np.linalg.norm(gradient)
        for sign in (1, -1):
            pupil = pupil_for(hardware, deep=True, steadiness=1.5)  # The same seed draws the same noise.
            pupil.parameters[index][:] += sign * 1e-3 * gradient / size
            pupil.gradients(pupil.couplings.setting(), LESSON)
        assert (losses[-2] - losses[-1]) / 2e-3 == pytest.approx(size, rel=0.02), gradients._fields[index]


@pytest.mark.parametrize("back_coupling", [0, 0.3, 1])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"coupling_bits": 6},
        {"coupling_levels": 5, "max_references": 2},
        {"max_spins": 20, "coupling_bits": 8},
        {"max_fan_in": 5},
        {"max_fan_out": 4, "max_spins": 60},
        {"topology": "king:7x7", "coupling_levels": 7},
        {"topology": "square:8x8", "max_spins": 30},
        {"topology": "king:9x9", "max_fan_in": 7, "max_fan_out": 6},
    ],
    ids=str,
)
def test_the_graph_is_the_network_that_was_trained_and_fits_its_machine(settings, back_coupling, monkeypatch):
    hardware = xy.Hardware(**settings, back_coupling=back_coupling)
    pupil = pupil_for(hardware, steadiness=0.9)
    pupil.learn(LESSON, 150, 0.02)
    graph = pupil.graph(Units.plain(9), Units.plain(3))
    assert misfit(graph, hardware) == []
    assert graph.reciprocal == (back_coupling == 1)
    monkeypatch.setattr(pupil, "draw_sweeps", lambda: 100)
    _, mean = pupil.gradients(pupil.couplings.setting(), LESSON)
    spins = np.exp(1j * xy.spin_states(graph, Z, hardware=hardware).phase[:, len(graph.reference_spin) :])
    np.testing.assert_allclose(spins.mean(axis=0), mean @ [1, 1j], atol=0.03 if back_coupling else 1e-4)
    assert (
        LESSON.losses(xy.simulate(graph, Z, hardware=hardware)).mean() < 0.9 * LESSON.losses(0 * LESSON.targets).mean()
    )


@pytest.fixture
def wine(cli):
    x, unseen, y, truth = split(load_wine, 0)
    names, kinds = load_wine().feature_names, np.array(["sweet", "dry", "=sour"])
    table = pd.DataFrame(x, columns=names)
    table.insert(5, "kind", kinds[y])
    table.insert(0, "id", np.arange(len(x)))
    table.to_csv("wine.csv", index=False)
    pd.DataFrame(unseen, columns=names).iloc[:, ::-1].to_csv("new.csv", index=False)
    return unseen, kinds[truth]


def test_a_table_becomes_a_machine_that_can_be_built(cli, wine, hasty):
    unseen, truth = wine
    Path("lab.toml").write_text('back_coupling = 1\ntopology = "king:9x9"\ncoupling_levels = 5\nphase_noise = 0.01\n')
    outcome = cli("xy train wine.csv --target kind --hardware lab.toml --out graph.npz --json")
    assert (outcome.status, outcome.json["classes"]) == (0, ["=sour", "dry", "sweet"])
    assert min(outcome.json["accuracy"], outcome.json["baseline_accuracy"]) > 0.8  # Of 26 rows.
    graph = xy.SpinGraph.load("graph.npz")
    assert np.load("graph.npz")["reciprocal"]
    assert np.mean(np.array(graph.classes)[scores(graph, unseen).argmax(axis=1)] == truth) > 0.93

    assert cli("xy run graph.npz new.csv --out y.npy --phases phases.npz --json").json["start_disagreement"] == 0
    assert np.nanmax(np.abs(np.load("y.npy") - scores(graph, unseen, 0))) < 0.1 * np.ptp(scores(graph, unseen, 0))
    assert cli("xy decode graph.npz phases.npz --data new.csv --out z.npy --json").json["departed_spins"] == []
    settled = xy.evolve(graph, unseen[:5], hardware=graph.hardware.without_flaws())
    np.testing.assert_allclose(settled.outputs, scores(graph, unseen[:5], 0), atol=1e-4)
    assert cli("xy draw graph.npz --out graph.svg").status == 0
    assert "king:9x9" in Path("graph.svg").read_text()

    exported = cli("xy export graph.npz --out lab --data new.csv --json").json
    assert exported["settling_time"] >= 0.5 * settled.settling_time.max()
    assert Path("lab/layout.png").read_bytes().startswith(b"\x89PNG")
    spins, lines = (
        list(csv.DictReader(Path(f"lab/{name}.csv").read_text().splitlines())) for name in ("spins", "couplings")
    )
    places = np.array([[spin["site_row"] or -1, spin["site_column"] or -1] for spin in spins], int)
    links = [(int(line["source"]), int(line["target"]), int(line["level"])) for line in lines if line["level"]]
    source, target, level = np.array(links).T
    assert (np.abs(places[source] - places[target]).max(axis=1) == 1).all()
    assert set(np.abs(level)) == {1, 2}
    np.testing.assert_allclose(graph.coupling[graph.is_link], level * np.abs(graph.coupling[graph.is_link]).max() / 2)
    drives = [
        float(spin["drive_strength"]) * np.exp(1j * float(spin["drive_phase"])) for spin in spins if spin["drive_phase"]
    ]
    np.testing.assert_allclose(drives, dense_drive(graph)[graph.working_spin, :2] @ [1, 1j], atol=1e-12)


def test_a_regression_chooses_among_features_that_outnumber_the_spins(hasty):
    x, unseen = np.random.default_rng(0).uniform(-1, 1, (2, 800, 40))
    y, truth = (np.column_stack([850 + z[:, 31] * z[:, 7], 1e-3 * np.sin(2 * z[:, 20])]) for z in (x, unseen))
    result = xy.train(x, y, hardware=replace(RECIPROCAL, max_spins=30))
    assert result.graph.n_spins <= 30
    assert {7, 20, 31} <= set(result.features)
    r2 = 1 - np.mean((scores(result.graph, unseen) - truth) ** 2, axis=0) / truth.var(axis=0)
    assert r2.min() > max(0.9, result.score.mean - 5 * result.score.error)
    assert xy.run(result, 3 * unseen[:4]).out_of_range.tolist() == [0, 1, 2, 3]


def test_a_topology_may_be_any_list_of_edges(cli, wine, hasty):
    pairs = {tuple(sorted(pair)) for pair in np.random.default_rng(0).integers(60, size=(200, 2)) if pair[0] != pair[1]}
    np.savetxt("edges.csv", sorted(pairs), "%d", ",", header="source,target", comments="")
    Path("lab.toml").write_text('back_coupling = 1\ntopology = "edges.csv"\ncoupling_disorder = 0.02\n')
    found = cli("xy train wine.csv --target kind --hardware lab.toml --out graph.npz --json").json
    assert (found["devices"], found["yield"], found["accuracy"] > 0.9) == (40, 1, True)
    Path("edges.csv").unlink()
    graph = xy.SpinGraph.load("graph.npz")
    assert set(map(tuple, np.sort(graph.site[np.column_stack([graph.source, graph.target])[graph.is_link]]))) <= pairs


def test_labels_that_cannot_be_learnt_are_a_doubt(hasty):
    random = np.random.default_rng(0)
    result = xy.train(random.normal(size=(400, 3)), random.random(400) < 0.2, hardware=SMALL)
    assert "commonest class" in result.doubts[0]


@pytest.mark.parametrize(
    ("answers", "task", "classes"),
    [
        ([10, 9, 2] * 10, None, (2, 9, 10)),
        (["b", "a", "4+"] * 10, None, ("4+", "a", "b")),
        (["3", "4+", "2"] * 10, None, ("2", "3", "4+")),
        ([0.5, 1.5] * 15, "classification", (0.5, 1.5)),
        ([1, 2, 3] * 10, "regression", ()),
        (range(30), None, ()),
    ],
)
def test_the_task_is_read_from_the_target(answers, task, classes):
    table = pd.DataFrame({"a": Z[:30, 0], "y": answers, "b": Z[:30, 1]})
    for found in (read_examples(table, "y", task), read_examples(Z[:30, :2], np.array(answers), task)):
        assert found.task.classes == classes
        np.testing.assert_allclose(found.rows, Z[:30, :2], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target colour", "one column named 'colour'"),
        ("--target kind --task regression", "Expected a finite number in wine.csv, line 2"),
        ("--target kind --task ranking", "classification, regression"),
        ("--target proline --task classification", "classes, with several rows each"),
        ("--target kind --hardware tiny.toml", "max_spins is 4"),
        ("--target kind --hardware pair.toml", "connected sites"),
    ],
)
def test_bad_requests_are_refused(cli, wine, options, message):
    Path("tiny.toml").write_text("max_spins = 4\n")
    Path("pair.toml").write_text('topology = "square:1x2"\n')
    outcome = cli(f"xy train wine.csv --out graph.npz {options}")
    assert (outcome.status, Path("graph.npz").exists()) == (2, False)
    assert message in outcome.err


@pytest.mark.parametrize(
    "hardware", [RECIPROCAL, xy.Hardware(phase_noise=0.01, max_spins=30)], ids=["both ways", "small"]
)
def test_a_model_teaches_where_it_cannot_be_lowered(hardware, monkeypatch):
    monkeypatch.setattr("spinloom.xy.compiling.teaching.STEPS", 1500)
    model, (x, unseen) = perceptron([6, 8, 3], "Tanh"), np.random.default_rng(0).uniform(-1, 1, (2, 500, 6))
    with pytest.raises(InputError, match=r"one-way couplings|max_spins"):
        xy.compile(model, x, hardware=hardware, method="lower")
    compiled, wanted = xy.compile(model, x, hardware=hardware), onnx_outputs(model, unseen)
    assert (compiled.doubts, compiled.graph.reciprocal) == ((), hardware.is_reciprocal)
    assert (
        np.sqrt(np.mean((scores(compiled.graph, unseen) - wanted) ** 2, axis=0)) < 0.03 * np.ptp(wanted, axis=0)
    ).all()
    assert xy.check(compiled, model, unseen).verdict.startswith("The graph follows the model")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("load", "hardware", "least"),
    [
        (load_digits, replace(RECIPROCAL, max_spins=110), 0.98),
        (load_wine, SMALL, 0.95),
        (load_iris, SMALL, 0.95),
        (load_wine, replace(FIVE_LEVELS, topology="king:9x9"), 0.94),
        (load_digits, replace(FIVE_LEVELS, topology="king:44x44"), 0.9),
    ],
)
def test_accuracy_over_five_splits(load, hardware, least):
    right, same = [], []
    for seed in range(5):
        x, unseen, y, truth = split(load, seed)
        graph = xy.train(x, y, hardware=hardware, seed=seed).graph
        assert misfit(graph, hardware) == []
        right += list(scores(graph, unseen).argmax(axis=1) == truth)
        same += list(scores(graph, unseen, 0, 1).argmax(axis=1) == scores(graph, unseen, 0, 2).argmax(axis=1))
    assert np.mean(right) >= least
    assert np.mean(same) >= 0.995


@pytest.mark.slow
def test_a_smooth_function_of_four_inputs_on_45_spins():
    x, unseen = np.random.default_rng(0).uniform(-1, 1, (2, 1500, 4))
    y, truth = (np.sin(3 * z[:, 0] * z[:, 1]) + z[:, 2] ** 2 * np.cos(2 * z[:, 3]) for z in (x, unseen))
    assert np.mean((scores(xy.train(x, y, hardware=SMALL).graph, unseen)[:, 0] - truth) ** 2) < 0.03 * truth.var()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_digits_model_compiles_for_a_reciprocal_machine():
    x, unseen, y, _ = split(load_digits, 0)
    model = MLPClassifier((32,), random_state=0).fit(x / 16, y)
    graph = xy.compile(model, x / 16, hardware="reciprocal").graph
    assert graph.spins <= 170
    assert np.mean(scores(graph, unseen / 16).argmax(axis=1) == model.predict(unseen / 16)) >= 0.97
