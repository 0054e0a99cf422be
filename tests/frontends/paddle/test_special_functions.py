"""The recordings compare four digits. These functions are series of our own, so the others are checked here."""

import math

import numpy as np
import pytest
from frontends.paddle import recordings

import tensorweld as tw


@pytest.fixture(params=["reference", "cpu"])
def special(request, tmp_path):
    model = tw.load(recordings.unpack("unary.pir", "lgamma, float64", tmp_path), device=request.param)
    return lambda x: dict(zip(["lgamma", "digamma", "erfinv"], model.run({"x0": x})))


def test_log_gamma(special):
    x = np.concatenate([np.geomspace(1e-300, 1e300, 500), np.linspace(-40.013, 40, 1999)])
    np.testing.assert_allclose(special(x)["lgamma"], list(map(math.lgamma, x)), rtol=1e-14, atol=2e-14)


def test_digamma_gives_the_harmonic_numbers(special):
    expected = np.cumsum(1 / np.arange(1.0, 50)) - np.euler_gamma
    np.testing.assert_allclose(special(np.arange(2.0, 51))["digamma"], expected, rtol=1e-14)


def test_inverse_erf(special):
    small, tails = np.geomspace(1e-150, 0.5, 500), 1 - np.geomspace(2.0**-53, 0.5, 500)
    np.testing.assert_allclose(list(map(math.erf, special(small)["erfinv"])), small, rtol=1e-14)
    np.testing.assert_allclose(list(map(math.erfc, special(tails)["erfinv"])), 1 - tails, rtol=2e-13)
