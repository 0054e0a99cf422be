"""`scipy.special` under `tw.jit`, against SciPy."""

import itertools
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from frontends.numpy.agreement import assert_same, plainly, sample
from scipy import special

import tensorweld as tw
from tensorweld.frontends.numpy.functions.elementwise.special import FORMULAS

pytestmark = pytest.mark.uncached  # The formulas are under test, and a second run would add nothing.

ENDS = [0.0, -0.0, 0.5, 1, 2, -1, -3, 25, 171, 172, -170.5, 1e-300, np.inf, -np.inf, np.nan]
ORDINARY = np.concatenate([sample("f8", (200,)) * 3, sample("f8", (50,), 1) * 20, np.linspace(0.003, 1.997, 100)])
TAILS = np.concatenate(
    [np.geomspace(1e-300, 1e-3, 50), 1 - np.geomspace(1e-15, 1e-3, 20), np.geomspace(1e3, 1e300, 20)]
)
# Near their zeros, SciPy's errors are absolute.
CANCELLING = ("betaln", "digamma", "gammaln", "kl_div", "loggamma")


def operands_of(ufunc):
    if ufunc.nin == 1:
        return [np.concatenate([ENDS, ORDINARY, TAILS])]
    pairs = np.array(list(itertools.product([0, 0.5, 1, 2, -3, 25, np.nan], [0.5, 1, 2, 25, np.nan]))).T
    pairs = np.concatenate([pairs, pairs[::-1], [[0], [0]]], 1)
    return list(np.concatenate([pairs, [ORDINARY, ORDINARY[::-1]]], 1))


def assert_like_scipy(names, device):
    ufuncs = [getattr(special, name) for name in names]
    operands = list(map(operands_of, ufuncs))
    compiled = tw.jit(lambda operands: [ufunc(*each) for ufunc, each in zip(ufuncs, operands)], device=device)
    for name, ufunc, given, got in zip(names, ufuncs, operands, compiled(operands)):
        floor = 1e-13 if name in CANCELLING else 1e-305
        np.testing.assert_allclose(got, plainly(ufunc, *given), 2e-13, floor, err_msg=name)


def test_every_ufunc():
    assert_like_scipy(list(FORMULAS), "reference")


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_compiled(device):
    assert_like_scipy(["gamma", "ndtri"], device)


def test_relative_errors_where_scipys_are_absolute():
    x = np.concatenate([1 + np.geomspace(1e-15, 0.4, 20), 2 - np.geomspace(1e-15, 0.4, 20)])
    with mpmath.workdps(40):
        expected = [float(mpmath.loggamma(each)) for each in x]
    np.testing.assert_allclose(tw.jit(special.gammaln, device="reference")(x), expected, 2e-15)


def test_dtypes_and_reductions():
    def function(x, i, p):
        return (
            (special.erf(i), special.expit(x), special.xlogy(2, x), special.ndtr(p), special.psi(x)),
            (special.logsumexp(x), special.logsumexp(i, -1, keepdims=True), special.logsumexp([p, -np.inf])),
            (special.logsumexp(x, 0, i, return_sign=True), special.logsumexp(x, 1, x * x)),
            (special.softmax(x), special.softmax(i, 0), special.log_softmax(x, -1)),
        )

    compiled = tw.jit(function, device="reference")
    for shape in [(3, 4), (1, 1)]:
        given = sample("f4", shape) * 9, sample("i4", shape), 0.3
        assert_same(compiled(*given), plainly(function, *given))
    assert compiled.compile_count == 1


@pytest.mark.parametrize("name", sorted(FORMULAS.keys() - {"gammasgn"}))
def test_derivatives_agree_with_differences(name):
    """Also at the whole numbers and the boundaries where a formula changes."""
    ufunc, step = getattr(special, name), 1e-6
    x = np.array([-12.3, -2.5, -1, -0.5, 0, 0.001, 0.25, 0.5, 0.9, 1, 2, 3, 10, 20, 25.5])
    others = [1.75] * (ufunc.nin - 1)
    below, at, above = (plainly(ufunc, x + each, *others) for each in (-step, 0, step))
    is_smooth = plainly(lambda: abs(above + below - 2 * at) < 1e-9 * (abs(at) + 1e-2)) & ((x != 0) | (name != "cbrt"))
    got = tw.jit(tw.grad(lambda x: ufunc(x, *others).sum()), device="reference")(x[is_smooth])
    np.testing.assert_allclose(got, (above[is_smooth] - below[is_smooth]) / (2 * step), 1e-5, 1e-7)


def test_what_is_not_compiled_is_refused():
    for function in (lambda x: special.gamma(x * 1j), lambda x: special.jv(0, x)):
        with pytest.raises(tw.UnsupportedError, match=r"tw\.callback"):
            tw.jit(function)(np.ones(2))


def test_scipy_is_not_imported():
    script = "import sys, numpy, tensorweld; tensorweld.jit(numpy.i0, device='reference')(1.0)"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'scipy' not in sys.modules"], check=True)
