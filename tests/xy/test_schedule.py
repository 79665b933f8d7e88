import csv
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from random_graphs import random_graph, samples

from spinloom import InputError, xy
from spinloom.papers.xy_circuits import figure_7_circuit


def execute_tables(folder, row):
    """Run the exported tables for one sample, one slot at a time, as a controller would."""

    def lines(name):
        return list(csv.DictReader(Path(folder, name).read_text().splitlines()))

    phase = {
        line["slot"]: float(line["reference_phase"])
        if line["role"] == "reference"
        else float(line["input_scale"]) * row[int(line["input_index"])] + float(line["input_offset"])
        for line in lines("pinned.csv")
    }
    for _, step in groupby(lines("steps.csv"), key=lambda line: line["step"]):
        fields = {}
        step = list(step)
        for line in step:
            phase.pop(line["slot"], None)  # Reading a slot in the step that overwrites it fails.
        for line in step:
            pull = float(line["coupling"]) * np.exp(1j * phase[line["source_slot"]])
            fields[line["slot"]] = fields.get(line["slot"], 0) - pull
        phase |= {slot: np.angle(field) for slot, field in fields.items()}
    return [
        float(line["scale"]) * np.angle(np.exp(1j * (phase[line["slot"]] - float(line["carrier"]))))
        + float(line["offset"])
        for line in lines("readout.csv")
    ]


@pytest.mark.parametrize("seed", range(8))
def test_every_budget_is_kept_and_gives_the_same_outputs(seed, tmp_path):
    graph, rows = random_graph(seed, spins=40), samples(3)
    tightest = xy.self_lock(graph, steps=graph.spins)
    for budget in range(tightest.spins, graph.n_spins + 2, 4):
        schedule = xy.self_lock(graph, spins=budget)
        assert schedule.spins <= budget
        assert schedule.verify(rows) == 0
        np.testing.assert_allclose(schedule.run(rows), xy.simulate(graph, rows), atol=1e-12)
    xy.export_schedule(tightest, tmp_path)
    np.testing.assert_allclose([execute_tables(tmp_path, row) for row in rows], xy.simulate(graph, rows), atol=1e-12)
    assert tightest.spins < xy.self_lock(graph).spins < graph.n_spins
    assert xy.self_lock(graph).steps == graph.depth
    with pytest.raises(InputError, match="1 too small"):
        xy.self_lock(graph, spins=tightest.spins - 1)


def test_figure_7_takes_six_spins_and_six_steps():
    schedule, x = xy.self_lock(figure_7_circuit(), spins=8, steps=8), np.linspace(-np.pi / 2, np.pi / 2, 99)[:, None]
    assert (schedule.spins, schedule.steps) == (6, 6)
    np.testing.assert_allclose(schedule.run(x), 1.5 * np.tanh(2 * (x + 1.4)), atol=0.25)


def test_a_convolutional_network_runs_on_a_fifth_of_its_spins():
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 6, 3), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(150, 4))
    images = np.random.default_rng(0).random((100, 1, 12, 12))
    graph = xy.compile(model, images).graph
    schedule = xy.self_lock(graph, spins=graph.spins // 5)
    assert schedule.steps <= 10 * graph.depth
    assert schedule.verify(images) == 0


def test_verification_catches_a_slot_reused_too_early():
    schedule = xy.self_lock(figure_7_circuit())
    slot = np.minimum(schedule.slot, schedule.spins - 2)
    assert not xy.Schedule(schedule.graph, slot, schedule.step).verify() < 1e-3


def test_the_command_exports_plots_and_refuses(cli, tmp_path):
    figure_7_circuit().save("graph.npz")
    outcome = cli("xy schedule graph.npz --spins 8 --out plan --plot plan.svg --json")
    assert (outcome.status, outcome.json["steps"]) == (0, 6)
    assert outcome.json["max_error"] < 1e-12
    assert execute_tables("plan", [0.3]) == pytest.approx(xy.simulate(figure_7_circuit(), [[0.3]])[0])
    assert "<svg" in (tmp_path / "plan.svg").read_text()
    for budget, message in [("--spins 5", "1 too small"), ("--steps 5", "depth is 6"), ("--spins 0", "whole number")]:
        outcome = cli(f"xy schedule graph.npz {budget}")
        assert (outcome.status, message in outcome.err) == (2, True)
