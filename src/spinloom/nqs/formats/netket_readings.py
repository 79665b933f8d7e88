"""What a NetKet file leaves unsaid: the sign rule of the operator, and the group of an `RBMSymm`.

Trained weights lie at a minimum of the energy, and have a low variance, only when they are read rightly.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.estimates import Estimate
from spinloom.core.files import PathLike
from spinloom.nqs.formats import netket_groups
from spinloom.nqs.formats.netket_conventions import default_sign_sites, marshall_sites
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.wavefunctions.rbm.machine import RBM

_CLEARLY_LOWER_VARIANCE = 3  # Times lower. A trained state that is misread has many times its own variance.
_MOST_WEIGHTS_TRIED = 2**20


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to read a file. It is not `certain` if its group is only a guess."""

    name: str
    rbm: RBM
    certain: bool = True


def trained_reading(
    arrays: Mapping[str, np.ndarray],
    hamiltonian: Hamiltonian,
    marshall: bool | None,
    group: PathLike | np.ndarray | None,
    rough_energy: Callable[[RBM], Estimate],
) -> Reading:
    """Read the arrays as `marshall` and `group` say, and detect either where it is None."""
    kernel = arrays["W"]
    a = arrays.get("a")
    b = arrays.get("b")
    lattice = hamiltonian.lattice
    energy = cache(rough_energy)
    rules = _sign_rules(hamiltonian, marshall)

    def signed(name: str, rbm: RBM) -> Reading:
        """NetKet's default sign, unless the other is lower in energy and far lower in variance."""
        usual, *others = (Reading(name + rule, replace(rbm, sign_sites=sites)) for rule, sites in rules.items())
        for other in others:
            first = energy(usual.rbm)
            second = energy(other.rbm)
            if second.mean < first.mean and _CLEARLY_LOWER_VARIANCE * second.variance < first.variance:
                return other
        return usual

    def over(each: netket_groups.Group) -> Reading:
        return signed(f"NetKet RBMSymm, {each.name}", each.rbm(kernel, a, b, lattice))

    if kernel.ndim == 2:
        if group is not None:
            raise InputError("A group applies to NetKet's RBMSymm; this file holds a plain RBM.")
        return signed("NetKet RBM", RBM.of(kernel, a, b))
    if group is not None:
        return over(netket_groups.given_group(group, lattice))
    tried = []
    for each in _usual_groups(lattice, kernel.size):
        tried.append(over(each))
        if _is_at_minimum(tried[-1].rbm, energy):
            return tried[-1]
    return replace(tried[0], certain=False)


def _sign_rules(hamiltonian: Hamiltonian, marshall: bool | None) -> dict[str, np.ndarray]:
    """The sign sites that the operator may have hidden, by what each adds to a name, with NetKet's default first."""
    lattice = hamiltonian.lattice
    sublattice = marshall_sites(lattice)
    usual = bool(default_sign_sites(hamiltonian).any())
    if marshall and not sublattice.any():
        raise InputError(f"The Marshall sign needs two sublattices, which {lattice} does not have.")
    if marshall is not None:
        rules = [marshall]
    elif sublattice.any() and (hamiltonian.connections.lengths > 1).any():
        rules = [usual, not usual]
    else:
        rules = [False]
    return {", Marshall sign" if rule else "": sublattice & rule for rule in rules}


def _usual_groups(lattice: Lattice, weights: int) -> Iterator[netket_groups.Group]:
    """The distinct named groups, the likeliest first, but for those that are too large to try."""
    seen = set()
    for name in netket_groups.NAMES if lattice.periodic else ("automorphism", "translation"):
        with suppress(InputError):
            group = netket_groups.given_group(name, lattice)
            size = len(group.permutations)
            if (size, group.translation) not in seen and (size == 1 or size * weights <= _MOST_WEIGHTS_TRIED):
                seen.add((size, group.translation))
                yield group


def _is_at_minimum(rbm: RBM, energy: Callable[[RBM], Estimate]) -> bool:
    """Whether weaker and stronger weights, as of a group of half or twice the size, are both clearly worse."""
    own = energy(rbm)
    others = (energy(rbm.with_weights(math.sqrt(size) * rbm.weights)) for size in (0.5, 2))
    return all(other.mean > own.mean and other.variance > 2 * own.variance for other in others)
