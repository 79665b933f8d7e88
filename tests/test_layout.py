"""Imports run one way, and nothing heavy loads before it is needed."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import spinloom

PACKAGE = Path(spinloom.__file__).parent
RANK = {"cli": 4, "papers": 3, "plots": 2, "nqs": 1, "xy": 1, "core": 0}


def imported_rooms(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                top, room, *_ = f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".").split(".")
                if top == "spinloom" and room in RANK:
                    yield room


@pytest.mark.parametrize("room", RANK)
def test_imports_run_down(room):
    for path in (PACKAGE / room).rglob("*.py"):
        assert all(other == room or RANK[other] < RANK[room] for other in imported_rooms(path)), path


NQS_RANK = {"system": 0, "wavefunctions": 1, "sampling": 2, "training": 3, "reference": 3, "recipes": 4}
NQS_RANK |= dict.fromkeys(("analysis", "classical", "formats"), 5)
PARTICULARS = re.compile(
    r"rbm|boltzmann|hidden|filter|pair.?product|projected|wavefunctions\.sums|torch|\bring\b|lattice|kagome|honeycomb|triangular"
    r"|system\.models|\bising|heisenberg|\btfi|xxz|j1j2|kitaev|rydberg",
    re.IGNORECASE,
)


@pytest.mark.parametrize("room", NQS_RANK)
def test_imports_run_down_within_nqs(room):
    for path in (PACKAGE / "nqs" / room).rglob("*.py"):
        imported = re.findall(r"(?:from|import) spinloom\.nqs\.(\w+)", path.read_text(encoding="utf-8"))
        assert all(NQS_RANK.get(other, 0) <= NQS_RANK[room] for other in imported), path


@pytest.mark.parametrize("room", ["training", "sampling"])
def test_the_driver_and_the_chains_name_no_wave_function_lattice_or_model(room):
    for path in (PACKAGE / "nqs" / room).rglob("*.py"):
        assert not PARTICULARS.findall(path.read_text(encoding="utf-8")), path


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("spinloom.cli.app", "numpy numba scipy"),
        ("spinloom.nqs, spinloom.xy", "torch sklearn dask distributed matplotlib"),
    ],
)
def test_nothing_heavy_loads_early(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not set(loaded) & set(unwanted.split())
