"""Results are as precise as eager mode's, and gradients take its side at ties."""

from itertools import product

import pytest
import torch
from frontends.torch.compiling import leniently, strictly
from torch.nn import functional
from torch.testing import assert_close


@pytest.mark.parametrize(("rank", "mode"), [(2, "bilinear"), (2, "bicubic"), (2, "nearest"), (3, "bilinear")])
def test_grid_sample_on_whole_pixels_borders_and_mirrors(rank, mode):
    def function(image, grid):
        options = product(("zeros", "border", "reflection"), (False, True)[mode == "bicubic" :])
        return [functional.grid_sample(image, each, mode, *option) for each, option in zip(grid, options)]

    # Eighths are whole pixels, and the points between them, at size 4 without aligned corners and size 5 with them.
    image = torch.randn(1, 2, *(4, 5, 4)[:rank], requires_grad=True)
    grid = (torch.randint(-28, 29, (6, 1, *(300, 1, 1)[:rank], rank)) / 8).requires_grad_()
    results = (torch.stack(each(image, grid)) for each in (strictly(function, device="reference"), function))
    assert_close(*((each, *torch.autograd.grad(each.sum(), (image, grid))) for each in results), rtol=1e-4, atol=1e-3)


def test_piecewise_functions_at_their_ties():
    def function(x):
        pooled = functional.max_pool2d(x.floor()[None] + (x - x.detach())[None], 2)
        rows = x.abs(), x.clamp(-1, 1), x.maximum(-x), x.relu(), functional.hardtanh(x), functional.leaky_relu(x)
        return sum(each.sum() * 2**at for at, each in enumerate((*rows, x.amax(1), x.cummax(1)[0], pooled)))

    x = torch.tensor([[0.0, 0, 1, 1], [0, -1, 1, -1]], requires_grad=True)
    assert_close(*(torch.autograd.grad(each(x), x) for each in (leniently(function), function)))


def test_long_running_totals():
    def function(x):
        return x.cumsum(0), (1 + x * 1e-5).cumprod(0), x.logcumsumexp(0), (x * (1 + 1j)).cumsum(0)

    x = torch.full((200_000,), 0.3)
    assert_close(strictly(function)(x), function(x), rtol=1e-6, atol=0)


@pytest.mark.parametrize(("dtype", "end", "tolerance"), [(torch.float32, 9, 2e-5), (torch.float64, 26, 1e-12)])
def test_the_tails_of_erfc_and_its_relatives(dtype, end, tolerance):
    def function(x):
        return x.erfc(), torch.special.erfcx(x.abs()), torch.special.log_ndtr(x), torch.special.log_ndtr(-x)

    x = torch.linspace(-3, end, 97, dtype=dtype, requires_grad=True)
    results = leniently(function)(x), function(x)
    assert_close(*((*each, *torch.autograd.grad(each[0].sum(), x)) for each in results), rtol=tolerance, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_many_narrow_floats_added_into_one_place(dtype):
    def function(table, rows, ids):
        spread = ids[:, None].expand_as(rows)
        return (
            table.scatter_add(0, spread, rows),
            table.scatter_reduce(0, spread, rows, "sum"),
            table.index_add(0, ids, rows),
            table.index_put((ids,), rows, accumulate=True),
            torch.ops.aten.embedding_dense_backward(rows, ids, 2, -1, False),
        )

    table, rows, ids = torch.zeros(2, 16, dtype=dtype), torch.ones(4096, 16, dtype=dtype), torch.zeros(4096).long()
    expected = [each.to(dtype) for each in function(table.float(), rows.float(), ids)]
    assert_close(list(strictly(function)(table, rows, ids)), expected, rtol=0, atol=0)
