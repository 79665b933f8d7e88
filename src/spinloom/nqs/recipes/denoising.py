"""Noise in the far weights of a ring's one even filter, which the energy barely feels and so barely corrects."""

import numpy as np
import scipy.linalg

from spinloom.nqs.tail import in_tail

_TAIL_ERROR = 0.002  # Of L·W_tail, up to 256 sites. Beyond, it grows as √L, as the noise of a vanishing tail does.
_CANDIDATES = 16


def denoised(filters: np.ndarray) -> np.ndarray:
    """Smooth the far part of consecutive mean filters, (stretches, L), as much as cross-validation supports.

    Each profile w becomes the u that minimises Σ (u_d - w_d)² + Σ (d/onset)⁸ (u_(d+1) - u_d)², which keeps the peak
    and the sum. The onset is the one with which each half of the stretches best predicts the other; it may be none.
    """
    length = filters.shape[1]
    pattern = _pattern(filters)
    distance = _distances(length)
    profiles = (pattern * filters)[:, : length // 2 + 1].T
    copies = np.bincount(distance)[:, None]

    def smooth(columns: np.ndarray, onset: float) -> np.ndarray:
        stiffness = np.minimum(((np.arange(length // 2) + 0.5) / onset) ** 8, 10 * length**2)
        diagonal = copies[:, 0] + np.pad(stiffness, (0, 1)) + np.pad(stiffness, (1, 0))
        result: np.ndarray = scipy.linalg.solveh_banded([np.pad(-stiffness, (1, 0)), diagonal], copies * columns)
        return result

    halves = np.column_stack([half.mean(axis=1) for half in np.array_split(profiles, 2, axis=1)])
    onsets = [*np.geomspace(3, length, _CANDIDATES), np.inf]
    onset = min(onsets, key=lambda onset: (copies * (smooth(halves, onset) - halves[:, ::-1]) ** 2).sum())
    # All the data have half the noise of either half, and so want less smoothing.
    result: np.ndarray = pattern * smooth(profiles, 1.2 * onset)[distance].T
    return result


def tail_has_settled(filters: np.ndarray) -> bool:
    """Whether the mean of the farthest eighth of the weights is precise, and has stopped drifting."""
    length = filters.shape[1]
    farthest = in_tail(_distances(length))
    tails = length * (_pattern(filters) * denoised(filters))[:, farthest].mean(axis=1)
    batches = np.array([batch.mean() for batch in np.array_split(tails, 8)])
    error = batches.std(ddof=1) / np.sqrt(8)
    drift = abs(batches[:4].mean() - batches[4:].mean())
    return bool(max(error, drift / 2) <= _TAIL_ERROR * max(1, np.sqrt(length / 256)))


def _distances(length: int) -> np.ndarray:
    return np.asarray(np.minimum(np.arange(length), length - np.arange(length)))


def _pattern(filters: np.ndarray) -> np.ndarray:
    """The alternating signs of an antiferromagnet's filter, or else ones."""
    length = filters.shape[1]
    return (-1.0 if length % 2 == 0 and filters[-1, 0] * filters[-1, 1] < 0 else 1.0) ** np.arange(length)
