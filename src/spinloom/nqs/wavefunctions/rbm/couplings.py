"""An RBM made ready for Monte Carlo: its coupling matrix as a fast linear map, in working precision."""

import math
from dataclasses import dataclass, field

import numpy as np
import scipy.fft

from spinloom.nqs.wavefunctions.rbm import kernels
from spinloom.nqs.wavefunctions.rbm.machine import RBM

# 1 - t τ cancels as t and τ saturate, and Π cosh 2W may overflow. Each precision therefore has a limit on the largest
# |Re W|, and on a site's Σ 2|W|², which bounds log Π cosh 2W. Beyond the last pair, ratios come from logarithms.
_SINGLE_LIMITS = (1.0, 12.0)
_ROUGH_SINGLE_LIMITS = (1.75, 20.0)  # Enough for a gradient, whose noise is far larger.
_DOUBLE_LIMITS = (5.5, 150.0)
FEWEST_SITES_FOR_FFT = 100  # Below this, a matrix product is faster.


@dataclass
class Field:
    """Rows of values on one or more copies of the lattice. The spectrum is kept, since several steps need it."""

    values: np.ndarray
    _spectrum: np.ndarray | None = field(default=None, repr=False)

    def spectrum(self, shape: tuple[int, ...]) -> np.ndarray:
        """The Fourier transform of real values over the lattice, shaped (rows, copies, *wave vectors)."""
        if self._spectrum is None:
            self._spectrum = to_spectrum(self.values.reshape(len(self.values), -1, *shape), shape)
        return self._spectrum

    def reversed(self, rows: np.ndarray) -> "Field":
        """The field with the marked rows negated."""
        signs = np.where(rows, np.float32(-1), np.float32(1))
        spectrum = None if self._spectrum is None else (self._spectrum.T * signs).T
        return Field(self.values * signs[:, None], spectrum)


@dataclass(frozen=True)
class Samples:
    """Configurations s (samples, N), with t = tanh θ (samples, M)."""

    spins: Field
    tanh: Field


def to_spectrum(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The orthonormal real Fourier transform over the last axes, which have the lattice's `shape`."""
    if len(shape) == 1:  # `rfftn` has twice the overhead.
        return np.asarray(scipy.fft.rfft(values, norm="ortho"))
    return np.asarray(scipy.fft.rfftn(values, shape, norm="ortho"))


def convolver(filters: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """What a spectrum is multiplied by, in order to convolve it with the filters."""
    return np.asarray(to_spectrum(filters, shape) * math.sqrt(math.prod(shape)))


def from_spectrum(spectrum: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Undo `to_spectrum`, and flatten all axes but the first."""
    inverse, size = (scipy.fft.irfft, shape[0]) if len(shape) == 1 else (scipy.fft.irfftn, shape)
    values: np.ndarray = inverse(spectrum, size, norm="ortho")
    return values.reshape(len(spectrum), -1)


def sum_over_filters(spectra: np.ndarray) -> np.ndarray:
    """Add up spectra shaped (rows, filters, …), without a copy for one filter."""
    return spectra[:, 0] if spectra.shape[1] == 1 else spectra.sum(axis=1)


def _sizes(rbm: RBM) -> tuple[float, float]:
    rows = rbm.weights.reshape(1, -1) if rbm.translation else rbm.weights
    return float(abs(rows.real).max()), 2 * float(np.vecdot(rows, rows).real.max())


def _within(sizes: tuple[float, float], limits: tuple[float, float]) -> bool:
    return sizes[0] <= limits[0] and sizes[1] <= limits[1]


def fits_single(rbm: RBM, *, rough: bool = False) -> bool:
    """Whether single precision serves these weights."""
    return _within(_sizes(rbm), _ROUGH_SINGLE_LIMITS if rough else _SINGLE_LIMITS)


class Couplings:
    """Multiplies by W, through FFTs for a large real translation-invariant RBM and as a matrix otherwise."""

    def __init__(self, rbm: RBM, *, rough: bool = False) -> None:
        self.rbm = rbm
        single = fits_single(rbm, rough=rough)
        self.real = np.dtype(np.float32 if single else np.float64)
        self.dtype = np.result_type(self.real, np.complex64) if rbm.is_complex else self.real
        self.saturated = not single and not _within(_sizes(rbm), _DOUBLE_LIMITS)
        self.shape = rbm.weights.shape[1:]
        self.uses_fft = rbm.translation and not rbm.is_complex and rbm.visible >= FEWEST_SITES_FOR_FFT
        self._b = rbm.b.real.astype(self.real)
        weights = rbm.weights.real.astype(self.real)
        self._map = convolver(weights, self.shape) if self.uses_fft else rbm.spread(weights)
        if rbm.is_complex:
            self._imaginary_b = rbm.b.imag.astype(self.real)
            self._imaginary_map = rbm.spread(rbm.weights.imag.astype(self.real))

    def to_hidden(self, spins: Field) -> np.ndarray:
        """s Re W, shaped (rows, M)."""
        if self.uses_fft:
            return from_spectrum(spins.spectrum(self.shape) * self._map.conj(), self.shape)
        result: np.ndarray = spins.values @ self._map
        return result

    def to_visible(self, hidden: Field) -> np.ndarray:
        """Re W h, shaped (rows, N)."""
        if self.uses_fft:
            return from_spectrum(sum_over_filters(hidden.spectrum(self.shape) * self._map), self.shape)
        result: np.ndarray = hidden.values @ self._map.T
        return result

    def evaluate(self, spins: Field) -> Samples:
        """Pair configurations with their tanh θ."""
        if spins.values.dtype != self.real or not spins.values.flags.c_contiguous:
            spins = Field(spins.values.astype(self.real, "C"))
        fields = self.to_hidden(spins)
        tanh_real = kernels.tanh_single(fields, self._b) if self.real == np.float32 else np.tanh(fields + self._b)
        if not self.rbm.is_complex:
            return Samples(spins, Field(tanh_real))
        imaginary = (spins.values @ self._imaginary_map + self._imaginary_b).ravel()
        tanh = np.empty(tanh_real.shape, self.dtype)
        kernels.tanh_complex(tanh_real.ravel(), np.cos(imaginary), np.sin(imaginary), tanh.ravel().view(self.real))
        return Samples(spins, Field(tanh))
