import signal

import pytest

from spinloom.core import stopping
from spinloom.core.stopping import deferred_stop


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_end_of_the_block(number):
    events = []
    previous = signal.signal(number, lambda *_: events.append("signal"))
    try:
        with deferred_stop() as must_stop:
            assert not must_stop()
            signal.raise_signal(number)
            signal.raise_signal(number)
            assert must_stop()
            events.append("checkpoint")
    finally:
        signal.signal(number, previous)
    assert events == ["checkpoint", "signal"]


def test_a_user_who_insists_stops_the_work_at_once(monkeypatch):
    monkeypatch.setattr(stopping, "_INSISTING_SECONDS", -1)
    events = []
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), deferred_stop():
        signal.raise_signal(signal.SIGINT)
        events.append("went on")
    signal.signal(signal.SIGINT, previous)
    assert not events
