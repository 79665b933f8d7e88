"""The other tools: their environments, and the processes in which their scripts under `peers/` run."""

import os
import shutil
import subprocess
import sys
import venv
from contextlib import contextmanager
from multiprocessing import Pipe

from harness import HERE

ENVIRONMENTS = HERE / ".envs"
REQUIREMENTS = {
    "NetKet": "netket==3.23.0",
    "Quantax": "quantax==0.4.0",
    "block2": "block2==0.5.4",
    "dwave-samplers": "dwave-samplers==1.8.0",
    "THRML": "thrml==0.1.4",
}
WITHOUT_MVMC = "mVMC was not found"


def mvmc_executable():
    """mVMC is no Python package, so the user installs it."""
    return shutil.which("vmc.out") or shutil.which("vmc.out", path=ENVIRONMENTS / "mvmc" / "bin")


def install(rival):
    """Give the `rival` an environment of its own, unless it has one."""
    record = _python(rival).parents[1] / "installed.txt"
    if not record.exists() or record.read_text() != REQUIREMENTS[rival]:
        print(f"Installing {REQUIREMENTS[rival]}", file=sys.stderr)
        venv.create(record.parent, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", _python(rival), "install", "--quiet"]
        subprocess.run([*pip, REQUIREMENTS[rival]], check=True, stdout=sys.stderr)
        record.write_text(REQUIREMENTS[rival])


@contextmanager
def started(rival, task, **arguments):
    """Start a generator of the rival's script. Gives a function that runs it to its next value, within a timeout.

    Between two calls the rival stands still, so several can take turns on one core.
    """
    if rival == "mVMC":
        arguments["executable"] = mvmc_executable()
    ours, theirs = Pipe()
    line = [_python(rival), HERE / "peers" / f"{_short_name(rival)}_side.py", str(theirs.fileno())]
    cache = {"JAX_COMPILATION_CACHE_DIR": str(ENVIRONMENTS / _short_name(rival) / "compiled")}
    process = subprocess.Popen(line, env=os.environ | cache, pass_fds=[theirs.fileno()], stdout=sys.stderr)
    theirs.close()

    def advance(timeout=None):
        ours.send(None)
        if not ours.poll(timeout):
            raise TimeoutError(f"{rival} gave no answer in {timeout:.0f} s.")
        try:
            return ours.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"{rival} failed with status {process.wait()}.") from None

    try:
        ours.send((task, arguments))
        yield advance
    finally:
        ours.close()  # The script then cleans up and ends, unless it is in the middle of a long step.
        try:
            process.wait(2)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def ask(rival, task, **arguments):
    """The first value of a generator of the rival's script."""
    with started(rival, task, **arguments) as advance:
        return advance()


def _short_name(rival):
    return rival.lower().partition("-")[0]


def _python(rival):
    return sys.executable if rival == "mVMC" else ENVIRONMENTS / _short_name(rival) / "bin" / "python"
