"""mVMC in real arithmetic, through the files of its expert mode. It is paused between two steps."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from exchange import serve, timed_steps

PAULI = 4  # σ·σ over S·S.


def pairs(executable, bonds, couplings, permutations, parameters, samples, rate, shift, **_):
    """SR steps of the projected pair product, whose `parameters` are the lower triangle of f."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = _definitions(bonds, couplings, permutations, parameters)
        files["ModPara"] = _settings(*permutations.shape, samples, rate, shift)
        for keyword, text in files.items():
            (folder / f"{keyword}.def").write_text(text)
        (folder / "names.def").write_text("".join(f"{keyword} {keyword}.def\n" for keyword in files))
        output = folder / "output" / "run_var_001.dat"
        output.parent.mkdir()
        output.touch()
        with output.open() as lines:
            process = subprocess.Popen([executable, "-F", "1", "names.def"], cwd=folder, stdout=subprocess.DEVNULL)
            try:
                yield from timed_steps(lambda: _step(process, lines), lambda: _processor_seconds(process))
            finally:
                process.kill()
                process.wait()


def _step(process, lines):
    """A line holds the energy, its square, and the parameters, in three numbers each."""
    process.send_signal(signal.SIGCONT)
    line = ""
    while not line.endswith("\n"):
        if process.poll() is not None:
            raise RuntimeError(f"mVMC ended with status {process.returncode}.")
        time.sleep(0.02)
        line += lines.readline()
    process.send_signal(signal.SIGSTOP)
    energy, _, *parameters = np.array(line.split(), float)[::3]
    return {"energy": PAULI * energy, "parameters": np.array(parameters)}


def _processor_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _definitions(bonds, couplings, permutations, parameters):
    """The model and the wave function. The spins are fermions, so each symmetry is weighted with its parity."""
    order, sites = permutations.shape
    places = np.zeros((sites, sites), int)
    places[np.tril_indices(sites)] = range(len(parameters))
    places = np.maximum(places, places.T)
    parities = (-1) ** np.triu(permutations[:, :, None] > permutations[:, None]).sum(axis=(1, 2))

    def on_bonds(factor):
        return _table(len(bonds), [(*bond, factor * coupling) for bond, coupling in zip(bonds, couplings, strict=True)])

    orbitals = [(*pair, place) for pair, place in np.ndenumerate(places)]
    images = [(*element_and_site, image, 1) for element_and_site, image in np.ndenumerate(permutations)]
    return {
        "LocSpin": _table(sites, [(site, 1) for site in range(sites)]),
        "CoulombInter": on_bonds(-1 / 4),
        "Hund": on_bonds(-1 / 2),
        "Exchange": on_bonds(-1 / 2),
        "Orbital": _table(len(parameters), [*orbitals, *((place, 1) for place in range(len(parameters)))]),
        "InOrbital": _table(len(parameters), [(place, value, 0) for place, value in enumerate(parameters)]),
        "TransSym": _table(order, [*enumerate(parities), *images]),
    }


def _table(count, rows):
    return "\n".join(["=", f"Count {count}", "ComplexType 0", "=", "=", *(" ".join(map(str, row)) for row in rows), ""])


def _settings(order, sites, samples, rate, shift):
    settings = {
        "NVMCCalMode": 0,
        "NDataIdxStart": 1,
        "Nsite": sites,
        "Ncond": 0,
        "2Sz": 0,
        "NSPGaussLeg": 1,  # A symmetric f is a singlet already.
        "NMPTrans": order,
        "NSROptItrStep": 10**6,
        "NSROptItrSmp": 1,
        "DSROptRedCut": 1e-8,
        "DSROptStaDel": shift,
        "DSROptStepDt": rate,
        "NVMCWarmUp": 10,
        "NVMCInterval": 1,
        "NVMCSample": samples,
        "NExUpdatePath": 2,
        "RndSeed": 1,
        "NSplitSize": 1,
        "NStore": 1,
    }
    heading = ["-", "Model_Parameters 0", "-", "VMC_Cal_Parameters", "-", "CDataFileHead run", "CParaFileHead end", "-"]
    return "\n".join([*heading, *(f"{name} {value}" for name, value in settings.items()), ""])


if __name__ == "__main__":
    serve(pairs)
