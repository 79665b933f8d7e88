import re
from pathlib import Path

import pandas as pd
import pytest

from spinloom import nqs, xy


def test_the_demo_does_both_jobs_and_writes_a_report_that_stands_alone(cli):
    demo = cli("demo --out shown --json")
    assert demo.status == 0
    assert demo.json["nqs"]["energy"] == pytest.approx(demo.json["nqs"]["exact_energy"], rel=1e-4)
    sources = re.findall(r'(?:src|href)="(.{10})', Path(demo.json["report"]).read_text(encoding="utf-8"))
    assert sources == ["data:image"] * 3
    assert nqs.State.load("shown/frustrated.nc").energy.mean == demo.json["nqs"]["energy"]
    assert nqs.weights(nqs.State.load("shown/state.nc")).scaled_tail.mean > 0.1

    graph = xy.SpinGraph.load("shown/graph.npz")
    table = pd.read_csv("shown/rings.csv")
    assert graph.reciprocal
    assert graph.hardware.phase_noise > 0
    assert demo.json["xy"]["accuracy"] > 0.95  # The rings overlap in 0.6% of the points.
    assert (xy.run(graph, "shown/rings.csv").labels == table["ring"].to_numpy()).mean() > 0.95


def test_an_unknown_paper_is_refused(cli):
    refused = cli("reproduce rmb")
    assert (refused.status, "rbm, xy" in refused.err) == (2, True)
