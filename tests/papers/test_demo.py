import re
from pathlib import Path

from spinloom import nqs, xy


def test_the_demo_does_both_jobs_and_writes_a_report_that_stands_alone(cli):
    demo = cli("demo --out shown --json")
    assert demo.status == 0
    assert 0 < 1 - demo.json["nqs"]["energy"] / demo.json["nqs"]["exact_energy"] < 1.5e-3
    assert demo.json["xy"]["max_error"] < 1e-3
    sources = re.findall(r'(?:src|href)="(.{10})', Path(demo.json["report"]).read_text(encoding="utf-8"))
    assert sources == ["data:image"] * 5
    assert nqs.State.load("shown/state.nc").converged
    assert xy.SpinGraph.load("shown/graph.npz").spins <= 14


def test_an_unknown_paper_is_refused(cli):
    refused = cli("reproduce rmb")
    assert (refused.status, "rbm, xy" in refused.err) == (2, True)
