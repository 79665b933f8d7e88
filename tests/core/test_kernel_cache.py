import importlib
import sys
from pathlib import Path

import numba
import pytest

from spinloom.core import kernel_cache

FILES = {
    "__init__": "",
    "constants": "WIDTH = 2\n",
    "inner": "from toy.constants import WIDTH\n@kernel\ndef scale(x):\n    return WIDTH * x\n",
    "middle": "from toy import inner\n@kernel\ndef shift(x):\n    return inner.scale(x) + 1\n",
    "outer": "from toy.middle import shift\n@kernel\ndef run(x):\n    return shift(x)\n",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A package whose kernel reaches a constant through three files."""
    (tmp_path / "toy").mkdir()
    for name, text in FILES.items():
        (tmp_path / "toy" / f"{name}.py").write_text("from spinloom.core.threads import kernel\n" + text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(kernel_cache, "user_cache_dir", lambda *names: tmp_path / "home")
    return tmp_path / "toy"


def fresh():
    """The kernel as a new process would import it."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    kernel_cache._file_digest.cache_clear()
    return importlib.import_module("toy.outer").run


def result_and_hits(x):
    run = fresh()
    return run(x), sum(run.stats.cache_hits.values())


@pytest.mark.parametrize(("file", "old", "new", "value"), [("constants", "2", "3", 31), ("inner", "*", "+", 13)])
def test_a_change_to_an_indirect_callee_or_constant_is_noticed(toy, file, old, new, value):
    assert [result_and_hits(10), result_and_hits(10)] == [(21, 0), (21, 1)]
    (toy / f"{file}.py").write_text((toy / f"{file}.py").read_text().replace(old, new))
    assert result_and_hits(10) == (value, 0)


def test_writers_that_race_keep_their_signatures_apart(toy, monkeypatch):
    first, second = fresh(), fresh()
    replace = Path.replace

    def overtaken(scratch, target):
        monkeypatch.setattr(Path, "replace", replace)
        second(0.25)
        return replace(scratch, target)

    monkeypatch.setattr(Path, "replace", overtaken)
    first(10)
    assert [result_and_hits(10), result_and_hits(0.25)] == [(21, 1), (1.5, 1)]


def test_a_damaged_file_is_compiled_again(toy):
    fresh()(10)
    for path in toy.glob("__pycache__/*"):
        path.write_bytes(path.read_bytes()[:-100])
    assert result_and_hits(10) == (21, 0)


def test_kernels_run_without_a_writable_folder(toy):
    (toy / "__pycache__").touch()
    assert [result_and_hits(10), result_and_hits(10)] == [(21, 0), (21, 1)]
    (toy.parent / "home").rename(toy.parent / "moved")
    (toy.parent / "home").touch()
    assert result_and_hits(10) == (21, 0)
