"""A classifier made of layers of spins: its inputs, its training, and its graph."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError, finite_number, import_extra, whole_number
from spinloom.core.progress import Progress, silent
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.data.samples import Samples, flat_samples, read_samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import IDEAL, Hardware, HardwareLike
from spinloom.xy.machine.realise import fit_to_hardware
from spinloom.xy.native.layers import Layer, Weighted
from spinloom.xy.task import Task, TaskKind

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

_SAFE_OUTPUT = 2.2  # rad. An output beyond this is pushed back, before noise can carry it across the cut at ±π.


class Network(torch.nn.Module):
    """Input spins, then `layers`, and the phases of the last layer read as class scores.

    Args:
        layers: Any of `Dense`, `Conv`, `Pool` and `Activation`. The last one's phases, times one trained gain, are the
            scores.
        input_shape: Of one sample.
        input_range: The lowest and the highest value of a sample. All features share it, so standardise those of
            unlike size. A sample beyond twice the range is out of range for the graph.
        swing: The angle through which that range turns the input spins, in radians, up to π.
        hardware: A preset, a TOML file or a `Hardware`.

    >>> x = np.random.default_rng(0).uniform(0, 1, (128, 2))
    >>> network = native.Network(native.Dense(2, 4), native.Dense(4, 2), input_shape=(2,))
    >>> network.fit(x, (x[:, 0] > 0.5).astype(int), epochs=2).graph(x).spins
    6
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
        self.input_shape = tuple(input_shape)
        self.swing = swing
        self.input_scale = swing / (high - low)
        self.input_offset = -swing * (high + low) / (2 * (high - low))
        self.layers = torch.nn.Sequential(*layers)
        self.log_gain = torch.nn.Parameter(torch.tensor(2.2))
        if isinstance(last := layers[-1], Weighted):
            last.start_as_outputs()
        self.hardware = Hardware.of(hardware)
        try:
            self.n_outputs = self.layers.eval()(torch.zeros(1, *input_shape)).numel()
        except RuntimeError as error:
            raise InputError(f"The layers do not fit samples shaped {input_shape}: {error}.") from error
        self.train()

    @property
    def hardware(self) -> Hardware:
        """The machine whose noise and rounding all its layers feel. It may be set."""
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
        """The class scores, shaped (samples, outputs), for samples `x` along the first axis."""
        phase = self.input_scale * x.reshape(-1, *self.input_shape) + self.input_offset
        if self.training and self.hardware.phase_noise:
            phase = phase + self.hardware.phase_noise * torch.randn_like(phase)
        return self.log_gain.exp() * torch.flatten(self.layers(phase), 1)

    def penalty(self, scores: torch.Tensor) -> torch.Tensor:
        """Add this to the loss of the last batch's `scores`. It keeps margins wide, and outputs away from ±π."""
        beyond = torch.relu((scores / self.log_gain.exp()).abs() - _SAFE_OUTPUT).square().sum(1).mean()
        for layer in self._spin_layers:
            beyond = beyond + layer.shortfall
            layer.shortfall = 0.0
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
        """Train it as a classifier, with Adam in batches of 64, and return it.

        Args:
            samples: An array, a data frame or a data file, whose first axis counts the samples.
            labels: The class of each, counted from 0.
            epochs: Passes over the samples. By default enough for 2,000 steps, and at least 3.
            rate: The peak of the learning rate, which follows one cycle.
            noise: Phase noise in radians, if the hardware's is less. It regularises the network; lower it for a quiet
                machine and fine distinctions.
            jitter: Noise on the samples, as a share of the input range. About 0.12 suits small sets of images.
            seed: For the batches and the noise. `torch.manual_seed` sets the first weights.
            progress: Is told of each step.
        """
        rows = flat_samples(samples, self.input_shape)
        classes = read_samples(labels, 1).array.ravel()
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
        steps = epochs * per_epoch
        blur = finite_number("the jitter", jitter) * self.swing / self.input_scale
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
        if self.n_outputs > 1:
            graph = graph.with_task(Task(TaskKind.ONE_LABEL))
        return fit_to_hardware(graph, self.hardware, samples)

    def _check_range(self, rows: np.ndarray) -> None:
        reach = np.abs(self.input_scale * np.array([rows.min(), rows.max()], float) + self.input_offset).max()
        if reach > self.swing:
            raise InputError(
                f"The samples run from {rows.min():g} to {rows.max():g}, far beyond the network's input_range. "
                "Give their range when you build the network."
            )
