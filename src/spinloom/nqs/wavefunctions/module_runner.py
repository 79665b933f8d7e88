"""Run a PyTorch module on NumPy arrays: its values, and its derivatives sample by sample. This file imports torch."""

import threading
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError, import_extra
from spinloom.core.torch_modules import private_copy

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

# Of the activations of one batch. A processor is fastest while they stay in its cache.
_BYTES_ON_PROCESSOR = 2**22
_BYTES_ON_DEVICE = 2**30
_FEWEST_ROWS = 64  # That share one pass through the weights, while memory allows.
_OPERATIONS_PER_ACTIVATION = 30  # Each elementwise operation is a pass through memory.
_ROUNDINGS = 100  # Of the module's precision, that the order of a sum may cause.
_MODULE_ERRORS = (RuntimeError, ValueError, IndexError, TypeError, AssertionError, AttributeError)

_one_at_a_time = threading.RLock()  # A module holds its weights, and PyTorch has threads of its own.


class ModuleRunner:
    """A private copy of a `module` that maps spins to log ψ. It is checked on `probes`, shaped (rows, sites).

    Its trainable weights travel as one real vector, in which a complex weight takes two places.

    Attributes:
        first_parameters: That vector, as the module came.
        is_complex: Whether log ψ is.
        rounding: The relative error that an output may have.
        operations: What one row costs, in multiply-adds.
    """

    def __init__(self, module: Any, probes: np.ndarray) -> None:
        if not isinstance(module, torch.nn.Module):
            given = f"the class {module.__name__}" if isinstance(module, type) else f"a {type(module).__name__}"
            raise InputError(f"Expected the network to be an instance of torch.nn.Module; got {given}.")
        self.name = type(module).__name__
        self.probes = probes.astype(np.int8)
        self._module = private_copy(module)
        self._trained = {name: each for name, each in self._module.named_parameters() if each.requires_grad}
        if not self._trained:
            raise InputError(f"Expected a network with parameters to train; no parameter of {self.name} requires grad.")
        first = next(iter(self._trained.values()))
        self._device = first.device
        self._dtype = self._input_type(first.dtype)
        self.rounding = _ROUNDINGS * torch.finfo(self._dtype).eps
        self.first_parameters = _flattened(self._trained.values())
        self._loaded = self.first_parameters
        self.is_complex, self.operations, self._rows_at_once = self._survey()
        self._check_rows_are_independent()
        self._is_vectorised = True

    @property
    def layout(self) -> str:
        """The name and the shape of each of its tensors."""
        tensors = self._trained | self._fixed
        return "; ".join(f"{name} {_described(each)}" for name, each in tensors.items())

    @property
    def constants(self) -> np.ndarray:
        """Its buffers and frozen parameters, as one real vector."""
        return _flattened(self._fixed.values())

    def set_constants(self, constants: np.ndarray) -> None:
        """Undo `constants`."""
        _fill(list(self._fixed.values()), constants)

    def module_with(self, parameters: np.ndarray) -> Any:
        """A new copy of the module that holds these `parameters`."""
        with _one_at_a_time:
            self._load(parameters)
            return private_copy(self._module)

    def log_values(self, parameters: np.ndarray, spins: np.ndarray) -> np.ndarray:
        """log ψ of each row of `spins`, in double precision. What is not finite is refused."""
        with _one_at_a_time, torch.no_grad():
            self._load(parameters)
            rows = self._sent(spins)
            values = self._in_batches(lambda part: self._module(rows[part]).reshape(-1), len(rows), 1)
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            raise InputError(
                f"Expected a finite log Ψ from {self.name}; got {values[row]} for the spins {_arrows(spins[row])}. "
                "Look for an overflow, as in log(cosh(x)), or the logarithm or root of a number that is not positive."
            )
        return values.astype(complex if self.is_complex else float)

    def derivatives(self, parameters: np.ndarray, spins: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Σ_k weights[n, k] ∂ log ψ(spins[n, k]) for each sample n, shaped (samples, parameters)."""
        # Autograd differentiates real numbers: here Re Σ w log ψ, and then Im Σ w log ψ = Re Σ (-i w) log ψ.
        is_complex = self.is_complex or np.iscomplexobj(weights)
        parts = np.stack([weights, -1j * weights], axis=1) if is_complex else weights[:, None]
        cotangents = parts.conj() if self.is_complex else parts.real
        with _one_at_a_time:
            self._load(parameters)
            rows = self._sent(spins)
            sent = torch.tensor(cotangents, dtype=self._output_type, device=self._device)
            found = self._in_batches(lambda part: self._pulled_back(rows[part], sent[part]), len(rows), rows.shape[1])
        if not np.isfinite(found).all():
            raise InputError(
                f"Expected finite derivatives from {self.name}; got NaN or infinity. "
                "Look for a root or a norm of 0, or a branch of torch.where that is not finite."
            )
        return found[:, 0] + 1j * found[:, 1] if is_complex else found[:, 0]

    @property
    def _fixed(self) -> dict[str, torch.Tensor]:
        frozen = {name: each for name, each in self._module.named_parameters() if name not in self._trained}
        return frozen | dict(self._module.named_buffers())

    def _load(self, parameters: np.ndarray) -> None:
        """Weights go to the device once, and stay there until they change."""
        if not np.array_equal(parameters, self._loaded):
            _fill(list(self._trained.values()), parameters)
            self._loaded = parameters.copy()

    def _sent(self, spins: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(spins, np.int8, order="C")).to(self._device).to(self._dtype)

    def _in_batches(self, work: Callable[[slice], torch.Tensor], items: int, rows_each: int) -> np.ndarray:
        """Join the results of `work` on slices of the items. When memory runs out, batches are halved for good."""
        found = []
        done = 0
        while done < items:
            size = min(items - done, max(1, self._rows_at_once // rows_each))
            try:
                found.append(work(slice(done, done + size)))
                done += size
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise InputError(f"One sample of {self.name} does not fit the memory of {self._device}.") from error
                self._rows_at_once = size * rows_each // 2
        return _received(torch.cat(found))

    def _pulled_back(self, rows: torch.Tensor, cotangents: torch.Tensor) -> torch.Tensor:
        """(samples, parts, parameters), from `rows` (samples, terms, sites) and `cotangents` (samples, parts, ·)."""
        if self._is_vectorised:
            try:
                with warnings.catch_warnings(action="ignore"), torch.no_grad():  # Of operations that vmap loops over.
                    return torch.as_tensor(torch.func.vmap(self._functional_rows)(rows, cotangents))
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:  # vmap refuses TorchScript, some layers, and branches on the spins.
                self._is_vectorised = False
        return torch.stack([self._autograd_rows(*sample) for sample in zip(rows, cotangents, strict=True)])

    def _functional_rows(self, rows: torch.Tensor, cotangents: torch.Tensor) -> torch.Tensor:
        def outputs(weights: dict[str, torch.Tensor]) -> Any:
            return torch.func.functional_call(self._module, weights, (rows,)).reshape(-1)

        pull_back = torch.func.vjp(outputs, {name: each.detach() for name, each in self._trained.items()})[1]
        return torch.stack([_joined(pull_back(each)[0].values()) for each in cotangents])

    def _autograd_rows(self, rows: torch.Tensor, cotangents: torch.Tensor) -> torch.Tensor:
        with torch.enable_grad():
            outputs = self._module(rows).reshape(-1)
        weights = list(self._trained.values())
        gradients = (
            torch.autograd.grad(outputs, weights, each, retain_graph=True, materialize_grads=True)
            for each in cotangents
        )
        return torch.stack([_joined(each) for each in gradients])

    def _input_type(self, weight_type: torch.dtype) -> torch.dtype:
        """Real spins, unless complex layers insist on their own type."""
        failures = []
        for dtype in dict.fromkeys([weight_type.to_real(), weight_type]):
            try:
                with torch.no_grad():
                    self._module(torch.tensor(self.probes, dtype=dtype, device=self._device))
                return dtype
            except _MODULE_ERRORS as error:
                failures.append(error)
        raise InputError(
            f"Expected a network that takes spins shaped (rows, {self.probes.shape[1]}); "
            f"for {self.probes.shape}, {self.name} says: {failures[-1]}"
        ) from failures[-1]

    def _survey(self) -> tuple[bool, float, int]:
        """Check the output on the probes. Return whether it is complex, a row's operations, and the rows of a batch."""
        from torch.utils.flop_counter import FlopCounterMode

        rows = len(self.probes)
        activations = []
        weights = {each.untyped_storage().data_ptr() for each in (self._trained | self._fixed).values()}

        def count(saved: torch.Tensor) -> torch.Tensor:
            if saved.is_sparse or saved.untyped_storage().data_ptr() not in weights:
                activations.append(saved.numel() * saved.element_size())
            return saved.detach()

        with (
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved),
            FlopCounterMode(display=False) as counter,
        ):
            output = self._module(self._sent(self.probes))
        if not torch.is_tensor(output) or output.shape not in ((rows,), (rows, 1)):
            given = f"the shape {tuple(output.shape)}" if torch.is_tensor(output) else f"a {type(output).__name__}"
            raise InputError(
                f"Expected one log Ψ for each row of spins, so a tensor shaped ({rows},) for {self.probes.shape}; "
                f"{self.name} returns {given}. Join an amplitude and a phase with torch.complex."
            )
        if not output.requires_grad:
            raise InputError(f"Expected a log Ψ that autograd can trace to the parameters; that of {self.name} is not.")
        self._output_type = output.dtype
        row_bytes = max(sum(activations) / rows, self.probes.shape[1])
        per_product = 4 if any(each.is_complex() for each in self._trained.values()) else 1
        operations = per_product * counter.get_total_flops() / rows + _OPERATIONS_PER_ACTIVATION * row_bytes / 4
        room = _BYTES_ON_PROCESSOR if self._device.type == "cpu" else _BYTES_ON_DEVICE
        return output.is_complex(), operations, max(_FEWEST_ROWS, int(room / row_bytes))

    def _check_rows_are_independent(self) -> None:
        together = self.log_values(self.first_parameters, self.probes)
        apart = np.concatenate([self.log_values(self.first_parameters, row[None]) for row in self.probes[-3:]])
        if not self.agree(apart, together[-3:]):
            raise InputError(
                f"Expected each log Ψ to depend on its own row of spins alone; those of {self.name} change with the "
                "batch. Look for a mean over the rows, or for random numbers."
            )

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether two arrays of log ψ differ by no more than another batch, precision or device would cause."""
        tolerance = max(self.rounding, 1e-4) * (1 + abs(first).max())
        return bool((abs(first.real - second.real) + abs(np.expm1(1j * (first - second).imag)) <= tolerance).all())


def _described(tensor: torch.Tensor) -> str:
    shape = str(list(tensor.shape))
    return f"complex {shape}" if tensor.is_complex() else shape


def _joined(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    """One real vector."""
    parts = (torch.stack([each.real, each.imag], -1) if each.is_complex() else each for each in tensors)
    return torch.cat([each.reshape(-1) for each in parts])


def _received(tensor: torch.Tensor) -> np.ndarray:
    """NumPy lacks some of PyTorch's short types."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy(force=True)


def _flattened(tensors: Iterable[torch.Tensor]) -> np.ndarray:
    exact = (each.detach().cpu().to_dense().to(torch.promote_types(each.dtype, torch.float64)) for each in tensors)
    return _joined([*exact, torch.empty(0, dtype=torch.float64)]).numpy()


def _fill(tensors: list[torch.Tensor], values: np.ndarray) -> None:
    """Undo `_flattened`."""
    ends = np.cumsum([each.numel() * (2 if each.is_complex() else 1) for each in tensors], dtype=int)
    with torch.no_grad():
        for tensor, part in zip(tensors, np.split(values, ends)[:-1], strict=True):
            source = torch.tensor(part.view(complex) if tensor.is_complex() else part).reshape(tensor.shape)
            tensor.copy_(source.to_sparse() if tensor.is_sparse else source)


def _arrows(spins: np.ndarray) -> str:
    return "".join("↑" if spin > 0 else "↓" for spin in spins[:64]) + ("…" if len(spins) > 64 else "")
