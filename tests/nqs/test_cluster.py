"""One state on two real Dask workers."""

from functools import partial

import numpy as np
import pytest
from loopback import dask_cluster

from spinloom import InputError, nqs
from spinloom.core import cluster, workers
from spinloom.nqs.convolutional import Convolutional

FRUSTRATED = nqs.j1j2("square:4x6", 0.5)
SHORT = {"ansatz": "pairs", "momentum": (0, 0), "steps": 5, "samples": 512, "accuracy": 0.1}
RING = nqs.tfi("chain:256", 0.9)


def assert_same(first, second):
    assert first.energy == second.energy
    assert np.array_equal(first.rungs[-1].history, second.rungs[-1].history)


def test_chains_on_a_cluster_give_the_local_numbers_as_its_workers_die(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_BRIEF_SECONDS", 0)
    monkeypatch.setattr(workers, "_POLL_SECONDS", 0.2)
    sent, send = [], cluster._Cluster._sent
    monkeypatch.setattr(cluster._Cluster, "_sent", lambda *given: sent.append(send(*given)) or sent[-1])
    local, local_ring = nqs.train(FRUSTRATED, **SHORT), nqs.train(RING, steps=3)
    small = nqs.train(nqs.tfi("chain:32", 1.5), steps=3)
    with dask_cluster(tmp_path) as (address, processes):
        for state, variational in ((small, False), (local_ring, True)):
            sent.clear()
            measure = partial(nqs.measure, state, variational=variational, samples=1, exact=False)
            assert measure().dataset.identical(measure(scheduler=address).dataset)
            assert sent
            assert None not in sent

        def killing(process):
            sent.clear()
            return lambda *_: len(sent) == 2 and process.kill()

        assert_same(nqs.train(RING, steps=3, scheduler=address), local_ring)
        assert_same(nqs.train(FRUSTRATED, **SHORT, scheduler=address, progress=killing(processes[0])), local)
        assert len(sent) > 5
        assert None not in sent
        assert processes[0].poll() is not None

        monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 0.4)
        assert_same(nqs.train(FRUSTRATED, **SHORT, scheduler=address, progress=killing(processes[1])), local)
    assert None in sent


def test_a_network_stays_on_its_own_device():
    with pytest.raises(InputError, match="either a scheduler or a network"):
        nqs.train(nqs.tfi("chain:4", 1), network=Convolutional("chain:4", 2, 3), scheduler="unused")
