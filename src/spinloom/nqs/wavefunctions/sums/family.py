"""A projected sum as a family: the parameters of all its factors as one vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.jacobians import Jacobian, StoredJacobian
from spinloom.nqs.wavefunctions.protocol import Rows, Sampler
from spinloom.nqs.wavefunctions.sums.projected import Projected
from spinloom.nqs.wavefunctions.sums.sampler import MixtureSampler


@dataclass(frozen=True)
class ProjectedFamily:
    """Beside a real factor, a complex one counts its real and imaginary parts as parameters of their own."""

    origin: Projected
    weight_per_unit = 1.0

    @cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(complex if all(np.iscomplexobj(each.parameters) for each in self.origin.factors) else float)

    @property
    def size(self) -> int:
        return sum(self._sizes)

    @cached_property
    def _sizes(self) -> list[int]:
        return [each.parameters.nbytes // self.dtype.itemsize for each in self.origin.factors]

    def at(self, position: np.ndarray) -> Projected:
        changes = np.split(position, np.cumsum(self._sizes)[:-1])
        factors = (
            each.with_parameters(each.parameters + change.view(each.parameters.dtype).reshape(each.parameters.shape))
            for each, change in zip(self.origin.factors, changes, strict=True)
        )
        return replace(self.origin, factors=tuple(factors))

    def sampler(self, hamiltonian: Hamiltonian, position: np.ndarray) -> Sampler:
        return MixtureSampler(hamiltonian, self.at(position), for_gradient=True)

    def jacobian(self, rows: Sequence[Rows], roots: np.ndarray | None = None) -> Jacobian:
        samples = sum(len(piece[0]) for piece in rows)
        joined = np.empty((samples, self.size), np.complex64 if self.origin.is_complex else np.float32)
        by_factor = np.split(joined, np.cumsum(self._sizes)[:-1], axis=1)
        for columns, parts in zip(by_factor, zip(*rows, strict=True), strict=True):
            if columns.shape[1] == parts[0].shape[1]:
                np.concatenate(parts, out=columns)
            else:
                np.concatenate(parts, out=columns[:, ::2])
                columns[:, 1::2] = 1j * columns[:, ::2]
        return StoredJacobian(joined, roots, real_parameters=self.dtype.kind == "f")

    def excess(self, position: np.ndarray) -> float:
        return 0.0
