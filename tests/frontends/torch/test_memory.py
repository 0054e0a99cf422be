"""Lazy flags, raw storage and arguments that share memory mean what they do in eager mode."""

import numpy as np
import pytest
import torch
from frontends.torch.compiling import assert_like_eager, leniently, strictly
from torch.testing import assert_close

import tensorweld as tw
from tensorweld.frontends.torch import fallbacks

pytestmark = pytest.mark.filterwarnings("ignore::tensorweld.FallbackWarning")

FLAGGED = {"conjugate": torch.conj, "negative": torch._neg_view, "both": lambda z: z.conj()._neg_view()}


@pytest.mark.parametrize("flag", FLAGGED)
def test_a_lazy_gradient(flag):
    def function(z):
        return z.sin() * z

    z, gradient = torch.randn(4, dtype=torch.cfloat, requires_grad=True), torch.randn(4, dtype=torch.cfloat)
    assert_close(*(torch.autograd.grad(each(z), z, FLAGGED[flag](gradient)) for each in (strictly(function), function)))


@pytest.mark.parametrize("flag", FLAGGED)
def test_a_lazy_argument_is_written(flag):
    def function(z):
        return z.add_(1 + 2j) * 3

    theirs = (ours := torch.randn(4, dtype=torch.cfloat)).clone()
    assert_close((strictly(function)(FLAGGED[flag](ours)), ours), (function(FLAGGED[flag](theirs)), theirs))


def test_a_fallback_whose_result_is_lazy_unlike_its_prediction():
    @torch.library.custom_op("tensorweld_tests::adjoint", mutates_args=())
    def adjoint(z: torch.Tensor) -> torch.Tensor:
        return z.clone().conj()

    adjoint.register_fake(torch.empty_like)
    z = torch.randn(3, dtype=torch.cfloat)
    assert_close(leniently(lambda z: adjoint(z) * 2j)(z), z.conj() * 2j)


def test_as_strided_of_a_lazy_conjugate():
    assert_like_eager(lambda z: (z * 2).conj().as_strided((2, 2), (1, 1)) + 1, (torch.randn(4, dtype=torch.cfloat),))


def test_as_strided_reaches_beyond_an_argument_at_any_offset():
    whole = torch.arange(12.0)
    calls = (whole[:4],), (whole[3:7],)
    assert_like_eager(lambda x: (x.as_strided((3,), (2,), 5) + 1, x.as_strided((3,), (2,)) + 1), *calls)


def test_as_strided_of_a_row_major_intermediate_is_compiled():
    def function(x, y):
        doubled = x * 2
        doubled.as_strided((2,), (5,)).add_(1)
        return doubled, y.T.contiguous().as_strided((2, 3), (1, 2)) + 1

    assert_like_eager(function, (torch.randn(3, 4), torch.randn(3, 4)))


def test_as_strided_of_an_intermediate_in_another_layout():
    def function(x):
        return x.roll(1, 2).as_strided((7,), (2,)) * 2

    x = torch.randn(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    assert_close(leniently(function)(x), function(x))
    torch._dynamo.reset()
    with pytest.raises(Exception, match="as_strided of a tensor that may not be row-major"):
        strictly(function)(x)


def test_a_write_through_as_strided_beyond_an_argument():
    def function(x):
        x.as_strided((3,), (3,)).add_(1)

    ours, theirs = torch.zeros(8), torch.zeros(8)
    leniently(function)(ours[:4]), function(theirs[:4])
    assert_close(ours, theirs)


def test_dtype_views_of_a_written_argument():
    def function(x):
        before = x.view(torch.int16) + 1
        x.view(torch.int32).bitwise_and_(2**31 - 1)
        return before, x.neg_().view(torch.int32) >> 31

    theirs = (ours := torch.randn(6)).clone()
    assert_close((strictly(function)(ours), ours), (function(theirs), theirs), rtol=0, atol=0)


def written_then_read(x, y):
    x.mul_(2)
    return y + 1


@pytest.mark.parametrize("starts", [((0, 4), (0, 2), (3, 1)), ((0, 2), (0, 1), (0, 4), (4, 0))])
def test_arguments_that_overlap_in_only_some_calls(starts):
    compiled = leniently(written_then_read)
    for first, second in starts:
        wholes = torch.arange(8.0), torch.arange(8.0)
        results = [
            (call(whole[first : first + 4], whole[second : second + 4]), whole)
            for call, whole in zip((compiled, written_then_read), wholes)
        ]
        assert_close(*results)


def test_an_expanded_argument_is_filled():
    row = torch.zeros(3)
    leniently(lambda x: x.fill_(2))(row.expand(2, 3))
    assert row.tolist() == [2, 2, 2]


def test_two_storages_over_one_array(monkeypatch):
    monkeypatch.setattr(fallbacks, "_warned_about", set())
    array = np.arange(4.0)
    with pytest.warns(tw.FallbackWarning, match="whose memory another shares"):
        result = leniently(written_then_read)(torch.from_numpy(array), torch.from_numpy(array))
    assert result.tolist() == [1, 3, 5, 7]


@pytest.mark.filterwarnings("error::tensorweld.FallbackWarning")
def test_separate_parts_of_one_storage_stay_compiled(monkeypatch):
    monkeypatch.setattr(fallbacks, "_warned_about", set())
    whole = torch.arange(4.0)
    assert strictly(written_then_read)(whole[:2], whole[2:]).tolist() == [3, 4]
    assert whole.tolist() == [0, 2, 2, 3]
