import os
from pathlib import Path

import numpy as np
import pytest

from spinloom import InputError
from spinloom.core.files import atomic_path, check_outputs, load_arrays, save_arrays
from spinloom.core.threads import limit_threads, parallel_map


def test_an_interrupted_write_leaves_the_earlier_file_whole(tmp_path):
    target = tmp_path / "result.txt"
    target.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_path(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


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
        check_outputs(None, output, inputs=[None, source])


@pytest.mark.parametrize("other", ["new.nc", "here/new.nc", "ahead.nc", "NEW.nc", "new.nc/figure.png"])
def test_outputs_may_not_replace_each_other(folder, other):
    with pytest.raises(InputError, match="different name for each output"):
        check_outputs(other, "new.nc")
    assert not Path("new.nc").exists()


def test_outputs_must_be_writable(folder):
    check_outputs("noisy", "deep/down/new.nc", inputs=["in.npz", "noisy", "chain:8"])
    Path("astray.nc").symlink_to("in.npz/new.nc")
    for output in ("deep", "in.npz/new.nc", "astray.nc", "x" * 300):
        with pytest.raises(InputError, match="write"):
            check_outputs(output)
    Path("in.npz").chmod(0o444)
    if not os.access("in.npz", os.W_OK):  # Nothing is read-only to root.
        with pytest.raises(InputError, match="read-only"):
            check_outputs("in.npz")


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
