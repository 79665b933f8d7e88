"""Imports run one way, and nothing heavy loads before it is needed."""

import ast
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
