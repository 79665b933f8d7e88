"""Checkpoints of format 1, which held one race of plain RBMs under a digest of the model and the starts.

They hold each descent's distance from its first weights, so those are made again here, with the numbers of that time.
"""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csgraph

from spinloom.nqs.recipes.starts import Start, phase_patterns, starts
from spinloom.nqs.system.connections import single_flips
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.training.checkpoint import Checkpoint, Entry
from spinloom.nqs.training.descent import Descent
from spinloom.nqs.training.stopping import Status

if TYPE_CHECKING:
    from spinloom.nqs.recipes.plain_rbm import PlainRBM

_RECORD = "format-1"  # The entry that says which descents a migrated race has.
_MOST_SITES_FOR_TRIALS = 20
_FURTHER_TRIALS = 3
_IMAGINARY_LENGTH = 0.6
_FEWEST_SITES_FOR_CELLS = 32
_CELL_NOISE = 0.35
_PEAK = 0.55
_SHOULDERS = 0.4
_CELLS_THAT_GO_ON = 3  # As dense RBMs they cost many times more, and there may be dozens.


@dataclass(frozen=True)
class _Cell:
    """Dense weights that were tied by the `translations`, permutations shaped (translations, sites)."""

    translations: np.ndarray

    def repeated(self, filters: np.ndarray) -> np.ndarray:
        """W[g(i), (f, g)] = w_fi."""
        return np.ascontiguousarray(filters[:, self.translations.argsort(axis=1)].reshape(-1, filters.shape[1]).T)

    def untied(self, vector: np.ndarray) -> np.ndarray:
        """A position, direction or gradient in the dense family with biases. Both bases are orthonormal."""
        count, sites = self.translations.shape
        return np.pad(self.repeated(vector.reshape(sites, -1).T) / np.sqrt(count), (0, 1)).ravel()


def is_old(checkpoint: Checkpoint) -> bool:
    """Whether the run was begun in format 1."""
    return checkpoint.unread is not None or _RECORD in checkpoint.entries


def migrate(entry: Entry, recipe: "PlainRBM", sectors: list[Sector]) -> list[Descent]:
    """Return the descents of an old race, having put it into `entry` the first time. Another run's is refused."""
    record = Entry(entry.checkpoint, _RECORD)
    arrays = entry.checkpoint.unread
    if arrays is None:
        found = _old_starts(recipe, record.parts[0]["magnetisations"].tolist())
        return [recipe.descent(*found[place][:2]) for place in record.parts[0]["begun"]]
    parts = [
        {name.partition("_")[2]: value for name, value in arrays.items() if name.startswith(f"{place}_")}
        for place in range(sum(name.endswith("_status") for name in arrays))
    ]
    if not parts or any(part["spins"].shape[1] != recipe.hamiltonian.sites for part in parts):
        raise entry.checkpoint.refusal()
    # Where they were searched for, today's search need not find the same sectors.
    magnetisations = list(dict.fromkeys(int(part["spins"][0].sum()) for part in parts))
    found = _old_starts(recipe, magnetisations)
    is_other_sector = len(sectors) == 1 and sectors[0].magnetisation not in (None, *magnetisations)
    if is_other_sector or str(arrays.get("settings")) != _settings(recipe, found):
        raise entry.checkpoint.refusal()
    begun = [place for place, part in enumerate(parts) if part["status"] != "waiting"]
    descents = [recipe.descent(*found[place][:2]) for place in begun]
    tied = []
    for place, descent in zip(begun, descents, strict=True):
        part = parts[place] | {"kept": parts[place]["tanh"]}
        if cell := found[place][2]:
            part = _untied(part, cell, descent)
            tied.append(descent)
        descent.restore(part)
    for descent in sorted(tied, key=lambda each: sum(each.trace.late_energy()))[_CELLS_THAT_GO_ON:]:
        descent.status = Status.BEATEN
    entry.keep([descent.arrays() for descent in descents])
    record.keep([{"magnetisations": np.array(magnetisations), "begun": np.array(begun)}])
    entry.checkpoint.unread = None
    return descents


def _untied(part: dict[str, Any], cell: _Cell, descent: Descent) -> dict[str, Any]:
    """A cell's descent as a dense one, which has more chains."""
    fresh = descent.arrays()
    return part | {
        "position": cell.untied(part["position"]),
        "direction": cell.untied(part["direction"]),
        "stretches": np.apply_along_axis(cell.untied, -1, part["stretches"]),
        "spins": np.resize(part["spins"], fresh["spins"].shape),
        "kept": np.empty(0),
        "streams": fresh["streams"],
    }


def _old_starts(recipe: "PlainRBM", magnetisations: list[int]) -> list[tuple[Start, int, _Cell | None]]:
    """Each start, with its number within its sector and any cell that tied its weights."""
    sectors = map(Sector, magnetisations) if recipe.hamiltonian.conserves_magnetisation else [Sector()]
    return [
        (start, index, cell) for sector in sectors for index, (start, cell) in enumerate(_in_sector(recipe, sector))
    ]


def _in_sector(recipe: "PlainRBM", sector: Sector) -> Iterator[tuple[Start, _Cell | None]]:
    hamiltonian = recipe.hamiltonian
    ansatz = recipe.ansatz
    rng = np.random.default_rng(recipe.seed)
    if recipe.start:
        yield Start.saved(recipe.start, hamiltonian, ansatz, sector, rng), None
        return
    usual = starts(hamiltonian, ansatz, sector, rng)
    is_free = ansatz.is_complex and ansatz.biases and not ansatz.translation
    is_large_plane = hamiltonian.sites >= _FEWEST_SITES_FOR_CELLS and len(hamiltonian.lattice.shape) == 2
    had_cells = sector.magnetisation == 0 and is_free and is_large_plane and hamiltonian.translation_invariant
    if had_cells and (cells := _cells(hamiltonian.lattice)):
        yield from _repeating_starts(recipe, usual, cells)
        return
    yield from ((start, None) for start in usual)
    if ansatz.is_complex and not sector.is_free and hamiltonian.sites <= _MOST_SITES_FOR_TRIALS:
        first = usual[0].family.origin
        for _ in range(_FURTHER_TRIALS):
            real, imaginary = _IMAGINARY_LENGTH / np.sqrt(first.visible) * rng.normal(size=(2, *first.weights.shape))
            yield Start.of(usual[-1].name, first.with_weights(0.1 * real + 1j * imaginary), ansatz.biases), None


def _cells(lattice: Lattice) -> list[_Cell]:
    """Each group of the steps r with q·r = 0 modulo 2 or 3, for a wave vector q that fits the lattice."""
    found = []
    for kinds in (2, 3):
        for wave in itertools.product(range(kinds), repeat=2):
            if next(filter(None, wave), 0) == 1 and not (np.multiply(wave, lattice.shape) % kinds).any():
                moved = lattice.cells[lattice.cells @ wave % kinds == 0, None] + lattice.cells
                found.append(_Cell(np.ravel_multi_index(tuple(moved.T), lattice.shape, mode="wrap").T))
    return found


def _repeating_starts(recipe: "PlainRBM", usual: list[Start], cells: list[_Cell]) -> list[tuple[Start, _Cell | None]]:
    """Each phase pattern in each cell, with and without peaks, and a free RBM that took over from the best."""
    sites = recipe.hamiltonian.sites
    zz = recipe.hamiltonian.couplings("Z")
    strength = abs(zz).sum(axis=1).max()
    peaks = _PEAK * np.eye(sites) - _SHOULDERS * zz.toarray() / strength if strength else 0
    rng = np.random.default_rng(recipe.seed)
    patterns = phase_patterns(recipe.hamiltonian, True, rng)
    found: list[tuple[Start, _Cell | None]] = []
    for start, has_peaks, cell in itertools.product(usual[: len(patterns)], (True, False), cells):
        rbm = start.family.origin
        real, imaginary = _CELL_NOISE / np.sqrt(sites) * rng.normal(size=(2, *rbm.weights.shape))
        weights = real + 1j * imaginary
        weights[:, :sites] += has_peaks * peaks
        in_first_cell = np.resize(cell.translations.min(axis=0) == np.arange(sites), rbm.hidden)
        name = f"{start.name}, cell of {sites // len(cell.translations)}"
        found.append((Start.of(name, rbm.with_weights(cell.repeated(weights[:, in_first_cell].T)), True), cell))
    return [*found, (Start.of("Σz = 0, freed", found[0][0].family.origin, True), None)]


def _settings(recipe: "PlainRBM", found: list[tuple[Start, int, _Cell | None]]) -> str:
    hashed = hashlib.sha256()
    terms = _terms(recipe.hamiltonian)
    for start, index, cell in found:
        weights = start.family.origin.weights
        size = weights.size // len(cell.translations) if cell else start.family.size
        for array in (*terms, weights.round(6)):
            hashed.update(array.tobytes())
        hashed.update(repr((start.name, size, recipe.samples, (recipe.seed, index))).encode())
    return hashed.hexdigest()


def _terms(hamiltonian: Hamiltonian) -> tuple[np.ndarray, ...]:
    """The arrays that stood for the model: its moves, their elements, its z z bonds in runs, and its fields along z."""
    bonds = hamiltonian.bonds
    z = hamiltonian.fields("Z")
    zz, exchange = (hamiltonian.couplings(letter).toarray()[*bonds.T] for letter in "ZX")
    ends = bonds[exchange != 0]
    elements = 2 * exchange[exchange != 0]
    if hamiltonian.conserves_magnetisation:
        ports = np.unique(csgraph.connected_components(hamiltonian.couplings("X") != 0)[1], return_index=True)[1]
        ends = np.vstack([ends, np.column_stack([ports[:-1], ports[1:]])])
        elements = np.append(elements, np.zeros(len(ports) - 1))
    else:
        ends = np.vstack([single_flips(hamiltonian.sites), ends])
        elements = np.append(hamiltonian.fields("X"), elements)
    order = np.lexsort((bonds[:, 0], bonds[:, 1] - bonds[:, 0]))
    starts = np.flatnonzero((np.diff(bonds[order], axis=0, prepend=-2) != 1).any(axis=1))
    runs = np.column_stack([bonds[order][starts], np.diff(starts, append=len(bonds))])
    return ends, elements, runs, zz[order], z if z.any() else np.empty(0)
