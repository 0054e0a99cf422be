"""What eager mode runs, runs. What it refuses gives no value."""

import operator

import pytest
import torch
from frontends.torch.compiling import assert_like_eager, leniently, strictly
from torch.nn import functional
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::tensorweld.FallbackWarning")


def test_functions_that_are_compiled_only_for_real_numbers():
    def function(z):
        return (z * 2).atanh() + z.expm1(), z.cumprod(0), z.prod(), z.rsqrt().exp(), z.logcumsumexp(0)

    z = torch.randn(3, dtype=torch.cfloat)
    assert_close(leniently(function)(z), function(z))


def test_python_complex_numbers_in_a_backward_pass():
    def function(x):
        return ((2j * x).exp() / (1 - 1j) + (x * (3 + 1j)) ** 2).imag.sum()

    x = torch.randn(3, requires_grad=True)
    assert_close(*(torch.autograd.grad(each(x), x) for each in (strictly(function), function)))


def test_integer_arithmetic_on_sizes_stays_exact():
    def function(x, big):
        n = x.shape[0]
        return x * (n & 5), x + (n | 8), x + (n ^ 3), x + (n << 2), x + (n >> 1), x + big // -n, x + big % -n

    calls = ((torch.ones(n, dtype=torch.long), 2**60 + n) for n in (7, 6))
    assert_like_eager(function, *calls, dynamic=True)


@pytest.mark.parametrize("before", [lambda w: w * 3, lambda w: -w / 2])
def test_a_sparse_gradient_flows_on(before):
    def function(table, ids):
        return functional.embedding(ids, before(table), sparse=True).sum()

    table, ids = torch.randn(5, 2, requires_grad=True), torch.tensor([3, 0, 3])
    assert_close(*(torch.autograd.grad(f(table, ids), table)[0].to_dense() for f in (leniently(function), function)))


DIVISIONS = {
    "floor": operator.floordiv,
    "remainder": operator.mod,
    "fmod": torch.fmod,
    "trunc": lambda x, y: x.div(y, rounding_mode="trunc"),
}


@pytest.mark.parametrize("name", DIVISIONS)
def test_an_integer_division_by_zero(name, device):
    compiled, x = strictly(lambda x, y: DIVISIONS[name](x, y), device=device), torch.arange(-20, 20)
    assert_close(compiled(x, x | 1), DIVISIONS[name](x, x | 1))
    with pytest.raises(ValueError, match=r"test_refusals.py:\d+ .*by zero"):
        compiled(x, x * 3)


def test_a_number_that_becomes_zero_as_a_divisor():
    compiled, x = strictly(lambda x, n: x // n, dynamic=True), torch.arange(4)
    assert_close(compiled(x, 2), x // 2)
    with pytest.raises(Exception, match="by zero"):
        compiled(x, 0)


OVERFLOWING = {
    "clamp": lambda x, n: x.clamp(0, n),
    "masked_fill": lambda x, n: x.masked_fill(x > 5, n),
    "full_like": lambda x, n: torch.full_like(x, n),
    "pad": lambda x, n: functional.pad(x, (1, 1), value=n),
}


@pytest.mark.parametrize(("name", "dynamic"), [*((name, False) for name in OVERFLOWING), ("clamp", True)])
def test_a_scalar_that_does_not_fit_the_dtype(name, dynamic):
    function, x = OVERFLOWING[name], torch.tensor([0, 9, 200], dtype=torch.uint8)
    compiled = leniently(function, dynamic=dynamic)
    assert_close(compiled(x, 100), function(x, 100))
    for each in (function, compiled):
        with pytest.raises(RuntimeError, match="overflow"):
            each(x, 300)


REFUSED = {
    "mixed matrices": lambda x: x @ x.bfloat16(),
    "a softmax of integers": lambda x: x.long().softmax(0),
    "a product of bools": lambda x: x.bool() @ x.bool(),
    "an out of another dtype": lambda x: torch.complex(x, x, out=x.to(torch.cdouble)),
    "a reversed range": lambda x: x.clone().uniform_(2, 1),
    "a source that would broadcast": lambda x: x.index_add(0, torch.arange(2), x[:, :1]),
    "an index from the end": lambda x: x.index_copy(0, -torch.arange(2), x),
    "boundaries in rows": lambda x: torch.bucketize(x, x),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_only_eagers_kernels_refuse(name):
    for function in (REFUSED[name], leniently(REFUSED[name], device="reference")):
        with pytest.raises((RuntimeError, IndexError)):
            function(torch.ones(2, 2))
