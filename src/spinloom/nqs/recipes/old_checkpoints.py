"""Checkpoints of format 1, which held one race of plain RBMs under a digest of the model and the starts."""

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csgraph

from spinloom.nqs.system.connections import single_flips
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.training.checkpoint import Entry
from spinloom.nqs.training.descent import Descent

if TYPE_CHECKING:
    from spinloom.nqs.recipes.plain_rbm import PlainRBM


def migrate(entry: Entry, recipe: "PlainRBM", sectors: list[Sector]) -> list[Descent]:
    """Put the file's race into `entry`, and return the descents that it belongs to. That of another run is refused."""
    arrays, descents = entry.checkpoint.unread or {}, []
    hashed, terms = hashlib.sha256(), _terms(recipe.hamiltonian)
    for sector in sectors:
        for index, descent in enumerate(recipe.descents(sector)):
            family = descent.plan.family
            for array in (*terms, family.origin.weights.round(6)):  # type: ignore[attr-defined]
                hashed.update(array.tobytes())
            hashed.update(repr((descent.plan.name, family.size, recipe.samples, (recipe.seed, index))).encode())
            descents.append(descent)
    if str(arrays.get("settings")) != hashed.hexdigest():
        raise entry.checkpoint.refusal()
    parts = [
        {name.partition("_")[2]: value for name, value in arrays.items() if name.startswith(f"{index}_")}
        for index in range(len(descents))
    ]
    entry.keep([part | {"kept": part.pop("tanh")} for part in parts])
    entry.checkpoint.unread = None
    return descents


def _terms(hamiltonian: Hamiltonian) -> tuple[np.ndarray, ...]:
    """The arrays that stood for the model: its moves, their elements, its z z bonds in runs, and its fields along z."""
    bonds, z = hamiltonian.bonds, hamiltonian.fields("Z")
    zz, exchange = (hamiltonian.couplings(letter).toarray()[*bonds.T] for letter in "ZX")
    ends, elements = bonds[exchange != 0], 2 * exchange[exchange != 0]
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
