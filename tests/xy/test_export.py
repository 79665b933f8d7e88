import csv
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.patches import Circle, FancyArrowPatch
from random_graphs import random_graph, samples

from spinloom import xy
from spinloom.plots.graphs import draw_graph

AWKWARD = '=SUM(A1), "<b>" & $\\frac\x01é'


def lines(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_tables_alone_give_the_outputs(cli):
    graph, (row,) = random_graph(), samples(1)
    graph.save("graph.npz")
    assert len(cli("xy export graph.npz --out lab --json").json["files"]) == 6
    phase = {}
    for spin in lines("lab/spins.csv"):
        if spin["role"] == "input":
            value = float(spin["input_scale"]) * row[int(spin["input_index"])] + float(spin["input_offset"])
        elif spin["role"] == "reference":
            value = float(spin["reference_phase"])
        else:
            edges = [edge for edge in lines("lab/couplings.csv") if edge["target"] == spin["spin"]]
            value = np.angle(-sum(float(edge["coupling"]) * np.exp(1j * phase[edge["source"]]) for edge in edges))
        phase[spin["spin"]] = value
    outputs = [
        float(line["scale"]) * (phase[line["spin"]] - float(line["carrier"])) + float(line["offset"])
        for line in lines("lab/outputs.csv")
    ]
    assert outputs == pytest.approx(xy.simulate(graph, [row])[0], abs=1e-13)


def test_graphml_holds_every_edge_and_names_stay_text(tmp_path):
    graph = random_graph(classes=("@one", "two"))
    graph = replace(graph, layer_names=(AWKWARD, *graph.layer_names[1:]))
    xy.export_graph(graph, tmp_path)
    root = ElementTree.parse(tmp_path / "graph.graphml").getroot()
    edges = [(int(e.get("source")), int(e.get("target")), float(e[0].text)) for e in root.findall(".//{*}edge")]
    assert edges == list(zip(graph.source, graph.target, graph.coupling, strict=True))
    nodes = [{data.get("key"): data.text for data in node} for node in root.findall(".//{*}node")]
    assert (len(nodes), nodes[0]["layer"], nodes[-1]["outputs"]) == (graph.n_spins, AWKWARD.replace("\x01", " "), "1")
    assert lines(tmp_path / "spins.csv")[0]["layer"] == "'" + AWKWARD
    assert [line["class"] for line in lines(tmp_path / "outputs.csv")] == ["'@one", "two"]


def test_a_failed_export_leaves_the_earlier_one_whole(cli, tmp_path):
    xy.export_graph(random_graph(), "lab")
    before = Path("lab/couplings.csv").read_text()
    Path("lab/graph.graphml").unlink()
    Path("lab/graph.graphml").mkdir()
    random_graph(seed=5).save("graph.npz")
    assert cli("xy export graph.npz --out lab").status == 2
    assert Path("lab/couplings.csv").read_text() == before
    assert len(list(Path("lab").iterdir())) == 5


@pytest.mark.parametrize(
    ("spins", "options", "expected"), [(8, "", "x2"), (8, "--by-layer", "4 spins, "), (300, "", "150 spins, ")]
)
def test_small_graphs_are_drawn_by_spin_and_large_ones_by_layer(cli, spins, options, expected):
    graph = random_graph(spins=spins)
    replace(graph, layer_names=(*graph.layer_names[:-1], "$\\frac$ <b>")).save("graph.npz")
    assert cli(f"xy draw graph.npz --out graph.svg {options}").status == 0
    assert expected in Path("graph.svg").read_text()


def test_a_graph_without_layers_is_drawn_by_level(cli):
    replace(random_graph(spins=300), layer=[], layer_names=()).save("graph.npz")
    assert cli("xy draw graph.npz --out graph.svg").status == 0
    assert "level 3" in Path("graph.svg").read_text()
    assert cli("xy draw graph.npz --out graph.doc").status == 2


@pytest.mark.parametrize("reciprocal", [False, True])
def test_a_drawing_numbers_every_spin_and_no_edge_passes_through_one(reciprocal):
    graph = random_graph(spins=25, reciprocal=reciprocal)
    (axes,) = draw_graph(graph).axes
    assert set(map(str, range(graph.n_spins))) <= {text.get_text() for text in axes.texts}
    circles = [patch for patch in axes.patches if isinstance(patch, Circle)]
    centres = np.array([complex(*circle.center) for circle in circles])
    arrows = [patch._path_original.vertices @ [1, 1j] for patch in axes.patches if isinstance(patch, FancyArrowPatch)]
    assert len(arrows) == graph.couplings
    for corners in arrows:
        points = np.linspace(corners[:-1], corners[1:], 200).ravel()
        assert np.count_nonzero(np.abs(points[:, None] - centres).min(axis=0) < 1.01 * circles[0].radius) == 2
