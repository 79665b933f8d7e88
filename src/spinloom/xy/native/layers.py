"""PyTorch layers that compute with the spin equation, and wire themselves into a graph."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError, import_extra, whole_number
from spinloom.xy.blocks import ACTIVATION_COUPLING
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.machine.hardware import IDEAL, Hardware

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

_SOFTENING = 0.1  # Added to |S|² in the gradient of arg S, in units of a spin's initial constant.


class _Settle(torch.autograd.Function):
    """arg(x + iy), with a gradient that stays bounded where the sum vanishes, so that one sample cannot rule a step."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x, y)
        return torch.atan2(y, x)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, y = context.saved_tensors
        scaled = gradients[0] / (x * x + y * y + _SOFTENING)
        return -scaled * y, scaled * x


class Layer(torch.nn.Module):
    """A layer of spins. A `Network` sets its `hardware`; in another model, set it by hand."""

    hardware: Hardware = IDEAL
    shortfall: torch.Tensor | float = 0.0  # How far the last training batch fell below twice the hardware's margin.

    def wire(self, builder: GraphBuilder, spins: np.ndarray) -> np.ndarray:
        """Add the layer's spins, given the numbers of those before it in the shape of one sample."""
        raise NotImplementedError

    def _disturbed(self, phase: torch.Tensor, x: torch.Tensor, y: torch.Tensor, total: Any) -> torch.Tensor:
        """Add the noise of spins that settled on x + iy through couplings of the `total` strength."""
        hardware = self.hardware
        if not self.training:
            return phase
        spread: Any = hardware.phase_noise
        if hardware.min_margin or hardware.drive_noise:
            margin = torch.sqrt(x * x + y * y + 1e-12) / total
            spread = torch.sqrt(spread**2 + hardware.drive_noise**2 / margin + 1e-24)
            if hardware.min_margin:
                self.shortfall = torch.relu(2 - margin / hardware.min_margin).square().flatten(1).sum(1).mean()
        return phase + spread * torch.randn_like(phase) if hardware.phase_noise or hardware.drive_noise else phase


class Weighted(Layer):
    """θ = arg(Σ a e^{iθ_source} + c), with real weights a and a complex constant c.

    The trained `bias` is the mean of the sum, from which c follows by way of the mean source. Training c itself would
    be ill-conditioned: sources near one phase add up to a large number that c has to cancel.
    """

    mean_source: torch.Tensor

    def __init__(self, shape: tuple[int, ...], groups: int = 1) -> None:
        super().__init__()
        self.groups = groups
        self.weight = torch.nn.Parameter(torch.randn(shape) / math.sqrt(math.prod(shape[1:])))
        # Neurons that rest at different phases see the even part of each other's response as well as the odd part.
        rest = 2 * torch.rand(shape[0]) - 1
        self.bias = torch.nn.Parameter(torch.stack([rest.cos(), rest.sin()]))
        self.register_buffer("mean_source", torch.zeros(2, shape[1] * groups))

    def forward(self, phase: torch.Tensor) -> torch.Tensor:
        """The phases of this layer from each `phase` of the one before, with samples along the first axis."""
        parts = (phase.cos(), phase.sin())
        mean = self.mean_source
        if self.training:
            mean = torch.stack([part.mean([0, *range(2, phase.dim())]) for part in parts])
            self.mean_source.lerp_(mean.detach(), 0.1)
        weight, constant = self.couplings(mean)
        if self.training and self.hardware.coupling_disorder:
            weight, constant = (
                v + self.hardware.coupling_disorder * v * torch.randn_like(v) for v in (weight, constant)
            )
        x, y = (self._add_up(part, weight, offset) for part, offset in zip(parts, constant, strict=True))
        total = weight.abs().flatten(1).sum(1) + constant.abs().sum(0)
        settled = _Settle.apply(x, y)  # type: ignore[no-untyped-call]
        return self._disturbed(settled, x, y, total.view(-1, *[1] * (phase.dim() - 2)))

    def start_as_outputs(self) -> None:
        """Start small, and at the phase 0 that outputs are read from."""
        self.weight.data *= 0.3
        self.bias.data[0] = 1
        self.bias.data[1] = 0

    def couplings(self, mean_source: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights, and the constants as (real, imaginary), in steps that the hardware can set."""
        rows = self.weight.flatten(1)
        steps = self.hardware.coupling_steps
        step = rows.detach().abs().amax(1) / steps if steps else None
        weight = (rows if step is None else _rounded(rows, step[:, None])).view_as(self.weight)
        by_channel = weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1], -1).sum(3)
        mean_sum = torch.einsum("goc,pgc->pgo", by_channel, mean_source.view(2, self.groups, -1))
        constant = self.bias - mean_sum.reshape(2, -1)
        return weight, constant if step is None else _rounded(constant, step)

    def wire(self, builder: GraphBuilder, spins: np.ndarray) -> np.ndarray:
        weight, constant = (value.detach().numpy() for value in self.couplings(self.mean_source))
        windows = self._windows(spins)
        channels = []
        for channel, row in enumerate(weight):
            sources = windows[channel * self.groups // len(weight)]
            added = builder.combine(sources.reshape(-1, row.size), row.ravel(), complex(*constant[:, channel]))
            channels.append(added.reshape(sources.shape[:-1]))
        return np.stack(channels)

    def _add_up(self, part: torch.Tensor, weight: torch.Tensor, constant: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def _windows(self, spins: np.ndarray) -> np.ndarray:
        """The sources of each neuron, shaped (groups, *positions, fan-in)."""
        raise NotImplementedError


class Dense(Weighted):
    """Spins that each read all the spins before them, flattened.

    Args:
        in_features: The number of spins before them.
        out_features: Their own number.

    >>> native.Dense(4, 2)(torch.zeros(5, 4)).shape
    torch.Size([5, 2])
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__((whole_number("out_features", out_features), whole_number("in_features", in_features)))

    def forward(self, phase: torch.Tensor) -> torch.Tensor:
        return super().forward(phase.flatten(1))

    def _add_up(self, part: torch.Tensor, weight: torch.Tensor, constant: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(part, weight, constant)

    def _windows(self, spins: np.ndarray) -> np.ndarray:
        return spins.reshape(1, -1)


class Conv(Weighted):
    """A convolution over (channels, height, width). A kernel (1, k) serves for signals in 1-D.

    The padding is circular. No phase stands for nothing, and a window that lost its largest coupling at an edge would
    be rounded on another scale than the rest of its channel.

    Args:
        in_channels: Of the spins before it.
        out_channels: Of its own spins.
        kernel: The height and width of a window, or one number for both.
        stride: The step between windows.
        groups: Splits both sets of channels into this many, each of which reads only its own.
        padding: Rows and columns that wrap round each side. They cost no spins.

    >>> native.Conv(1, 4, kernel=3)(torch.zeros(5, 1, 8, 8)).shape
    torch.Size([5, 4, 6, 6])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int | tuple[int, int],
        stride: int = 1,
        groups: int = 1,
        padding: int | tuple[int, int] = 0,
    ) -> None:
        window = [whole_number("the kernel", side) for side in np.broadcast_to(kernel, 2)]
        counts = whole_number("in_channels", in_channels), whole_number("out_channels", out_channels)
        if any(count % whole_number("groups", groups) for count in counts):
            raise InputError(f"Expected groups to divide both channel counts, {counts}; got {groups}.")
        super().__init__((counts[1], counts[0] // groups, *window), groups)
        self.stride = whole_number("the stride", stride)
        sides = zip(np.broadcast_to(padding, 2), window, strict=True)
        self.padding = [whole_number("the padding", side, 0, taps - 1) for side, taps in sides]

    def forward(self, phase: torch.Tensor) -> torch.Tensor:
        height, width = self.padding
        if any(taps > length for taps, length in zip(self.weight.shape[2:], phase.shape[2:], strict=False)):
            raise InputError(f"Expected an image as large as the kernel; got one shaped {tuple(phase.shape[1:])}.")
        if height or width:
            phase = torch.nn.functional.pad(phase, (width, width, height, height), "circular")
        return super().forward(phase)

    def wire(self, builder: GraphBuilder, spins: np.ndarray) -> np.ndarray:
        sides = [(side, side) for side in (0, *self.padding)]
        return super().wire(builder, np.pad(spins, sides, "wrap"))

    def _add_up(self, part: torch.Tensor, weight: torch.Tensor, constant: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.conv2d(part, weight, constant, self.stride, groups=self.groups)

    def _windows(self, spins: np.ndarray) -> np.ndarray:
        grouped = spins.reshape(self.groups, -1, *spins.shape[1:])
        views = np.lib.stride_tricks.sliding_window_view(grouped, self.weight.shape[1:], axis=(1, 2, 3))
        windows = views[:, 0, :: self.stride, :: self.stride]
        return np.asarray(windows.reshape(*windows.shape[:3], -1))


class Pool(Conv):
    """One spin for each window of each channel. It starts as the circular mean, and its couplings train.

    Args:
        channels: Of the spins before it, and of its own.
        kernel: The side of a window, and the step between windows.

    >>> native.Pool(4)(torch.zeros(5, 4, 6, 6)).shape
    torch.Size([5, 4, 3, 3])
    """

    def __init__(self, channels: int, kernel: int = 2) -> None:
        super().__init__(channels, channels, kernel, stride=kernel, groups=channels)
        torch.nn.init.constant_(self.weight, 1.5 / kernel**2)


class Activation(Layer):
    """The paper's activation, F((θ|-1), (π|J)) = arg(e^{iθ} + J), near 1.5 tanh 4θ + θ/2. It fits any PyTorch model.

    Args:
        coupling: J, above -1 and at most 1. The slope at 0 is 1/(1 + J).

    >>> native.Activation(coupling=1)(torch.tensor([0.5]))
    tensor([0.2500])
    """

    def __init__(self, coupling: float = ACTIVATION_COUPLING) -> None:
        super().__init__()
        if not -1 < coupling <= 1:
            raise InputError(f"Expected a coupling above -1 and at most 1; got {coupling}.")
        self.coupling = coupling

    def forward(self, phase: torch.Tensor) -> torch.Tensor:
        """The activation of each `phase`, in the same shape."""
        x, y = phase.cos() + self._built_coupling, phase.sin()
        return self._disturbed(torch.atan2(y, x), x, y, 1 + abs(self._built_coupling))

    def wire(self, builder: GraphBuilder, spins: np.ndarray) -> np.ndarray:
        return builder.combine(spins.reshape(-1, 1), 1.0, self._built_coupling).reshape(spins.shape)

    @property
    def _built_coupling(self) -> float:
        steps = self.hardware.coupling_steps
        return round(self.coupling * steps) / steps if steps else self.coupling


def _rounded(values: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
    """Round to multiples of `step`, and let the gradient pass straight through."""
    return values + (torch.round(values / step) * step - values).detach()
