"""Weights to and from other programs: NumPy's `.npz`, ONNX and NetKet's `.mpack`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, atomic_path, check_readable, check_writable, load_arrays, save_arrays
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs.formats import netket_files
from spinloom.nqs.montecarlo.equilibrium import equilibrate
from spinloom.nqs.montecarlo.evaluation import sample_energy
from spinloom.nqs.optimisation.sectors import checked_sector
from spinloom.nqs.rbm import RBM
from spinloom.nqs.reference.exact_states import exact_energy
from spinloom.nqs.state import Branch, State
from spinloom.nqs.system.hamiltonian import Hamiltonian

KIND, VERSION = "spinloom RBM", 1
MOST_EXPORTED_WEIGHTS = 2**28
_CLEARLY_LOWER_VARIANCE = 3  # Times lower. A trained state that is misread has many times its own variance.


def export(state: State, path: PathLike) -> str:
    """Write the RBM in the format that the suffix names (.npz, .onnx or .mpack), and say what the file holds."""
    suffix = choose("the suffix of the exported file", Path(path).suffix, (".npz", ".onnx", ".mpack"))
    check_writable(path)
    rbm = state.rbm
    if rbm.visible * rbm.hidden > MOST_EXPORTED_WEIGHTS and suffix != ".mpack":
        raise InputError(
            f"Expected at most {MOST_EXPORTED_WEIGHTS:,} entries in W; got {rbm.visible * rbm.hidden:,}. "
            "Export to .mpack, which keeps only the filters."
        )
    if suffix == ".npz":
        arrays = {"a": rbm.a, "b": rbm.b, "W": rbm.W, "sign_sites": rbm.sign_sites.astype(int)}
        sector = {} if rbm.magnetisation is None else {"magnetisation": rbm.magnetisation}
        save_arrays(path, KIND, VERSION, arrays | sector)
        return f"the arrays {', '.join([*arrays, *sector])}"
    if suffix == ".onnx":
        from spinloom.nqs.formats.onnx_model import log_amplitude_model

        content, holds = log_amplitude_model(rbm).SerializeToString(), "a network from spins to log |Ψ|"
    else:
        content, model = netket_files.pack(rbm, state.hamiltonian)
        holds = f"the variables of {model}"
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
    return holds


def import_state(
    path: PathLike,
    hamiltonian: Hamiltonian,
    *,
    marshall: bool | None = None,
    group: str | None = None,
    magnetisation: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> State:
    """Read NetKet's `RBM` or `RBMSymm` (.mpack), or arrays as `export` writes them (.npz), and sample the energy.

    NetKet's files do not say whether the operator hid the `marshall` sign, nor whether the `group` of an `RBMSymm`
    was "translation" or "space". Left at None, they are read as NetKet's default sign and translations, unless
    another reading is clearly the trained one: lower in energy, and far lower in variance. The name of the state's
    branch tells which was taken. Where Σz is conserved, `magnetisation` defaults to the least possible.
    """
    source = check_readable(path)
    if source.suffix.lower() == ".npz":
        if marshall is not None or group is not None:
            raise InputError(f"The Marshall sign and the group apply to NetKet's files; {source} is an .npz file.")
        readings = {"imported": _from_arrays(source, hamiltonian)}
    else:
        readings = _from_netket(source, hamiltonian, marshall, group)
    with serial_blas():
        readings = {name: _in_sector(rbm, hamiltonian, magnetisation) for name, rbm in readings.items()}
        name = _trained_reading(readings, hamiltonian, seed, progress)
        energy = sample_energy(*equilibrate(hamiltonian, readings[name], seed, progress), seed=seed, progress=progress)
    return State(hamiltonian, (Branch(name, readings[name], energy, True),), exact_energy(hamiltonian), seed)


def _from_arrays(source: Path, hamiltonian: Hamiltonian) -> RBM:
    arrays, sites = load_arrays(source, KIND, VERSION), hamiltonian.sites
    if "W" not in arrays:
        raise InputError(f"Expected an array W in {source}; found {', '.join(arrays) or 'none'}.")
    hidden = max(1, arrays["W"].size // sites)
    shapes = {"W": (sites, hidden), "a": (sites,), "b": (hidden,), "sign_sites": (sites,), "magnetisation": ()}
    _check_arrays(source, arrays, shapes, hamiltonian)
    if not np.isin(arrays.get("sign_sites", 0), (0, 1)).all():
        raise InputError(f"Expected 0 or 1 in sign_sites of {source}; found {np.unique(arrays['sign_sites'])[:5]}.")
    sector = arrays["magnetisation"].item() if "magnetisation" in arrays else None
    return RBM.of(
        arrays["W"], arrays.get("a"), arrays.get("b"), sign_sites=arrays.get("sign_sites"), magnetisation=sector
    )


def _from_netket(source: Path, hamiltonian: Hamiltonian, marshall: bool | None, group: str | None) -> dict[str, RBM]:
    """Each reading that the options allow, by name, with NetKet's default first."""
    arrays, lattice, sites = netket_files.read_parameters(source), hamiltonian.lattice, hamiltonian.sites
    kernel, a, b = arrays["W"], arrays.get("a"), arrays.get("b")
    features, symmetric = max(1, kernel.size // sites), kernel.ndim == 3
    shapes = {"W": (features, 1, sites), "a": (1,)} if symmetric else {"W": (sites, features), "a": (sites,)}
    _check_arrays(source, arrays, shapes | {"b": (features,)}, hamiltonian)
    if not symmetric:
        machines = {"NetKet RBM": RBM.of(kernel, a, b)}
    elif not lattice.periodic:
        raise InputError(f"Expected a periodic lattice for the RBMSymm in {source}; got {lattice}.")
    else:
        filters = kernel.reshape(-1, *lattice.shape)
        images = netket_files.point_group_images(filters, lattice).reshape(-1, *lattice.shape)
        groups = {"translation": filters, "space": images}
        machines = {
            f"NetKet RBMSymm, {name} group": RBM.of(groups[name], a, b, translation=True)
            for name in (groups if group is None else [choose("the group", group, groups)])
        }
    sublattice, usual = netket_files.marshall_sites(lattice), bool(netket_files.default_sign_sites(hamiltonian).any())
    if marshall and not sublattice.any():
        raise InputError(f"The Marshall sign needs two sublattices, which {lattice} does not have.")
    may_differ = sublattice.any() and hamiltonian.exchange.any()
    rules = [marshall] if marshall is not None else [usual, not usual] if may_differ else [False]
    return {
        name + ", Marshall sign" * rule: replace(rbm, sign_sites=sublattice & rule)
        for name, rbm in machines.items()
        for rule in rules
    }


def _check_arrays(
    source: Path, arrays: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]], hamiltonian: Hamiltonian
) -> None:
    for name in (name for name in shapes if name in arrays):
        if arrays[name].shape != shapes[name]:
            raise InputError(
                f"Expected {name} in {source} to fit the {hamiltonian.sites} sites of {hamiltonian.lattice}; "
                f"got shape {arrays[name].shape}."
            )
        if arrays[name].dtype.kind not in "biufc" or not np.isfinite(arrays[name]).all():
            raise InputError(f"Expected finite numbers in {name} of {source}; found NaN, infinity or text.")


def _in_sector(rbm: RBM, hamiltonian: Hamiltonian, magnetisation: int | None) -> RBM:
    sector = rbm.magnetisation if magnetisation is None else magnetisation
    if sector is None and not hamiltonian.conserves_magnetisation:
        return rbm
    return replace(rbm, magnetisation=checked_sector(hamiltonian, hamiltonian.sites % 2 if sector is None else sector))


def _trained_reading(readings: Mapping[str, RBM], hamiltonian: Hamiltonian, seed: int, progress: Progress) -> str:
    usual = next(iter(readings))
    if len(readings) == 1:
        return usual
    energies = {
        name: sample_energy(*equilibrate(hamiltonian, rbm, seed, progress), seed=seed, rough=True, progress=progress)
        for name, rbm in readings.items()
    }
    lowest = min(readings, key=lambda name: energies[name].mean)
    return lowest if _CLEARLY_LOWER_VARIANCE * energies[lowest].variance < energies[usual].variance else usual
