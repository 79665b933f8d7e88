import os
import subprocess
import sys
import time

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import LocalCluster
from loopback import dask_cluster

from spinloom import InputError
from spinloom.core import workers as workers_module
from spinloom.core.grid import run_grid
from spinloom.core.ranges import parse_values
from spinloom.core.threads import limit_threads, thread_count

AXES = {"size": [2, 3], "rate": [0.5, 1.5, 2.5]}


def powers(size, rate):
    return xr.Dataset({"power": ("n", rate ** np.arange(size)), "large": rate > 1}, {"n": np.arange(size)})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.5:0.9:0.1", [0.5, 0.6, 0.7, 0.8, 0.9]),
        ("3, 1:2,-1e-1,3", [-0.1, 1, 2, 3]),
        ("1:0:-0.5", [0, 0.5, 1]),
        ("0:1:0.4", [0, 0.4, 0.8, 1]),
        ("0:1:0.333", [0, 0.333, 0.666, 1]),
        ("2:2:1", [2]),
        (np.array([2, 1]), [1, 2]),
        (0.7, [0.7]),
    ],
)
def test_lists_and_ranges(text, expected):
    assert parse_values("x", text) == expected


@pytest.mark.parametrize("text", ["", "a", "1,,2", "nan", "1e999", "0:1:0", "1:0:1", "0:1:1e-9", "1:2:3:4", [], np.inf])
def test_bad_ranges_are_refused(text):
    with pytest.raises(InputError, match="the field"):
        parse_values("the field", text)


def test_results_are_labelled_and_padded():
    dataset = run_grid(powers, AXES, processes=False).dataset
    assert dataset.power.dims == ("size", "rate", "n")
    np.testing.assert_array_equal(dataset.power.sel(size=3, rate=1.5), [1, 1.5, 2.25])
    np.testing.assert_array_equal(dataset.power.sel(size=2, rate=2.5), [1, 2.5, np.nan])


def test_processes_share_the_cores():
    with limit_threads(2):
        dataset = run_grid(lambda x: {"process": os.getpid(), "threads": thread_count()}, {"x": [0, 1, 2]}).dataset
    assert (dataset.process != os.getpid()).all()
    assert (dataset.threads == 1).all()


def test_a_failed_point_spares_the_rest_and_alone_is_run_again(tmp_path):
    def fragile(size, rate):
        return powers(size, rate / (size + rate != 3.5))

    first = run_grid(fragile, AXES, folder=tmp_path, processes=False)
    assert list(first.failures) == ["size=2,rate=1.5", "size=3,rate=0.5"]
    assert first.dataset.large.isnull().sum() == 2
    calls = []
    second = run_grid(lambda **point: calls.append(point) or powers(**point), AXES, folder=tmp_path, processes=False)
    assert (len(calls), second.failures) == (2, {})
    xr.testing.assert_identical(second.dataset, run_grid(powers, AXES, processes=False).dataset)


def test_a_failed_point_leaves_complex_and_text_results_as_they_are(tmp_path):
    def mixed(x):
        return {"root": 1j / x, "name": f"x is {x}", "count": x}

    for _ in range(2):
        dataset = run_grid(mixed, {"x": [0, 2]}, folder=tmp_path, processes=False).dataset
        np.testing.assert_array_equal(dataset.root, [np.nan, 0.5j])
        np.testing.assert_array_equal(dataset["count"], [np.nan, 2])
        assert dataset.name.values.tolist() == ["", "x is 2"]


@pytest.mark.parametrize("damage", [lambda content: content[:500], lambda content: b"junk", lambda content: b""])
def test_a_damaged_point_is_run_again(tmp_path, damage):
    whole = run_grid(powers, AXES, folder=tmp_path, processes=False).dataset
    file = tmp_path / "points" / "size=2,rate=1.5.nc"
    file.write_bytes(damage(file.read_bytes()))
    xr.testing.assert_identical(run_grid(powers, AXES, folder=tmp_path, processes=False).dataset, whole)


def test_a_cpu_quota_bounds_the_threads():
    code = "import joblib; joblib.cpu_count = lambda: 77; from spinloom.core.threads import *; print(thread_count())"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_NUM_THREADS"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"77"


def test_other_settings_are_refused(tmp_path):
    run_grid(powers, AXES, folder=tmp_path, settings={"steps": 5}, processes=False)
    with pytest.raises(InputError, match="steps was 5, and is now 6"):
        run_grid(powers, AXES, folder=tmp_path, settings={"steps": 6})
    with pytest.raises(InputError, match="more was unset"):
        run_grid(powers, {**AXES, "more": [1.0]}, folder=tmp_path, settings={"steps": 5})
    (tmp_path / "settings.json").unlink()
    with pytest.raises(InputError, match="missing or damaged"):
        run_grid(powers, AXES, folder=tmp_path)


def test_a_huge_grid_is_refused_at_once():
    with pytest.raises(InputError, match="100,000"):
        run_grid(powers, {"size": range(10**6), "rate": range(10**6)})


def test_when_every_point_fails_the_reason_is_raised():
    with pytest.raises(InputError, match="ZeroDivisionError"):
        run_grid(lambda x: 1 / 0, {"x": [1, 2]}, processes=False)


def test_a_dying_process_spares_the_rest():
    with limit_threads(2):
        grid = run_grid(lambda x: os._exit(1) if x == 2 else {"y": x}, {"x": [1, 2]})
    assert list(grid.failures) == ["x=2"]
    assert grid.dataset.y.sel(x=1) == 1


def test_a_cluster_outlives_a_killed_worker_and_says_when_none_is_left(tmp_path, monkeypatch, caplog):
    def slow_square(x):
        time.sleep(0.1)
        if x == 3:
            raise ValueError("three")
        return {"square": x * x, "threads": thread_count(), "process": os.getpid()}

    with dask_cluster(tmp_path) as (address, workers):

        def kill_midway(task, done, total):
            if done == 6:
                workers[0].kill()

        grid = run_grid(slow_square, {"x": range(24)}, scheduler=address, progress=kill_midway)
        monkeypatch.setattr(workers_module, "_POLL_SECONDS", 0.1)
        monkeypatch.setattr(workers_module, "_PATIENCE_SECONDS", 0.3)
        with pytest.raises(InputError, match="no workers left"):
            run_grid(lambda x: time.sleep(0.2) or os._exit(1), {"x": [1]}, scheduler=address)
    assert "has no workers. Waiting" in caplog.text
    assert grid.failures == {"x=3": "ValueError: three"}
    finished = grid.dataset.drop_sel(x=3)
    np.testing.assert_array_equal(finished.square, finished.x**2)
    assert (finished.threads == 1).all()
    assert workers[1].pid in finished.process


@pytest.mark.slow
def test_a_point_that_kills_its_worker_spares_its_neighbours(tmp_path):
    def deadly(x):
        time.sleep(0.3)
        return os._exit(1) if x == 3 else {"y": x}

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
    ):
        grid = run_grid(deadly, {"x": [1, 2, 3]}, scheduler=cluster)
    assert grid.failures == {"x=3": "Its process died, perhaps for lack of memory."}
