import os
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from spinloom import InputError
from spinloom.core.files import (
    atomic_path,
    check_outputs,
    destination,
    free_name,
    load_arrays,
    load_dataset,
    save_arrays,
    save_dataset,
    together,
)
from spinloom.core.kinds import ARRAY, Output
from spinloom.core.tables import write_array, write_rows
from spinloom.core.threads import limit_threads, parallel_map


def test_an_interrupted_write_leaves_the_earlier_file_whole(tmp_path):
    target = tmp_path / "result.txt"
    target.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_path(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def outputs(*paths):
    return [Output(path, ARRAY) for path in paths]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.npz").write_text("input")
    Path("link.npz").symlink_to("in.npz")
    Path("here").symlink_to(".")
    Path("ahead.nc").symlink_to("new.nc")
    return tmp_path


@pytest.mark.parametrize("output", ["in.npz", "link.npz", "here/in.npz", "absent/../in.npz"])
@pytest.mark.parametrize("source", ["in.npz", "link.npz", "in.npz:x"])
def test_an_output_may_not_replace_an_input(folder, output, source):
    with pytest.raises(InputError, match="would replace the input"):
        check_outputs(*outputs(None, output), inputs=[None, source])


@pytest.mark.parametrize("other", ["new.nc", "here/new.nc", "ahead.nc", "NEW.nc", "new.nc/figure.png"])
def test_outputs_may_not_replace_each_other(folder, other):
    with pytest.raises(InputError, match="different name for each output"):
        check_outputs(*outputs(other, "new.nc"))
    assert not Path("new.nc").exists()


def test_outputs_must_be_writable(folder):
    check_outputs(*outputs("noisy", "deep/down/new.nc"), inputs=["in.npz", "noisy", "chain:8"])
    Path("astray.nc").symlink_to("in.npz/new.nc")
    for output in ("deep", "in.npz/new.nc", "astray.nc", "x" * 300):
        with pytest.raises(InputError, match="write"):
            check_outputs(*outputs(output))
    Path("in.npz").chmod(0o444)
    if not os.access("in.npz", os.W_OK):  # Nothing is read-only to root.
        with pytest.raises(InputError, match="read-only"):
            check_outputs(*outputs("in.npz"))


def test_newer_foreign_truncated_and_pickled_files_are_refused(tmp_path):
    path = tmp_path / "file.npz"
    save_arrays(path, "thing", 2, {"x": np.arange(100)})
    assert load_arrays(path, "thing", 2)["x"].sum() == 4950
    with pytest.raises(InputError, match="format version 2"):
        load_arrays(path, "thing", 1)
    with pytest.raises(InputError, match="found a thing"):
        load_arrays(path, "other", 2)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="damaged"):
        load_arrays(path, "thing", 2)
    for arrays in ({"x": np.array([{}])}, {"format_version": np.nan}):
        np.savez(path, **arrays)
        with pytest.raises(InputError, match="damaged"):
            load_arrays(path, "thing", 2)


def test_parallel_map_keeps_order_nests_and_passes_errors_on():
    with limit_threads(3):
        assert parallel_map(lambda n: sum(parallel_map(abs, range(n))), range(30)) == [sum(range(n)) for n in range(30)]
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda n: 1 / (n - 17), range(30))


def test_outputs_appear_together_or_not_at_all(tmp_path):
    write_array(tmp_path / "a.npy", np.zeros(3))
    with pytest.raises(InputError, match=r"Cannot write .*b\.npy: "), file_size_limit(8192), together():
        write_array(tmp_path / "a.npy", np.ones(3))
        write_array(tmp_path / "b.npy", np.ones(10_000))
    assert [np.load(path).sum() for path in tmp_path.iterdir()] == [0]


@contextmanager
def file_size_limit(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_spares_the_earlier_dataset(tmp_path):
    path = tmp_path / "state.nc"
    save_dataset(path, "thing", 1, xr.Dataset({"x": 1.0}))
    with pytest.raises(InputError, match=r"Cannot write .*state\.nc: File too large"), file_size_limit(8192):
        save_dataset(path, "thing", 1, xr.Dataset({"x": ("n", np.ones(10_000))}))
    assert [load_dataset(file, "thing", 1).x for file in tmp_path.iterdir()] == [1]


def test_datasets_need_no_locks(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    path = tmp_path / "state.nc"
    save_dataset(path, "thing", 1, xr.Dataset({"x": 1j}))
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # HDF5's own lock would now fail, as it does where there are none.
        assert load_dataset(path, "thing", 1).x == 1j
        save_dataset(path, "thing", 1, xr.Dataset({"x": 2}))
    assert xr.load_dataset(path).x == 2


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    write_array(tmp_path / "y.csv", np.zeros(3))
    (tmp_path / "y.csv").chmod(0o600)
    write_array(tmp_path / "y.csv", np.ones(3))
    assert (tmp_path / "y.csv").stat().st_mode & 0o777 == 0o600


WRITERS = {
    "a.npz": [
        lambda path: save_arrays(path, "graph", 1, {}),
        lambda path: save_arrays(path, "checkpoint", 1, {}),
        lambda path: save_dataset(path, "state", 1, xr.Dataset()),
        lambda path: save_dataset(path, "scan", 1, xr.Dataset()),
        lambda path: write_array(path, np.ones(2)),
    ],
    "a.csv": [
        lambda path: write_array(path, np.ones((1, 1)), ["output 0"], {"patient": ["x"]}),
        lambda path: write_rows(path, [[1]], ["label"], {"id": ["x"]}),
        lambda path: write_rows(path, [[1, 2]], ["label", "height"]),
        lambda path: save_arrays(path, "graph", 1, {}),
    ],
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_only_its_own_kind(tmp_path, name):
    for number, (first, second) in enumerate(product(WRITERS[name], repeat=2)):
        path = tmp_path / str(number) / name
        first(path)
        before = path.read_bytes()
        if first is second:
            second(path)
            continue
        with pytest.raises(InputError, match=r"it would replace the .* kept as .*a-2"):
            second(path)
        assert path.read_bytes() == before


def test_a_default_name_replaces_nothing(folder):
    with destination(None, "y.npy") as first, destination(None, "y.npy") as second:
        write_array(second, np.ones(1))
    assert (first, first.exists(), second, second.exists()) == (Path("y.npy"), False, Path("y-2.npy"), True)
    with destination("in.npz", "y.npy") as named:
        assert named == Path("in.npz")


def test_a_default_folder_is_shared_until_it_holds_the_same_report(folder):
    Path("study").mkdir()
    Path("study/a.html").touch()
    assert [free_name("study", "b.html"), free_name("study", "a.html")] == [Path("study"), Path("study-2")]
