"""Networks trained through the spin equation, with one spin for each neuron. Needs the `torch` extra.

Layers pass phases to each other. While training they feel their hardware's noise and disorder; they always feel its
coupling bits. So `Network.graph` copies the trained couplings, and approximates nothing.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError, finite_number, import_extra, whole_number
from spinloom.core.progress import Progress, silent
from spinloom.xy.blocks import ACTIVATION_COUPLING
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.graph import SpinGraph
from spinloom.xy.hardware import IDEAL, Hardware, HardwareLike
from spinloom.xy.realise import fit_to_hardware
from spinloom.xy.samples import Samples, flat_samples, read_samples

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

__all__ = ["Activation", "Conv", "Dense", "Layer", "Network", "Pool"]

_SOFTENING = 0.1  # Added to |S|² in the gradient of arg S, in units of a spin's initial constant.
_SAFE_OUTPUT = 2.2  # rad. An output beyond this is pushed back, before noise can carry it across the cut at ±π.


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


class _Weighted(Layer):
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
        parts, mean = (phase.cos(), phase.sin()), self.mean_source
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

    def couplings(self, mean_source: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights, and the constants as (real, imaginary), in steps that the hardware can set."""
        rows = self.weight.flatten(1)
        bits = self.hardware.coupling_bits
        step = rows.detach().abs().amax(1) / (2 ** (bits - 1) - 1) if bits else None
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


class Dense(_Weighted):
    """Spins that each read all the spins before them, flattened."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__((whole_number("out_features", out_features), whole_number("in_features", in_features)))

    def forward(self, phase: torch.Tensor) -> torch.Tensor:
        return super().forward(phase.flatten(1))

    def _add_up(self, part: torch.Tensor, weight: torch.Tensor, constant: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(part, weight, constant)

    def _windows(self, spins: np.ndarray) -> np.ndarray:
        return spins.reshape(1, -1)


class Conv(_Weighted):
    """A convolution without padding, over (channels, height, width). A kernel (1, k) serves for signals in 1-D."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int | tuple[int, int], stride: int = 1, groups: int = 1
    ) -> None:
        window = [whole_number("the kernel", side) for side in np.broadcast_to(kernel, 2)]
        counts = whole_number("in_channels", in_channels), whole_number("out_channels", out_channels)
        if any(count % whole_number("groups", groups) for count in counts):
            raise InputError(f"Expected groups to divide both channel counts, {counts}; got {groups}.")
        super().__init__((counts[1], counts[0] // groups, *window), groups)
        self.stride = whole_number("the stride", stride)

    def _add_up(self, part: torch.Tensor, weight: torch.Tensor, constant: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.conv2d(part, weight, constant, self.stride, groups=self.groups)

    def _windows(self, spins: np.ndarray) -> np.ndarray:
        grouped = spins.reshape(self.groups, -1, *spins.shape[1:])
        views = np.lib.stride_tricks.sliding_window_view(grouped, self.weight.shape[1:], axis=(1, 2, 3))
        windows = views[:, 0, :: self.stride, :: self.stride]
        return np.asarray(windows.reshape(*windows.shape[:3], -1))


class Pool(Conv):
    """One spin for each window of each channel. It starts as the circular mean, and its couplings train."""

    def __init__(self, channels: int, kernel: int = 2) -> None:
        super().__init__(channels, channels, kernel, stride=kernel, groups=channels)
        torch.nn.init.constant_(self.weight, 1.5 / kernel**2)


class Activation(Layer):
    """The paper's activation, F((θ|-1), (π|J)) = arg(e^{iθ} + J), near 1.5 tanh 4θ + θ/2. It fits any PyTorch model."""

    def __init__(self, coupling: float = ACTIVATION_COUPLING) -> None:
        super().__init__()
        if not -1 < coupling <= 1:
            raise InputError(f"Expected a coupling above -1 and at most 1; got {coupling}.")
        self.coupling = coupling

    def forward(self, phase: torch.Tensor) -> torch.Tensor:
        x, y = phase.cos() + self._built_coupling, phase.sin()
        return self._disturbed(torch.atan2(y, x), x, y, 1 + abs(self._built_coupling))

    def wire(self, builder: GraphBuilder, spins: np.ndarray) -> np.ndarray:
        return builder.combine(spins.reshape(-1, 1), 1.0, self._built_coupling).reshape(spins.shape)

    @property
    def _built_coupling(self) -> float:
        if not self.hardware.coupling_bits:
            return self.coupling
        levels: int = 2 ** (self.hardware.coupling_bits - 1) - 1
        return round(self.coupling * levels) / levels


class Network(torch.nn.Module):
    """Input spins, then `layers`, and the phases of the last layer read as class scores.

    Samples have the shape `input_shape`. Values across `input_range` turn the input spins through `swing` radians.
    """

    def __init__(
        self,
        *layers: Layer,
        input_shape: tuple[int, ...],
        input_range: tuple[float, float] = (0.0, 1.0),
        swing: float = 2.0,
        hardware: HardwareLike = IDEAL,
    ) -> None:
        super().__init__()
        low, high = (finite_number("the input range", end) for end in input_range)
        if not (low < high and 0 < swing <= math.pi):
            raise InputError(f"Expected a rising input range and a swing up to π; got {input_range} and {swing}.")
        if not layers or not all(isinstance(layer, Layer) for layer in layers):
            raise InputError(f"Expected one or more of Dense, Conv, Pool and Activation; got {layers}.")
        self.input_shape, self.swing = tuple(input_shape), swing
        self.input_scale, self.input_offset = swing / (high - low), -swing * (high + low) / (2 * (high - low))
        self.layers = torch.nn.Sequential(*layers)
        self.log_gain = torch.nn.Parameter(torch.tensor(2.2))
        if isinstance(
            last := layers[-1], _Weighted
        ):  # Outputs start small, and at the phase 0 that they are read from.
            last.weight.data *= 0.3
            last.bias.data[0], last.bias.data[1] = 1, 0
        self.hardware = Hardware.of(hardware)
        try:
            self.n_outputs = self.layers.eval()(torch.zeros(1, *input_shape)).numel()
        except RuntimeError as error:
            raise InputError(f"The layers do not fit samples shaped {input_shape}: {error}.") from error
        self.train()

    @property
    def hardware(self) -> Hardware:
        return self._hardware

    @hardware.setter
    def hardware(self, hardware: HardwareLike) -> None:
        self._hardware = Hardware.of(hardware)
        for layer in self._spin_layers:
            layer.hardware = self._hardware

    @property
    def _spin_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        phase = self.input_scale * x.reshape(-1, *self.input_shape) + self.input_offset
        if self.training and self.hardware.phase_noise:
            phase = phase + self.hardware.phase_noise * torch.randn_like(phase)
        return self.log_gain.exp() * torch.flatten(self.layers(phase), 1)

    def penalty(self, scores: torch.Tensor) -> torch.Tensor:
        """Add this to the loss of the last batch. It keeps margins wide, and outputs away from ±π."""
        beyond = torch.relu((scores / self.log_gain.exp()).abs() - _SAFE_OUTPUT).square().sum(1).mean()
        for layer in self._spin_layers:
            beyond, layer.shortfall = beyond + layer.shortfall, 0.0
        return beyond

    def fit(
        self,
        samples: Samples,
        labels: ArrayLike,
        *,
        epochs: int | None = None,
        rate: float = 0.01,
        noise: float = 0.1,
        jitter: float = 0.0,
        seed: int = 0,
        progress: Progress = silent,
    ) -> "Network":
        """Train as a classifier of the labels 0, 1, 2, ..., with Adam on one cycle that peaks at `rate`.

        The phase noise is the larger of `noise` and the hardware's: more than the machine has regularises the network.
        So does `jitter`, which is noise on the samples as a share of the input range; about 0.12 suits small images.
        By default there are enough `epochs` for 2,000 steps, and at least 3.
        """
        rows, classes = flat_samples(samples, self.input_shape), read_samples(labels).ravel()
        if len(classes) != len(rows) or not np.isin(classes, np.arange(self.n_outputs)).all():
            raise InputError(
                f"Expected {len(rows):,} labels from 0 to {self.n_outputs - 1}; "
                f"got {len(classes):,}, from {classes.min()} to {classes.max()}."
            )
        self._check_range(rows)
        if not 0 < rate < math.inf:
            raise InputError(f"Expected a learning rate above 0; got {rate}.")
        x, y = torch.tensor(rows, dtype=self.log_gain.dtype), torch.tensor(classes, dtype=torch.long)
        per_epoch = math.ceil(len(y) / 64)
        epochs = max(3, math.ceil(2000 / per_epoch)) if epochs is None else whole_number("epochs", epochs)
        steps, blur = epochs * per_epoch, finite_number("the jitter", jitter) * self.swing / self.input_scale
        optimiser = torch.optim.Adam(self.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps + 10, pct_start=0.15)
        machine = self.hardware
        try:
            self.train().hardware = replace(machine, phase_noise=max(noise, machine.phase_noise))
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(seed)
                batches = (batch for _ in range(epochs) for batch in torch.randperm(len(y)).tensor_split(per_epoch))
                for step, batch in enumerate(batches):
                    scores = self(x[batch] + blur * torch.randn_like(x[batch]) if blur else x[batch])
                    optimiser.zero_grad()
                    (torch.nn.functional.cross_entropy(scores, y[batch]) + self.penalty(scores)).backward()
                    torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)
                    optimiser.step()
                    schedule.step()
                    progress("Training", step + 1, steps)
        finally:
            self.eval().hardware = machine
        return self

    def graph(self, samples: Samples) -> SpinGraph:
        """The network as a graph for its hardware, or a refusal naming the limit that it breaks on these `samples`."""
        builder = GraphBuilder()
        spins = builder.inputs(np.arange(math.prod(self.input_shape)), self.input_scale, self.input_offset)
        builder.watch(spins, 0.0, self.swing)
        spins = spins.reshape(self.input_shape)
        for number, layer in enumerate(self._spin_layers):
            builder.layer = f"{type(layer).__name__.lower()} {number + 1}"
            spins = layer.wire(builder, spins)
        graph = builder.build(spins.ravel(), scale=self.log_gain.exp().item(), input_shape=self.input_shape)
        return fit_to_hardware(graph, self.hardware, samples)

    def _check_range(self, rows: np.ndarray) -> None:
        reach = np.abs(self.input_scale * np.array([rows.min(), rows.max()], float) + self.input_offset).max()
        if reach > self.swing:
            raise InputError(
                f"The samples run from {rows.min():g} to {rows.max():g}, far beyond the network's input_range. "
                "Give their range when you build the network."
            )


def _rounded(values: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
    """Round to multiples of `step`, and let the gradient pass straight through."""
    return values + (torch.round(values / step) * step - values).detach()
