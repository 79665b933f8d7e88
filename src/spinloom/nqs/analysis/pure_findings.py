"""The ground state's observables from sums over samples of φ², with their errors and biases.

Diagonal observables are plain means. The others take the ratios of a wave function Ψ on those samples. That multiplies
each matrix element by cosh δ, where δ is the change of log φ/Ψ over its move, so the error is of second order in a
local quantity. The same error in H's own moves is known, from the mixed energy, and is divided out.
"""

import numpy as np

from spinloom.nqs.analysis.averaging import averaged
from spinloom.nqs.analysis.estimators import Quantities, Query
from spinloom.nqs.analysis.orders import observables
from spinloom.nqs.analysis.tallies import Findings, Tally
from spinloom.nqs.sampling.energy import ROUNDING
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.signs import sign_rotation
from spinloom.nqs.system.symmetry import Character


def pure_findings(
    whole: Tally, half: Tally, query: Query, sector: Sector, group: Character, left: float, relaxation: float
) -> Findings:
    """From the sums after the `whole` projection and after `half` of it. The share `left` of their drift is bias."""
    hamiltonian = query.hamiltonian
    with np.errstate(all="ignore"):
        means = averaged(whole.means(half), query, group)
        true_kinetic = means["mixed_energy"] - (means["energy"] - means["kinetic"])
        factor = np.nan_to_num(true_kinetic / means["kinetic"], nan=1).clip(0.5, 1.5)
        is_singlet = _is_singlet(hamiltonian, sector)
        rows = observables(_corrected(means, factor, query, is_singlet, relaxation), query)
        uncorrected = observables(_corrected(means, np.ones_like(factor), query, is_singlet, relaxation), query)
        rows["energy"] = uncorrected["energy"] = hamiltonian.constant + means["mixed_energy"][:, 0]
        biases = {}
        for name, each in rows.items():
            *from_blur, from_time = whole.drifts(each)
            biases[name] = np.hypot.reduce([*from_blur, left * from_time, abs(each[0] - uncorrected[name][0])])
        errors = {name: whole.error(each) for name, each in rows.items()}
    errors["energy"] = np.hypot(errors["energy"], ROUNDING * means["mixed_energy"][0, 0])
    return Findings({name: each[0] for name, each in rows.items()}, errors, biases, {})


def _flips_like_a_swap(query: Query, relaxation: float) -> float:
    """About how many single flips have the δ² of a swap of the region.

    An error of Ψ that joins neighbours enters a swap once for each bond that it cuts, and a flip once for each bond of
    its site. One that spans l sites is cut l times as often. l is taken as the distance that an excitation travels
    in the `relaxation` time, at a quarter of the highest excitation energy, within the smaller side of the cut.
    """
    assert query.region is not None
    hamiltonian = query.hamiltonian
    size = len(query.region)
    inside = np.isin(query.bonds, query.region)
    bonds_per_site = max(1, inside.size) / hamiltonian.sites
    at_edge = np.count_nonzero(inside[:, 0] != inside[:, 1]) / bonds_per_site
    span = max(1, relaxation * hamiltonian.excitation_energy / 4)
    return float(min(at_edge * span, size, hamiltonian.sites - size))


def _is_singlet(hamiltonian: Hamiltonian, sector: Sector) -> bool:
    """Lieb and Mattis (J. Math. Phys. 3, 749): with two equal sublattices, the lowest level of Σz = 0 is a singlet."""
    rotation = sign_rotation(hamiltonian)
    is_balanced = rotation is not None and 2 * rotation.sum() == hamiltonian.sites
    is_pairwise = hamiltonian.lengths.max() == 2
    return is_balanced and is_pairwise and sector.magnetisation == 0 and hamiltonian.is_isotropic


def _corrected(means: Quantities, factor: np.ndarray, query: Query, is_singlet: bool, relaxation: float) -> Quantities:
    """Divide out cosh δ. `factor` does so for a move of H, and δ² grows as the number of spins that a move flips."""
    connections = query.hamiltonian.connections
    per_spin = factor ** (1 / np.average(connections.lengths, weights=connections.sizes))
    found = dict(means)
    if query.operators:
        found["operators_moved"] = means["operators_moved"] * per_spin**query.spins_flipped
    if query.region is None:
        return found
    is_other = np.arange(connections.sites) != (query.origin or 0)
    found["x"] = means["x"] * per_spin
    found["purity"] = means["purity"] * per_spin ** _flips_like_a_swap(query, relaxation)
    found["bond_energy_moved"] = means["bond_energy_moved"] * factor
    return found | {
        name: means["zz"] if is_singlet else means[name] * per_spin ** (2 * is_other) for name in ("xx", "yy")
    }
