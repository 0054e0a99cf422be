"""Matrix products and attention on a GPU, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import tensorweld as tw
from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Gemm
from tensorweld.backends.cuda.runtime.device import Device
from tensorweld.ir.kernel.scalar import Buffer

generator = np.random.default_rng(0)


def whole_numbers(*shape, dtype=np.float32):
    """Their products are exact, even in bfloat16's 8 bits once they are rounded as NumPy would."""
    return generator.integers(-4, 5, shape).astype(dtype)


@pytest.fixture
def operations(monkeypatch):
    seen, command = [], Device.command
    monkeypatch.setattr(
        Device, "command", lambda self, *rest, **more: seen.append(rest[0]) or command(self, *rest, **more)
    )
    return seen


ONE_CALL = {
    "plain": (lambda a, b: a @ b, (33, 20), (20, 17)),
    "left transposed": (lambda a, b: a.T @ b, (20, 33), (20, 17)),
    "right transposed": (lambda a, b: a @ b.T, (33, 20), (17, 20)),
    "result transposed": (lambda a, b: (a @ b).T, (33, 20), (20, 17)),
    "slices": (lambda a, b: a[1:, 3:] @ b[2:, 1:], (34, 23), (22, 18)),
    "batched": (lambda a, b: a @ b, (2, 3, 33, 20), (2, 3, 20, 17)),
    "shared right operand": (lambda a, b: a @ b, (3, 33, 20), (20, 17)),
    "one row": (lambda a, b: a @ b, (1, 90), (90, 70)),
    "bias": (lambda a, b, c: a @ b + c, (33, 20), (20, 17), (17,)),
    "scale, bias and residual": (lambda a, b, c, d: d + (a @ b * 0.5 + c), (33, 20), (20, 17), (17,), (33, 17)),
}
WITH_STAGES = {
    "activation": (lambda a, b: np.maximum(a @ b, 0), (33, 20), (20, 17)),
    "bias down the rows": (lambda a, b, c: a @ b + c[:, None], (33, 20), (20, 17), (33,)),
    "strided operand": (lambda a, b: a[::2, ::2] @ b[::-1], (66, 40), (20, 17)),
    "heads": (lambda a, b: np.einsum("bqhd,bkhd->bhqk", a, b), (2, 21, 3, 16), (2, 19, 3, 16)),
}


@pytest.mark.parametrize("name", [*ONE_CALL, *WITH_STAGES])
def test_products_go_to_the_library(name, gpu, operations):
    function, *shapes = (ONE_CALL | WITH_STAGES)[name]
    arrays = [whole_numbers(*shape) for shape in shapes]
    np.testing.assert_array_equal(tw.jit(function, device=gpu)(*arrays), function(*arrays))
    assert sum(isinstance(each, Gemm) for each in operations) == 1
    assert (len(operations) == 1) == (name in ONE_CALL)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.complex64, np.complex128])
def test_dtypes(dtype, gpu, operations):
    a, b, c = (whole_numbers(*shape, dtype=dtype) for shape in [(3, 24, 40), (3, 40, 17), (17,)])
    if np.dtype(dtype).kind == "c":
        a, b = a * dtype(1 + 2j), b * dtype(2 - 1j)
    wide = np.promote_types(np.complex64 if a.dtype.kind == "c" else np.float32, np.float64)
    exact = a.astype(wide) @ b.astype(wide)
    # NumPy gives float32 for a product of bfloat16.
    product = tw.jit(lambda a, b: (a @ b).astype(dtype), device=gpu)(a, b)
    biased = tw.jit(lambda a, b, c: (a @ b).astype(dtype) + c, device=gpu)(a, b, c)
    np.testing.assert_array_equal(product, exact.astype(dtype), strict=True)
    np.testing.assert_array_equal(biased, exact.astype(dtype) + c, strict=True)
    assert {each.a.buffer.dtype for each in operations if isinstance(each, Gemm)} == {a.real.dtype}


def test_a_long_float16_product_is_summed_in_float32(gpu):
    a, b = np.full((8, 40_000), 0.125, np.float16), np.full((40_000, 8), 0.125, np.float16)
    np.testing.assert_array_equal(tw.jit(np.matmul, device=gpu)(a, b), np.full((8, 8), 625, np.float16))


def test_float32_keeps_all_its_bits_unless_asked(gpu):
    a, b = np.full((256, 256), 1 + 2**-15, np.float32), np.eye(256, dtype=np.float32)
    np.testing.assert_array_equal(tw.jit(np.matmul, device=gpu)(a, b), a)
    if gpu == "cuda":
        np.testing.assert_array_equal(tw.jit(np.matmul, device=gpu, tf32=True)(a, b), np.ones_like(a))


@pytest.mark.parametrize("shapes", [((0, 70), (70, 80)), ((70, 0), (0, 80)), ((70_000, 2, 3), (70_000, 3, 2))], ids=str)
def test_empty_and_tiny_matrices(shapes, gpu):
    a, b = (whole_numbers(*shape) for shape in shapes)
    np.testing.assert_array_equal(tw.jit(np.matmul, device=gpu)(a, b), a @ b)


def test_a_donated_residual_is_updated_in_place(gpu):
    x, a, b = whole_numbers(33, 17), whole_numbers(33, 20), whole_numbers(20, 17)
    for function in (lambda x, a, b: x + a @ b, lambda x, a, b: x * (a @ b)):
        expected = function(x, a, b)
        tw.jit(function, device=gpu, donate=["x"])(x, a, b)
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("is_in_runs", [False, True])
def test_attention(is_in_runs, gpu, request):
    if is_in_runs:
        request.getfixturevalue("eager_stages")
    q, k, v = (generator.standard_normal((2, 3, length, 16)).astype(np.float32) for length in (21, 30, 30))
    mask = generator.random((2, 1, 21, 30)) < 0.7
    mask[0, 0, 4] = False
    got = tw.jit(lambda q, k, v, mask: tw.nn.attention(q, k, v, mask=mask), device=gpu)(q, k, v, mask)
    weights = np.exp(q.astype(np.float64) @ k.mT / 4) * mask
    np.testing.assert_allclose(got, weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v, atol=2e-6)


def test_a_later_run_of_queries_may_need_more_workspace():
    """Fewer rows are split into more parts."""
    facts, (parts, totals) = Facts({}, {}, {}, 1), (Buffer(name, np.dtype(np.float32)) for name in ("parts", "totals"))
    for buffer, count in ((parts, 128 * 9), (totals, 128), (parts, 117 * 10), (totals, 117)):
        facts.reserve(buffer, count)
    assert facts.workspace[totals] + 4 * 128 <= facts.workspace[parts] <= facts.workspace_bytes - 4 * 117 * 10
