import numpy as np
import pytest
import scipy.signal

from spinloom.core.estimates import estimate, with_error


def test_error_and_time_of_an_autoregressive_series():
    rho, chains, draws = 0.8, 400, 2000
    series = scipy.signal.lfilter(
        [np.sqrt(1 - rho**2)], [1, -rho], np.random.default_rng(0).normal(size=(chains, draws))
    )
    found, time = estimate(series), (1 + rho) / (1 - rho)
    assert found.error == pytest.approx(np.sqrt(time / series.size), rel=4 / np.sqrt(2 * chains))
    assert found.autocorrelation_time == pytest.approx(time, rel=4 / np.sqrt(chains))
    assert found.mixed


def test_drifting_chains_get_a_long_time_and_are_not_mixed():
    ramps = np.outer([1, -1] * 16, np.linspace(-2, 2, 500))
    found = estimate(np.random.default_rng(0).normal(size=(32, 500)) + ramps)
    assert found.autocorrelation_time > 50
    assert not found.mixed


def test_a_constant_is_exact_and_stuck_chains_are_not_mixed():
    assert estimate(np.full((4, 10), -8.0)).mixed
    assert not estimate(np.repeat([[1.0], [2.0]], 10, axis=1)).mixed


def test_values_print_to_the_digits_of_their_error():
    assert with_error(-311.138612, 0.00412) == "-311.1386 ± 0.0041"
    assert with_error(-8, 0) == "-8 ± 0"
    assert with_error(1.24e-12, 3e-14) == "(1.240 ± 0.030)e-12"
    assert with_error(-17018113167, 28712) == "(-1.7018113 ± 0.0000029)e10"
