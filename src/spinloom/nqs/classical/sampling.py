"""Sample the classical RBM until its specific heat is precise, with stronger moves wherever the chains are slow."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from spinloom.core.estimates import RunningMoments
from spinloom.nqs.classical.chains import CONTROLS, OVERLAP, Chains, ClassicalSystem
from spinloom.nqs.classical.moments import (
    ENERGY,
    ENERGY_SQUARED,
    MOMENTS,
    ORDER,
    ORDER_SQUARED,
    ThermalPoint,
    moments,
    quantities,
)

FEWEST_BLOCKS = 16  # A run is kept as 16 to 32 equal blocks of sweeps, however long it grows.
_DISCARDED_BLOCKS = 4
_FIRST_BLOCK = 8
_SMALL_HEAT = 0.1  # Below this, the precision is absolute.
_MOST_SIGMAS = 4.5
_MOST_RUNGS = 128
_FEWEST_REPLICAS = 16  # From each of the two starts.
_MOST_REPLICAS = 256
_MOST_CLUSTER_REPLICAS = 64
_SPINS_IN_REPLICAS = 16_384
_MOST_UPDATES = 2**32  # Of single spins in one run, unless that is too few for the shortest useful run.
_LONGEST_WAIT = 32_768  # Sweeps in which a chain must equilibrate.


@dataclass(frozen=True)
class RunLength:
    """How long to sample: to a relative `precision` of the specific heat, or for a fixed number of `sweeps`."""

    precision: float
    sweeps: int | None
    seed: int


def sample_alone(system: ClassicalSystem, temperature: float, method: str, run_length: RunLength) -> ThermalPoint:
    """Sample one temperature. The `auto` method tries block Gibbs first, and then adds cluster moves."""
    # The autocorrelation times beyond which the next method does better. A ladder has about √n rungs.
    stages = [("gibbs", 100), ("cluster", max(100, 12 * math.sqrt(system.spins)))]
    for moves, slowest in stages if method == "auto" else [(method, math.inf)]:
        most_replicas = _MOST_CLUSTER_REPLICAS if moves == "cluster" else _MOST_REPLICAS
        replicas = min(most_replicas, max(_FEWEST_REPLICAS, _SPINS_IN_REPLICAS // system.spins))
        (result,) = _sample(system, np.array([temperature]), [0], replicas, moves, slowest, run_length)
        if result.equilibrated:
            break
    return result


def sample_tempered(system: ClassicalSystem, temperatures: list[float], run_length: RunLength) -> list[ThermalPoint]:
    """Sample rising temperatures as rungs of one ladder, which reaches up to where nothing can order."""
    ends = sorted({*temperatures, max(temperatures[-1], system.melting_temperature)})
    # Swaps are accepted about half of the time when log T changes by 1/√(C n), and C is seldom above 1.
    spacing = max(system.spins**-0.5, math.log(ends[-1] / ends[0]) / _MOST_RUNGS)
    rungs = [ends[0]]
    for low, high in pairwise(ends):
        rungs.extend(np.geomspace(low, high, math.ceil(math.log(high / low) / spacing) + 1)[1:])
    wanted = np.searchsorted(rungs, temperatures).tolist()
    return _sample(system, np.array(rungs), wanted, _FEWEST_REPLICAS, "tempering", math.inf, run_length)


def _sample(
    system: ClassicalSystem,
    rungs: np.ndarray,
    wanted: list[int],
    replicas: int,
    method: str,
    slowest: float,
    run_length: RunLength,
) -> list[ThermalPoint]:
    # The seed follows from the temperature, so a result does not depend on which others were asked for.
    seeds = np.random.SeedSequence([run_length.seed, int(rungs[:1].view(np.uint64)[0])]).spawn(2)
    starts = [Chains(system, rungs, replicas, method, ordered, seeds[ordered]) for ordered in (False, True)]
    length = _FIRST_BLOCK if run_length.sweeps is None else -(-run_length.sweeps // FEWEST_BLOCKS)

    def more_blocks(count: int) -> np.ndarray:
        """Mean moments, shaped (blocks, moments, wanted rungs, chains)."""
        halves = system.share(lambda chains: [chains.advance(length)[:, wanted] for _ in range(count)], starts)
        return np.concatenate(halves, axis=-1)

    blocks = more_blocks(FEWEST_BLOCKS)
    lifetime = 0
    while True:
        results = [
            _measure(system, rungs[rung], blocks[:, :, n], length, lifetime, method) for n, rung in enumerate(wanted)
        ]
        shortfall = max(_shortfall(result, run_length.precision) for result in results)
        equilibrated = all(result.equilibrated for result in results)
        affordable = max(1024, _MOST_UPDATES // (2 * replicas * len(rungs) * system.spins))
        limit = (
            affordable * max(1, (0.01 / run_length.precision) ** 2)
            if equilibrated
            else min(affordable, _LONGEST_WAIT, 32 * slowest)
        )
        if results[0].autocorrelation_time > slowest and shortfall > 4:
            return [replace(results[0], equilibrated=False)]
        if (equilibrated and shortfall <= 1) or run_length.sweeps is not None or len(blocks) * length >= limit:
            return results
        if not equilibrated:  # The defects of a random start last about as long as the thermal ones.
            lifetime = len(blocks) * length // 8
        if len(blocks) == 2 * FEWEST_BLOCKS:
            blocks = (blocks[::2] + blocks[1::2]) / 2
            length = 2 * length
        count = 2 * FEWEST_BLOCKS - len(blocks) if shortfall > 2 else 4
        blocks = np.concatenate([blocks, more_blocks(count)])


def _shortfall(result: ThermalPoint, precision: float) -> float:
    """The factor by which the run must grow to reach the precision."""
    return (result.errors["specific_heat"] / (precision * max(result.values["specific_heat"], _SMALL_HEAT))) ** 2


def _measure(
    system: ClassicalSystem, temperature: float, blocks: np.ndarray, length: int, lifetime: int, method: str
) -> ThermalPoint:
    """Average blocks shaped (blocks, moments, chains). Errors come from leaving out each chain in turn."""
    kept = blocks[_DISCARDED_BLOCKS:]
    halves = kept.reshape(2, -1, *kept.shape[1:]).mean(axis=1).swapaxes(0, 1)
    by_chain = halves[:MOMENTS].mean(axis=1)
    draws = len(kept) * length
    mean = by_chain.mean(axis=1)
    chains = by_chain.shape[1]
    rounding = 1e-5 * abs(mean[ENERGY])  # Of the single-precision fields.
    time = max(
        _autocorrelation_time(halves[ENERGY], halves[ENERGY_SQUARED], draws // 2, rounding),
        _autocorrelation_time(halves[ORDER], halves[ORDER_SQUARED], draws // 2, 1e-6),
    )
    equilibrated = (
        3 * time <= _DISCARDED_BLOCKS * length
        and _has_forgotten(kept[:, ENERGY], rounding)
        and _has_forgotten(kept[:, OVERLAP], 1e-6)
    )

    def derive(mean_moments: np.ndarray) -> dict[str, np.ndarray]:
        return quantities(mean_moments, temperature, system.rbm.visible, system.spins)

    values = derive(mean)
    left_out = derive((chains * mean[:, None] - by_chain) / (chains - 1))
    controlled = _controlled_means(by_chain, halves[CONTROLS].mean(axis=1))
    if 1.5 * derive(controlled[:, 1:])["specific_heat"].var() < left_out["specific_heat"].var():
        mean = controlled[:, 0]
        values = derive(controlled[:, 0])
        left_out = derive(controlled[:, 1:])
    # Scatter says nothing of an excitation too rare to have been seen. So count one: of weight 1/n and energy T ln n.
    independent = chains * draws / max(time, lifetime)
    rare = moments(mean[ENERGY] + temperature * math.log(independent), 0.0, mean[ORDER] / 2)
    with_rare = derive(mean + (rare - mean) / independent)
    errors = {
        name: math.hypot(left_out[name].std() * math.sqrt(chains - 1), with_rare[name] - value)
        for name, value in values.items()
    }
    return ThermalPoint(values, errors, method, bool(equilibrated), time, chains * len(blocks) * length)


def _controlled_means(series: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Means over chains, less the part that controls of zero mean predict: for all chains, then without each in turn.

    Near a transition this removes most of the variance (Dellaportas and Kontoyiannis, J. R. Stat. Soc. B 74, 133).
    """
    chains = series.shape[1]
    share = np.vstack([np.full(chains, 1 / chains), (1 - np.eye(chains)) / (chains - 1)])
    controls = controls / (abs(controls).max(axis=1, keepdims=True) + 1e-100)
    mean = share @ series.T
    control_mean = share @ controls.T
    weighted = share[:, None] * controls
    slopes = np.linalg.pinv(weighted @ controls.T, 1e-8, hermitian=True) @ weighted @ (series.T - mean[:, None])
    result: np.ndarray = (mean - np.einsum("nc,ncm->nm", control_mean, slopes)).T
    return result


def _has_forgotten(series: np.ndarray, rounding: float) -> bool:
    """Whether block means, shaped (blocks, chains), show no trace of a slow mode, however weak.

    The ordered and random starts must agree, and chains must differ no more than their own blocks explain.
    """
    blocks, chains = series.shape
    means = series.mean(axis=0)
    random, ordered = means.reshape(2, -1)
    error = math.sqrt(2 * (random.var(ddof=1) + ordered.var(ddof=1)) / chains)
    explained = series.var(axis=0, ddof=1).mean() / blocks + rounding**2
    return bool(
        abs(random.mean() - ordered.mean()) <= _MOST_SIGMAS * error + rounding
        and means.var(ddof=1) <= explained * (1.6 + _MOST_SIGMAS * math.sqrt(2 / chains))
    )


def _autocorrelation_time(mean: np.ndarray, square: np.ndarray, draws: int, rounding: float) -> float:
    variance = np.maximum(square - mean**2, 0) + rounding**2
    return RunningMoments(mean, variance, draws).estimate().autocorrelation_time
