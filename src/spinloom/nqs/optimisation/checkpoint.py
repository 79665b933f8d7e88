"""Everything that a set of descents needs in order to go on exactly where it stopped."""

import hashlib
from collections.abc import Sequence

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike, load_arrays, save_arrays
from spinloom.nqs.montecarlo.couplings import Field, Samples
from spinloom.nqs.montecarlo.sampling import current_spins
from spinloom.nqs.optimisation.descent import Descent
from spinloom.nqs.optimisation.trace import Trace

KIND, VERSION = "spinloom checkpoint", 1


def save(path: PathLike, descents: Sequence[Descent]) -> None:
    arrays: dict[str, object] = {"settings": _settings(descents)}
    for index, descent in enumerate(descents):
        trace = descent.trace
        parts = {
            "position": descent.position,
            "direction": descent.direction,
            "caution": descent.caution,
            "status": descent.status,
            "spins": current_spins(descent.chains).astype(np.int8),
            "tanh": np.concatenate([block.last.tanh.values if block.last else [] for block in descent.chains]),
            "streams": [block.stream for block in descent.chains],
            "energies": trace.energies,
            "variances": trace.variances,
            "stretches": trace.stretches,
            "length": trace.length,
        }
        arrays |= {f"{index}_{name}": value for name, value in parts.items()}
    save_arrays(path, KIND, VERSION, arrays)


def restore(path: PathLike, descents: Sequence[Descent]) -> None:
    """Bring freshly started descents to where the file left them."""
    arrays = load_arrays(path, KIND, VERSION)
    if str(arrays.get("settings")) != _settings(descents):
        raise InputError(f"{path} is not a checkpoint of this model, RBM, samples and seed. Name another file.")
    for index, descent in enumerate(descents):
        saved = {name.partition("_")[2]: value for name, value in arrays.items() if name.startswith(f"{index}_")}
        descent.position, descent.direction = saved["position"], saved["direction"]
        descent.caution, descent.status = float(saved["caution"]), str(saved["status"])
        lists = saved["energies"].tolist(), saved["variances"].tolist(), list(saved["stretches"])
        descent.trace = Trace(*lists, int(saved["length"]))
        ends = np.cumsum([len(block.spins.values) for block in descent.chains])
        rows = (np.split(saved[name], ends[:-1]) for name in ("spins", "tanh"))
        for block, spins, tanh, stream in zip(descent.chains, *rows, saved["streams"], strict=True):
            block.spins = Field(spins.astype(np.float32))
            block.stream, block.last = stream.copy(), Samples(block.spins, Field(tanh)) if tanh.size else None


def _settings(descents: Sequence[Descent]) -> str:
    """A digest of all that fixes the course of the descents, and of nothing that depends on the machine."""
    digest = hashlib.sha256()
    for descent in descents:
        terms, origin = descent.terms, descent.coordinates.origin
        for array in (terms.ends, terms.amplitudes, terms.runs, terms.zz, terms.z, origin.weights.round(6)):
            digest.update(array.tobytes())
        digest.update(repr((descent.name, descent.coordinates.size, descent.samples, descent.seed)).encode())
    return digest.hexdigest()
