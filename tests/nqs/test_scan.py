import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from loopback import dask_cluster
from pauli import state_of

from spinloom import InputError, nqs
from spinloom.core.estimates import Estimate
from spinloom.core.threads import limit_threads
from spinloom.nqs.analysis import scan_points
from spinloom.nqs.analysis.crossing import binder_crossing
from spinloom.nqs.analysis.scan_points import parse_lattices

BINDER = "nqs scan --lattice chain:4,8 --field 0.8,1,1.2 --steps 60 --no-refine --operator flip.txt --out scan"
SMALL = "nqs scan --lattice chain:4,6 --field 2,3 --steps 60 --temperatures 0.5,1 --no-refine"


@pytest.fixture
def jumping_tail(monkeypatch):
    """Replace training by two branches that cross at a field of 0.937, and fail at a field of 7."""

    def train(hamiltonian, seed, **options):
        field, sites = hamiltonian.parameters["field"], hamiltonian.sites
        if field == 7:
            raise FloatingPointError("diverged")
        branches = []
        for name, tail, energy in (("ordered", 0.6 - field / 2, field - 0.937), ("disordered", 0, 0)):
            rbm = nqs.RBM.of((0.5 * np.eye(1, sites) + tail / sites), translation=True)
            branches.append(nqs.Branch(name, rbm, Estimate(energy, 1e-4), energy < 0.05))
        lowest_first = tuple(sorted(branches, key=lambda branch: branch.energy.mean))
        return nqs.State(hamiltonian, lowest_first, None, seed)

    monkeypatch.setattr(scan_points, "train", train)
    with limit_threads(1):
        yield


def test_killed_resumed_and_distributed_scans_are_the_same(cli, tmp_path):
    with limit_threads(1):
        assert cli(f"{SMALL} --out straight").status in (0, 3)
    process = subprocess.Popen([sys.executable, "-m", "spinloom", *SMALL.split(), "--out", "resumed"])
    while not (saved := list(Path("resumed").glob("points/length*"))):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    written = saved[0].stat().st_mtime_ns
    cli(f"{SMALL} --out resumed")
    assert saved[0].stat().st_mtime_ns == written
    (tmp_path / "elsewhere").mkdir()
    with dask_cluster(tmp_path / "elsewhere") as (address, _):
        cli(f"{SMALL} --out spread --scheduler {address}")
    straight = nqs.Scan.load("straight")
    for other in map(nqs.Scan.load, ("resumed", "spread")):
        xr.testing.assert_identical(other.dataset, straight.dataset)
        assert len(list(other.folder.glob("states/length*"))) == 4
    alone = nqs.train(nqs.tfi("chain:6", 2), steps=60)
    assert straight.dataset.energy.sel(length=6, field=2) == alone.energy.mean
    assert straight.state(length=6, field=2).energy == alone.energy
    assert straight.dataset.specific_heat.dims == ("length", "field", "temperature")
    refused = cli(f"{SMALL} --out resumed --seed 1")
    assert refused.status == 2
    assert "seed was 0, and is now 1" in refused.err


def test_bisection_finds_a_jump_between_coarse_fields(jumping_tail, cli):
    result = cli("nqs scan --lattice chain:8,16 --field 0.6:1.2:0.2 --seed 0,1 --out scan --figure scan.png --json")
    found = result.json
    assert (result.status, found["dimensions"]) == (0, ["length", "field", "seed"])
    assert abs(found["critical_field"] - 0.937) <= np.sqrt(3) * found["critical_field_error"] < 0.007
    assert {row["start"] for row in found["competing_branches"]} == {"ordered", "disordered"}
    scan = nqs.Scan.load("scan/scan.nc")
    assert scan.dataset.critical_field_error.sel(length=8) > 0.04
    assert scan.dataset.branch_w_tail.sel(length=8, field=1, seed=1, branch="ordered") == pytest.approx(0.1 / 8)
    assert "Competing at length=" in cli("nqs scan --lattice chain:8,16 --field 0.6:1.2:0.2 --seed 0,1 --out scan").out


@pytest.mark.parametrize("fields", ["0.5,0.6,0.7", "1.1,1.5", "0.5", "-1"])
def test_no_critical_field_is_claimed_without_a_collapse(jumping_tail, tmp_path, fields):
    assert np.isnan(nqs.scan("tfi", "chain:8", field=fields, out=tmp_path).critical_field.mean)


def test_any_numeric_option_becomes_a_dimension(jumping_tail, cli):
    assert cli("nqs scan --lattice chain:4,8 --field 0.5 --alpha 1:3 --steps 5 --out s --figure s.png").status == 0
    assert dict(nqs.Scan.load("s").dataset.energy.sizes) == {"length": 2, "field": 1, "alpha": 3}


def test_a_failed_point_is_reported_and_the_rest_kept(jumping_tail, cli):
    result = cli("nqs scan --lattice chain:8 --field 0.5,7 --out scan --figure scan.png --json")
    assert result.status == 3
    assert result.json["energy"] == [[pytest.approx(-0.437), None]]
    assert "field=7.0 failed" in result.err


def test_a_scan_gains_points_in_its_folder(jumping_tail, cli):
    cli("nqs scan --lattice chain:8 --field 0.5 --longitudinal 0,1 --out scan")
    first = Path("scan/points/length=8,field=0.5,longitudinal=1.0.nc")
    written = first.stat().st_mtime_ns
    grown = cli("nqs scan --lattice chain:4 --field 0.7 --longitudinal 1 --out scan --json").json
    assert (grown["length"], grown["field"], grown["longitudinal"]) == ([4, 8], [0.5, 0.7], [0, 1])
    assert np.isfinite(grown["energy"]).all()
    assert first.stat().st_mtime_ns == written
    assert cli("nqs scan --lattice chain:4 --open --field 0.7 --longitudinal 2 --out scan").status == 2


def test_a_scan_in_a_field_shows_the_magnetisation(cli):
    with limit_threads(1):
        run = cli("nqs scan --model xxz --lattice chain:4 --longitudinal 1,3,5 --steps 60 --out s --figure s.png")
    assert nqs.Scan.load("s").dataset.sector_magnetisation.values.tolist() == [[0, 2, 4]]
    assert "Σz/N" in run.out
    assert "tail" not in run.out


def test_a_scan_records_observables_and_their_binder_crossing(cli, monkeypatch):
    monkeypatch.setattr(scan_points, "measure", partial(nqs.measure, samples=8000))
    Path("flip.txt").write_text("1 X0\n")
    with limit_threads(1):
        found = cli(f"{BINDER} --figure scan.png --json").json
    assert abs(found["binder_crossing"] - 1) < 0.05 + 2 * found["binder_crossing_error"] < 0.15
    assert found["operators"]["flip"]["mean"][1][1] == pytest.approx(1 / (8 * np.sin(np.pi / 16)), abs=0.015)
    assert "Binder crossing" in cli(BINDER).out


def test_a_scan_records_gaps_and_sectors_without_a_plain_rbm(tmp_path):
    with limit_threads(1):
        scan = nqs.scan("j1j2", "chain:4", j2=0.25, gap=True, accuracy=1e-3, out=tmp_path)
    assert scan.dataset.gap.item() == pytest.approx(4, abs=0.02)
    assert scan.dataset.sector.item().startswith("Σz = 0, k = 0")
    assert list(scan.table()) == ["length", "Energy", "Σz/N", "Gap"]


def test_an_edited_edge_list_is_another_setting(monkeypatch, tmp_path):
    rbm = nqs.RBM.of(np.eye(3))
    monkeypatch.setattr(scan_points, "train", lambda hamiltonian, **options: state_of(hamiltonian, rbm))
    edges = tmp_path / "edges.csv"
    edges.write_text("0,1,1\n1,2,1\n")
    nqs.scan("tfi", edges, out=tmp_path)
    edges.write_text("0,1,1\n1,2,2\n")
    with pytest.raises(InputError, match="lattices was"):
        nqs.scan("tfi", edges, out=tmp_path)


@pytest.mark.parametrize(
    ("text", "axis", "labels"),
    [
        ("Chain:64, 8:24:8,8", "length", [8, 16, 24, 64]),
        ("square:6x6,4", "length", [4, 6]),
        ("square:4x4,4x6", "shape", ["4x4", "4x6"]),
    ],
)
def test_lists_of_lattices(text, axis, labels):
    name, lattices = parse_lattices(text, periodic=True)
    assert (name, list(lattices)) == (axis, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--lattice chain:8,0", "at least 2"),
        ("--lattice chain:8 --alpha 1,1.5", "whole number"),
        ("--lattice chain:8 --delta 1,2", "no use for"),
        ("--lattice chain:8 --field 0:1:0.0001 --seed 0:99", "100,000"),
        ("--lattice chain:8 --temperatures -1", "positive"),
        ("--lattice chain:8 --complex --temperatures 1", "real weights"),
    ],
)
def test_bad_scans_are_refused_before_any_work(cli, options, message):
    result = cli(f"nqs scan {options} --out scan")
    assert result.status == 2
    assert message in result.err
    assert not Path("scan/settings.json").exists()


def test_a_file_of_version_1_opens():
    saved = nqs.Scan.load(Path(__file__).parents[1] / "data" / "scan-v1.nc")
    assert saved.axes == ("length", "field")
    assert (abs(saved.dataset.relative_error) < 0.01).all()


def test_two_points_leave_a_crossing_uncertain_between_them():
    ratios = (("length", "field"), [[0.6, 0.3], [0.62, 0.1]])
    small = (("length", "field"), np.full((2, 2), 1e-4))
    scan = xr.Dataset({"binder": ratios, "binder_error": small, "binder_bias": small}, {"field": [0.6, 1.0]})
    assert binder_crossing(scan, "field").error > 0.1
