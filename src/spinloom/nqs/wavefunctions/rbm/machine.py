"""The restricted Boltzmann machine as a wave function (Carleo and Troyer, Science 355, 602)."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Parities, Sector
from spinloom.nqs.wavefunctions.metropolis import UnitTables, unit_ratios
from spinloom.nqs.wavefunctions.protocol import Sampler

if TYPE_CHECKING:
    from spinloom.nqs.wavefunctions.rbm.shortcuts import RBMShortcuts


@dataclass(frozen=True, eq=False, repr=False)
class RBM:
    """Ψ(s) = Π_{i in sign_sites} s_i · exp(Σ a_i s_i) · Π_j 2 cosh θ_j, with θ_j = b_j + Σ_i W_ij s_i and s_i = ±1.

    `a`, `b` and `weights` are all real or all complex. Build one with `of`.

    Attributes:
        a: The visible biases, shaped (N,).
        b: The hidden biases, shaped (M,).
        weights: W itself, (N, M), unless `translation` is set.
        translation: Whether `weights` holds alpha filters shaped like the lattice, `(alpha, *shape)`, with
            W[i, f·N + j] = weights[f, i - j].
        sign_sites: A mask of the sites whose spins multiply Ψ, shaped (N,).
        magnetisation: If given, Ψ vanishes unless Σs equals it.
        parities: Pairs of some sites and the product of their spins, outside which Ψ vanishes.

    >>> rbm = nqs.RBM.of(np.zeros((1, 8)), translation=True)
    >>> rbm
    8 visible and 8 hidden units, translation-invariant, real, no biases
    >>> rbm.W.shape
    (8, 8)
    """

    a: np.ndarray
    b: np.ndarray
    weights: np.ndarray
    translation: bool
    sign_sites: np.ndarray
    magnetisation: int | None = None
    parities: Parities = ()

    @classmethod
    def of(
        cls,
        weights: np.ndarray,
        a: np.ndarray | None = None,
        b: np.ndarray | None = None,
        *,
        translation: bool = False,
        sign_sites: np.ndarray | None = None,
        magnetisation: int | None = None,
        parities: Parities = (),
    ) -> "RBM":
        """Build an RBM, with zeros for what is left out.

        Args:
            weights: W, shaped (sites, hidden units), or with `translation` the filters, `(alpha, *lattice.shape)`.
            a: The visible biases: one, or one for each site.
            b: The hidden biases: one for each hidden unit, or for each filter.
            translation: Whether each filter stands for all its translations.
            sign_sites: A mask of the sites whose spins multiply Ψ, as in Marshall's sign.
            magnetisation: The Σz outside which Ψ vanishes.
            parities: Pairs of some sites and the product of their spins, outside which Ψ vanishes.
        """
        weights = np.asarray(weights)
        visible, hidden = (weights[0].size, weights.size) if translation else weights.shape
        a = np.zeros(visible) if a is None else np.broadcast_to(a, visible)
        b = np.zeros(hidden) if b is None else np.repeat(b, hidden // np.size(b))
        dtype = np.result_type(weights, a, b, float)
        signs = np.zeros(visible, bool) if sign_sites is None else np.asarray(sign_sites, bool)
        return cls(a.astype(dtype), b.astype(dtype), weights.astype(dtype), translation, signs, magnetisation, parities)

    @property
    def sites(self) -> int:
        """N, the number of spins."""
        return self.a.size

    @property
    def sector(self) -> Sector:
        """The `magnetisation` and the `parities` together."""
        return Sector(self.magnetisation, self.parities)

    @property
    def visible(self) -> int:
        """N, the number of visible units."""
        return self.a.size

    @property
    def hidden(self) -> int:
        """M, the number of hidden units."""
        return self.b.size

    @property
    def is_complex(self) -> bool:
        """Whether its parameters are complex."""
        return self.weights.dtype.kind == "c"

    @property
    def has_biases(self) -> bool:
        """Whether any of `a` and `b` is not zero."""
        return bool(self.a.any() or self.b.any())

    @property
    def W(self) -> np.ndarray:
        """The full coupling matrix, (N, M)."""
        return self.spread(self.weights)

    def with_weights(self, weights: np.ndarray) -> "RBM":
        """The same RBM with other `weights`, shaped as its own."""
        return RBM(self.a, self.b, weights, self.translation, self.sign_sites, self.magnetisation, self.parities)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Lay out `values`, one for each weight, as W is laid out."""
        return values.take(_filter_index(values.shape)) if self.translation else values

    def log_amplitude(self, spins: np.ndarray) -> np.ndarray:
        """log Ψ of each row of `spins`, without the sign and the sector. It is finite for any weights."""
        result: np.ndarray = spins @ self.a + log_2cosh(spins @ self.W + self.b).sum(axis=-1)
        return result

    def sign(self, spins: np.ndarray) -> np.ndarray:
        """The product of the spins on `sign_sites`, for each row of `spins`."""
        result: np.ndarray = spins[..., self.sign_sites].prod(axis=-1)
        return result

    def log_values(self, spins: np.ndarray) -> np.ndarray:
        """log Ψ of each row of `spins`, with iπ for a negative sign."""
        return np.asarray(self.log_amplitude(spins) + 1j * np.pi * (self.sign(spins) < 0))

    def ratios(self, spins: np.ndarray, links: Links) -> np.ndarray:
        """Ψ(moved)/Ψ for each of the `links` from the rows of `spins`."""
        return unit_ratios(self.tables, np.ascontiguousarray(spins, np.float32), links)

    def sampler(self, hamiltonian: Hamiltonian) -> Sampler:
        """The fastest sampler of its energy under `hamiltonian`."""
        from spinloom.nqs.wavefunctions.rbm.families import fastest_sampler

        return fastest_sampler(hamiltonian, self)

    @cached_property
    def shortcuts(self) -> "RBMShortcuts":
        """Quicker ways to the ratios that measurements need."""
        from spinloom.nqs.wavefunctions.rbm.shortcuts import RBMShortcuts

        return RBMShortcuts(self)

    @cached_property
    def tables(self) -> UnitTables:
        """For moves of any number of spins."""
        return UnitTables.of(self.a[None], self.b[None], self.W[None], self.sign_sites)

    def __repr__(self) -> str:
        traits = [
            f"{self.visible} visible and {self.hidden} hidden units",
            "translation-invariant" if self.translation else "dense",
            "complex" if self.is_complex else "real",
            "with biases" if self.has_biases else "no biases",
        ]
        return ", ".join(traits if self.sector.is_free else [*traits, str(self.sector)])


@lru_cache(maxsize=2)
def _filter_index(shape: tuple[int, ...]) -> np.ndarray:
    """Where W[i, f·N + j] stands among filters of this shape."""
    cells = np.indices(shape[1:], np.int32).reshape(len(shape) - 1, -1)
    differences = tuple(axis[:, None, None] - axis for axis in cells)
    return np.ravel_multi_index((np.arange(shape[0])[:, None], *differences), shape, mode="wrap").reshape(
        cells.shape[1], -1
    )


def log_2cosh(x: np.ndarray) -> np.ndarray:
    """log(2 cosh x) = x + log(1 + e^(-2x)), taken for the sign of x that cannot overflow."""
    x = np.where(x.real < 0, -x, x)
    result: np.ndarray = x + np.log1p(np.exp(-2 * x))
    return result
