"""Weights to and from other programs: NumPy's `.npz`, ONNX and NetKet's `.mpack`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinloom.core.errors import InputError, choose, whole_number
from spinloom.core.estimates import Estimate
from spinloom.core.files import PathLike, atomic_path, check_outputs, check_readable, load_arrays, save_arrays
from spinloom.core.kinds import ONNX_MODEL, Output, by_suffix
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs.formats import netket_files
from spinloom.nqs.formats.netket_conventions import (
    Convention,
    convention_named,
    has_doubled_bonds,
    matching_operator,
    with_merged_bonds,
)
from spinloom.nqs.formats.netket_readings import Reading, trained_reading
from spinloom.nqs.reference.exact_states import exact_energy
from spinloom.nqs.sampling.energy import measure_energy
from spinloom.nqs.sampling.equilibrium import chain_count, equilibrate
from spinloom.nqs.state import Branch, State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import checked_sector, parity_sectors
from spinloom.nqs.system.signs import classical_order
from spinloom.nqs.wavefunctions.chains import start_chains
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.storage import read_sector, sector_arrays

KIND, VERSION = "spinloom RBM", 2
MOST_EXPORTED_WEIGHTS = 2**28
_ROUGH_SAMPLES = 2**15


def export_output(path: PathLike) -> Output:
    """For `check_outputs`: the file that `export` is to write."""
    kinds = {".npz": KIND, ".onnx": ONNX_MODEL, ".mpack": by_suffix(path)}
    return Output(path, kinds[choose("the suffix of the exported file", Path(path).suffix, kinds)])


def export(state: State, path: PathLike, *, convention: str | None = None) -> str:
    """Write the plain RBM of a state for another program, and say what the file holds.

    Args:
        state: A trained state.
        path: Its suffix names the format: .npz, .onnx, or .mpack for NetKet.
        convention: For .mpack, as for `import_state`.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> description = nqs.export(state, "rbm.npz")
    >>> np.load("rbm.npz")["W"].shape
    (8, 8)
    """
    check_outputs(export_output(path))
    suffix = Path(path).suffix.lower()
    if convention and suffix != ".mpack":
        raise InputError(f"The convention applies to NetKet's files; got a {suffix} file.")
    rbm = state.rbm
    if rbm.visible * rbm.hidden > MOST_EXPORTED_WEIGHTS and suffix != ".mpack":
        raise InputError(
            f"Expected at most {MOST_EXPORTED_WEIGHTS:,} entries in W; got {rbm.visible * rbm.hidden:,}. "
            "Export to .mpack, which keeps only the filters."
        )
    if suffix == ".npz":
        arrays = {"a": rbm.a, "b": rbm.b, "W": rbm.W, "sign_sites": rbm.sign_sites.astype(int)}
        sector = sector_arrays(rbm.sector, rbm.sites)
        save_arrays(path, KIND, VERSION, arrays | sector)
        return f"the arrays {', '.join([*arrays, *sector])}"
    if suffix == ".onnx":
        from spinloom.nqs.formats.onnx_model import log_amplitude_model

        content = log_amplitude_model(rbm).SerializeToString()
        holds = "a network from spins to log |Ψ|"
    else:
        spins = convention_named(convention)
        content, model = netket_files.pack(rbm, state.hamiltonian, spins)
        holds = f"the variables of {model}{_netket_sector(rbm, spins)}, on {spins.space}, "
        holds += f"for {matching_operator(state.hamiltonian)}"
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
    return holds


def _netket_sector(rbm: RBM, convention: Convention) -> str:
    if rbm.parities or (rbm.magnetisation is not None and convention.offset):
        return f" for the configurations of {rbm.sector} alone"
    if rbm.magnetisation is None:
        return ""
    return f" for total_sz={convention.scale * rbm.magnetisation / 2:zg}"


def import_notes(path: PathLike, hamiltonian: Hamiltonian, convention: str | None = None) -> list[str]:
    """What `import_state` had to assume about this file, and how to choose otherwise."""
    if Path(path).suffix.lower() == ".npz":
        return []
    notes = [f"The file is read as one for {convention_named(convention).space}. --convention chooses another."]
    if has_doubled_bonds(hamiltonian):
        notes.append(
            f"Some bonds of {hamiltonian.lattice} reach a site both ways round, and count twice. NetKet's lattices "
            "have them once, so its energies differ; --merge-bonds matches them."
        )
    return notes


def import_state(
    path: PathLike,
    hamiltonian: Hamiltonian,
    *,
    marshall: bool | None = None,
    group: PathLike | np.ndarray | None = None,
    magnetisation: int | None = None,
    convention: str | None = None,
    merge_bonds: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> State:
    """Read an RBM from another program, and sample its energy.

    NetKet's files do not say whether the operator hid the Marshall sign, nor over which group an `RBMSymm` ran. Left at
    None, both are detected. The name of the state's branch tells the reading, and the state has a doubt if the weights
    do not confirm the group.

    Args:
        path: NetKet's `RBM` or `RBMSymm` (.mpack), or arrays as `export` writes them (.npz).
        hamiltonian: The model that it was trained for.
        marshall: Whether the operator hid that sign.
        group: "translation", "space", "automorphism", "point", or any permutations of the sites, shaped
            (elements, sites), as an array or a data file.
        magnetisation: Its Σz. Where that is conserved, the default is the least possible.
        convention: What the network's inputs were: "spin" (the default, as of NetKet 3.16), "inverted" (before that,
            or with `inverted_ordering`) or "qubit".
        merge_bonds: Count once, as NetKet's lattices do, the bonds that a short period doubles.
        seed: One seed gives one result.
        progress: Is told how the work goes.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> description = nqs.export(state, "rbm.npz")
    >>> np.allclose(nqs.import_state("rbm.npz", state.hamiltonian).rbm.W, state.rbm.W)
    True
    """
    hamiltonian = Hamiltonian.of(hamiltonian)
    hamiltonian = with_merged_bonds(hamiltonian) if merge_bonds else hamiltonian
    source = check_readable(path)
    seed = whole_number("the seed", seed, 0)

    def rough_energy(rbm: RBM) -> Estimate:
        """Chains start in the classical order, and are not waited for: those of a misread state may never mix."""
        rbm = _in_sector(rbm, hamiltonian, magnetisation)
        order = classical_order(hamiltonian)
        spins = rbm.sector.random_spins(chain_count(rbm.sites), rbm.sites, np.random.default_rng(seed))
        if rbm.sector.contains(order[None])[0]:
            spins[:] = order
        sampler = rbm.sampler(hamiltonian)
        chains = start_chains(spins, np.random.SeedSequence(seed), sampler.chains_per_block)
        return measure_energy(sampler, chains, seed=seed, budget=_ROUGH_SAMPLES, rough=True, progress=progress)

    with serial_blas():
        if source.suffix.lower() != ".npz":
            arrays = convention_named(convention).to_z(_netket_arrays(source, hamiltonian))
            reading = trained_reading(arrays, hamiltonian, marshall, group, rough_energy)
        elif marshall is None and group is None and convention is None:
            reading = Reading("imported", _from_arrays(source, hamiltonian))
        else:
            raise InputError(
                f"The sign, the group and the convention apply to NetKet's files; {source} is an .npz file."
            )
        rbm = _in_sector(reading.rbm, hamiltonian, magnetisation)
        sampler = rbm.sampler(hamiltonian)
        energy = measure_energy(sampler, equilibrate(sampler, seed, progress), seed=seed, progress=progress)
    branch = Branch(reading.name, rbm, energy, reading.certain)
    exact = exact_energy(hamiltonian, rbm.magnetisation)
    return State(hamiltonian, (branch,), exact, seed, magnetisation=rbm.magnetisation)


def _from_arrays(source: Path, hamiltonian: Hamiltonian) -> RBM:
    arrays = load_arrays(source, KIND, VERSION)
    sites = hamiltonian.sites
    if "W" not in arrays:
        raise InputError(f"Expected an array W in {source}; found {', '.join(arrays) or 'none'}.")
    hidden = max(1, arrays["W"].size // sites)
    shapes = {"W": (sites, hidden), "a": (sites,), "b": (hidden,), "sign_sites": (sites,), "magnetisation": ()}
    shapes["parities"] = (np.size(arrays.get("parities", ())) // sites, sites)
    _check_arrays(source, arrays, shapes, hamiltonian)
    if not np.isin(arrays.get("sign_sites", 0), (0, 1)).all():
        raise InputError(f"Expected 0 or 1 in sign_sites of {source}; found {np.unique(arrays['sign_sites'])[:5]}.")
    sector = read_sector(arrays)
    if sector.parities and sector not in parity_sectors(hamiltonian):
        raise InputError(f"Expected parities in {source} that {hamiltonian} conserves.")
    rbm = RBM.of(arrays["W"], arrays.get("a"), arrays.get("b"), sign_sites=arrays.get("sign_sites"))
    return replace(rbm, magnetisation=sector.magnetisation, parities=sector.parities)


def _netket_arrays(source: Path, hamiltonian: Hamiltonian) -> dict[str, np.ndarray]:
    arrays = netket_files.read_parameters(source)
    sites = hamiltonian.sites
    features = max(1, arrays["W"].size // sites)
    symmetric = arrays["W"].ndim == 3
    shapes = {"W": (features, 1, sites), "a": (1,)} if symmetric else {"W": (sites, features), "a": (sites,)}
    _check_arrays(source, arrays, shapes | {"b": (features,)}, hamiltonian)
    return arrays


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
    checked = checked_sector(hamiltonian, hamiltonian.sites % 2 if sector is None else sector)
    return replace(rbm, magnetisation=checked.magnetisation)
