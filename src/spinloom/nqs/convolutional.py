"""An example of a PyTorch wave function: two convolutions over a lattice. It needs the `torch` extra."""

from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError, import_extra, whole_number
from spinloom.nqs.analysis.weight_profile import Weights, weights
from spinloom.nqs.state import Branch, State
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.wavefunctions.rbm.machine import RBM

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

_GAIN = 4  # Takes the z of random weights to about 1, so that the complex terms start with phases of their own.


class Convolutional(torch.nn.Module):
    """log Ψ = readout(Σ_cells gelu(z)), with z = second(gelu(first(s))). Periodic translations leave it as it is.

    A complex one multiplies Ψ by Σ e^(a + ib), over the cells and the pairs (a, b) of channels of z. Such terms can
    cancel, and so change the sign of Ψ. A phase that is only added to log Ψ tends to keep the signs it starts from.

    Args:
        lattice: A named one, such as "square:4x4" or a Hamiltonian's `lattice`. The sites of a cell are its channels.
        channels: Of each layer.
        width: Of the filters along each axis, in cells. By default 7 on a chain, and else 3.
        is_complex: Whether Ψ has a phase, as a model with a sign problem needs. The weights are real either way.

    >>> convolutional.Convolutional("chain:6")(torch.ones(5, 6)).shape
    torch.Size([5])
    """

    def __init__(
        self, lattice: Lattice | str, channels: int = 8, width: int | None = None, *, is_complex: bool = False
    ) -> None:
        super().__init__()
        self.lattice = lattice = Lattice.parse(lattice)
        if lattice.kind == "graph":
            raise InputError(f"Expected a named lattice for a convolution; got the {lattice}.")
        dimensions = len(lattice.shape)
        channels = whole_number("the number of channels", channels, 2 if is_complex else 1)
        width = (7 if dimensions == 1 else 3) if width is None else whole_number("the width of a filter", width)
        convolution: Any = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)[dimensions - 1]
        size = tuple(min(width, length) if lattice.periodic else width for length in lattice.shape)
        mode = "circular" if lattice.periodic else "zeros"
        self.first = convolution(lattice.sites_per_cell, channels, size, padding="same", padding_mode=mode)
        self.second = convolution(channels, channels, size, padding="same", padding_mode=mode)
        self.readout = torch.nn.Linear(channels, 1, bias=False)
        self.is_complex = is_complex

    def forward(self, spins: torch.Tensor) -> torch.Tensor:
        """log Ψ, shaped (rows,), of `spins` z = ±1, shaped (rows, sites)."""
        cells = spins.reshape(len(spins), *self.lattice.shape, -1).movedim(-1, 1)
        z = self.second(torch.nn.functional.gelu(self.first(cells))).flatten(2)
        logarithm: torch.Tensor = self.readout(torch.nn.functional.gelu(z).sum(2))[:, 0]
        if not self.is_complex:
            return logarithm
        pairs = z.shape[1] // 2
        sizes = torch.exp(_GAIN * z[:, :pairs])
        phases = _GAIN * z[:, -pairs:]
        total = torch.complex((sizes * phases.cos()).sum((1, 2)), (sizes * phases.sin()).sum((1, 2)))
        return logarithm + total.log()


def first_layer(state: State) -> Weights:
    """The first filters of a trained network, aligned as `nqs.weights` aligns an RBM's.

    Args:
        state: It holds a `Convolutional` network, on a periodic lattice with one site a cell.

    >>> state = nqs.train(nqs.tfi("chain:6"), network=convolutional.Convolutional("chain:6"), steps=2)
    >>> convolutional.first_layer(state).dataset.profile.shape
    (4,)
    """
    network = state.network
    lattice = state.hamiltonian.lattice
    if not isinstance(network, Convolutional):
        raise InputError(f"Expected a state that holds a Convolutional network; got one with {state.wave_function}.")
    if not lattice.periodic or lattice.sites_per_cell > 1:
        raise InputError(f"Expected a periodic lattice with one site a cell; got the {lattice}.")
    filters = network.first.weight[:, 0].numpy(force=True)
    beyond = np.subtract(lattice.shape, filters.shape[1:])
    rbm = RBM.of(np.pad(filters, [(0, 0), *((0, cells) for cells in beyond)]), translation=True)
    return weights(state, Branch("first layer", rbm, state.energy, converged=True))
