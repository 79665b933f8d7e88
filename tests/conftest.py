import json
import os
from dataclasses import dataclass

import pytest

from spinloom.cli.app import main

os.environ.setdefault("OMP_NUM_THREADS", "1")  # PyTorch's idle threads would fight those of the other test process.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Tests import onnxruntime before the library can say so.


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder: `cli("nqs exact --lattice chain:8")`."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments):
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), *map(str, arguments)])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
