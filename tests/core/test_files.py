import numpy as np
import pytest

from spinloom import InputError
from spinloom.core.files import atomic_path, load_arrays, save_arrays
from spinloom.core.threads import limit_threads, parallel_map


def test_an_interrupted_write_leaves_the_earlier_file_whole(tmp_path):
    target = tmp_path / "result.txt"
    target.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_path(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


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
    np.savez(path, x=np.array([{}]))
    with pytest.raises(InputError, match="damaged"):
        load_arrays(path, "thing", 2)


def test_parallel_map_keeps_order_nests_and_passes_errors_on():
    with limit_threads(3):
        assert parallel_map(lambda n: sum(parallel_map(abs, range(n))), range(30)) == [sum(range(n)) for n in range(30)]
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda n: 1 / (n - 17), range(30))
