"""Judges of a spin graph that share no code with the simulator: dense relaxation, and Kuramoto's equations."""

import numpy as np


def pinned_phases(graph, samples):
    phase = np.zeros((len(samples), graph.n_spins))
    features = np.reshape(samples, (len(samples), -1))[:, graph.input_index]
    phase[:, graph.input_spin] = features * graph.input_scale + graph.input_offset
    phase[:, graph.reference_spin] = graph.reference_phase
    return phase


def working_spins(graph):
    return np.setdiff1d(np.arange(graph.n_spins), np.append(graph.input_spin, graph.reference_spin))


def dense_drive(graph, gain=1.0):
    drive = np.zeros((graph.n_spins, graph.n_spins))
    drive[graph.target, graph.source] = -graph.coupling * gain
    return drive + drive.T if graph.reciprocal else drive


def read_out(graph, phase):
    turned = np.angle(np.exp(1j * (phase[:, graph.output_spin] - graph.output_carrier)))
    return turned * graph.output_scale + graph.output_offset


def relaxed(graph, samples, noise=0.0, gain=1.0, seed=0):
    """Every spin's phase: each in turn goes to its own minimum until all rest, and a last sweep adds the noise."""
    random, drive, working = np.random.default_rng(seed), dense_drive(graph, gain), working_spins(graph)
    phase = pinned_phases(graph, samples)
    phase[:, graph.input_spin] += random.normal(0, noise, (len(phase), len(graph.input_spin)))
    phase[:, working] = random.uniform(-np.pi, np.pi, (len(phase), len(working)))
    spins = np.exp(1j * phase)
    if graph.reciprocal:  # Spins that are not coupled move together, in the order of a greedy colouring.
        colour = np.full(graph.n_spins, -1)
        for spin in working:
            colour[spin] = min(set(range(graph.n_spins)) - set(colour[drive[spin] != 0]))
        working = working[np.argsort(colour[working], kind="stable")]

    def sweep(spread):
        before = spins.copy()
        for spin in working:
            spins[:, spin] = np.exp(1j * (np.angle(spins @ drive[spin]) + random.normal(0, spread, len(spins))))
        return np.abs(spins - before).max()

    for _ in range(300 if graph.reciprocal else 0):
        if sweep(0) < max(1e-7, noise / 100):
            break
    sweep(noise)
    return np.angle(spins)


def integrated(graph, samples, back_coupling=0.0, detuning=0.0, drive_noise=0.0, gain=1.0, seed=0, steps=2500):
    """Every spin's phase after Euler steps of dθ/dt = Δ + Σ K sin(θ_j - θ_i + turn), in units of the rate.

    Each row is a device of its own if `detuning`, shaped (samples, spins), says so. Drive noise is a turn of each
    spin's couplings that lasts for the sample, with the variance drive_noise² / margin.
    """
    random, working = np.random.default_rng(seed), working_spins(graph)
    strength = np.abs(dense_drive(graph)).sum(axis=1)
    rates = dense_drive(graph, gain) / (strength[working].max() if graph.reciprocal else strength[:, None] + 1e-300)
    rates = rates + back_coupling * rates.T
    phase = relaxed(graph, samples, gain=gain, seed=seed)
    margin = np.abs(np.exp(1j * phase) @ rates.T) / (np.abs(rates).sum(axis=1) + 1e-300) + 1e-300
    turn = np.exp(1j * drive_noise * random.normal(size=phase.shape) / np.sqrt(margin))
    for _ in range(steps):
        spins = np.exp(1j * phase)
        phase[:, working] += 0.8 * (detuning + (turn * (spins @ rates.T) * spins.conj()).imag)[:, working]
    return phase
