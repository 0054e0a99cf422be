"""The gradients of array functions: against differences where they are smooth, and by convention elsewhere."""

import numpy as np
import pytest

import tensorweld as tw

STEP = 1e-6
KEY = tw.random.key(7)
IDS = np.array([2, 0, 2, 2, -1])
PAIRS = np.array([[0, 1], [2, 2], [0, 1], [-1, 0]])
VISIBLE = np.array([[True, False, True], [False, False, False], [True, True, False]])


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def weighted_sum(y):
    weights = np.cos(tw.arange(y.size) * 1.3 + 0.4).reshape(y.shape)
    return np.sum(np.real(y * (1 + 0.5j) if y.dtype.kind == "c" else y) * weights)


def loss_of(function):
    return lambda x: weighted_sum(function(x))


def with_zeros(x):
    return x * np.array([[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])


def written_through_views(x):
    y = x * 2
    y[1:, ::2] *= x[:-1, 1::2]
    y.T[0] += np.sin(y[:, 3])
    return y


SMOOTH = {
    "einsum diagonal": lambda x: tw.einsum("ii,ij->ij", x[:, :3], x),
    "einsum trace": lambda x: tw.einsum("ii", x[:, 1:] ** 2),
    "einsum repeated twice": lambda x: tw.einsum("iji,jj->i", x[:, :3, None] * x[0, :3], x[:, 1:]),
    "einsum broadcast": lambda x: tw.einsum("...ij,...j->...i", x[None], x[:2, :1]),
    "einsum of three": lambda x: tw.einsum("ij,kj,kl->il", x, x, x * 1j + 1),
    "einsum lone label": lambda x: tw.einsum("ij,k->k", x, x[0]),
    "gather_nd": lambda x: tw.gather_nd(x * x, PAIRS),
    "gather_nd rows": lambda x: tw.gather_nd(x * x, IDS[:, None]),
    "gather_nd batched": lambda x: tw.gather_nd(x * x, PAIRS[:3, :, None], batch_dims=1),
    "gather_nd depth 0": lambda x: tw.gather_nd(x * x, PAIRS[:, :0]),
    **{
        f"scatter {mode}": lambda x, mode=mode: getattr(x.at[IDS], mode)(np.sin(x[[0, 1, 2, 1, 0]] * 3) * x[1, ::-1])
        for mode in ("set", "add", "multiply", "min", "max")
    },
    "steps": lambda x: x[::2, ::-3] * x[-1:0:-1, 1::2],
    "empty slices": lambda x: np.concatenate([x[2:1], x[5:], x * x, x[:0:2], x[-9::-1]]),
    "writes": written_through_views,
    "mask": lambda x: x[x > 0] ** 3,
    "mask broadcast": lambda x: x[x > 0][:, None] * x[x == x.max()] * x[0],
    "mask assignment": lambda x: x.at[x < 0].set(x[0, 0] ** 2),
    "sort and median": lambda x: np.sort(x, axis=0) * np.median(x, axis=1, keepdims=True),
    "padding": lambda x: np.pad(x, 2, mode="reflect") * np.pad(x, 2),
    "repeats": lambda x: np.repeat(x, 2, axis=1) * np.roll(np.tile(x, 2), 3),
    "triangles": lambda x: np.tril(x) @ np.triu(x).T + np.diag(np.diagonal(x)),
    "spreads": lambda x: np.std(x, axis=0, ddof=1) * np.var(x) + np.average(x, axis=0, weights=x[:, 0] ** 2),
    "norms": lambda x: sum(np.linalg.norm(x, ord, axis=1) for ord in (1, 2, 3, -1, np.inf)),
    "complex products": lambda x: np.prod(x + 1j * x[::-1], axis=0) + np.cumprod(x + 0.5j, axis=0),
    "promoted to complex": lambda x: np.exp(x * (1 + 2j)) @ x.T,
    "dropout": lambda x: tw.nn.dropout(x * x, 0.5, KEY),
    "embedding": lambda x: tw.nn.embedding(x, IDS[:4], padding_idx=0) ** 2,
    "attention": lambda x: tw.nn.attention(x, np.sin(x), x * x, scale=x[0, 0]),
    "attention masked": lambda x: tw.nn.attention(x, np.sin(x), x * x, VISIBLE, causal=True),
    "attention biased": lambda x: tw.nn.attention(x, np.sin(x), x * x, np.where(VISIBLE, x[:, :3], -np.inf)),
    "layer_norm": lambda x: tw.nn.layer_norm(x, x[0], x[1]) + tw.nn.rms_norm(x, x[2]),
}
WITH_ZEROS = {
    "prod": lambda x: np.prod(x, axis=1),
    "prod of all": lambda x: np.prod(x[::2]),
    "cumprod": lambda x: np.cumprod(x, axis=1),
    "complex prod": lambda x: np.prod(x * (1 + 2j), axis=1),
    "complex cumprod": lambda x: np.cumprod(x * (1 - 1j), axis=1),
    "scatter multiply": lambda x: x[::-1].at[IDS[:3]].multiply(x),
    "whole powers": lambda x: x**0 + x**1 + x**2 + x**3,
}
POINTS = [pytest.param(function, random(3, 4), id=name) for name, function in SMOOTH.items()]
POINTS += [pytest.param(function, with_zeros(random(3, 4)), id=f"{name} at 0") for name, function in WITH_ZEROS.items()]


def differences(function, x, direction):
    return (function(x + STEP * direction) - function(x - STEP * direction)) / (2 * STEP)


@pytest.mark.parametrize(("function", "x"), POINTS)
def test_gradients_and_their_gradients_match_differences(function, x):
    loss, direction = loss_of(function), random(3, 4, seed=1)
    value, gradient = (tw.jit(each, device="reference") for each in (loss, tw.grad(loss)))
    np.testing.assert_allclose(np.vdot(gradient(x), direction), differences(value, x, direction), 1e-6, 1e-7)
    np.testing.assert_allclose(tw.jvp(loss, [x], [direction])[1], np.vdot(gradient(x), direction), 1e-10, 1e-12)
    bent = tw.grad(lambda x: np.sum(tw.grad(loss)(x) * direction))(x)
    np.testing.assert_allclose(bent, differences(gradient, x, direction), 1e-5, 1e-6)
    np.testing.assert_allclose(tw.jit(tw.grad(loss))(x), gradient(x), 1e-10, 1e-12, equal_nan=False, strict=True)


@pytest.mark.parametrize("zeros", [1, 2, 3, 4])
@pytest.mark.parametrize("multiply", [np.prod, lambda z: np.cumprod(z)[-1]], ids=["prod", "cumprod"])
def test_every_derivative_of_a_complex_product_with_zeros(multiply, zeros):
    slopes, starts = np.array([1 + 2j, 3 - 1j, -2 + 1j, 0.5j]), np.array([0] * zeros + [2 - 1j] * (4 - zeros))
    polynomial = np.prod([np.polynomial.Polynomial(line) for line in zip(starts, slopes)])

    def derivative(t):
        return np.real(multiply(starts + slopes * t))

    for order in range(1, 5):
        derivative = tw.grad(derivative)
        actual = tw.jit(derivative, device="reference")(np.array(0.0))
        np.testing.assert_allclose(actual, polynomial.deriv(order)(0).real, 1e-10, 1e-10)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_products_of_whole_numbers_are_exact(dtype, device):
    def products(z):
        return np.prod(z), np.prod(z, 0), np.prod(z, (0, 2), keepdims=True), np.cumprod(z, 1), np.prod(z[:0], 0)

    z = np.array([1j, 1j, 1 + 1j, 2 - 1j, -1, 1j, 1 - 1j, 3, -1j, 1 + 2j, 1j, -2j], dtype).reshape(2, 3, 2)
    with_gradient = tw.grad(lambda z: (np.real(np.prod(z)), products(z)), has_aux=True)
    for results in (tw.jit(products, device=device)(z), tw.jit(with_gradient, device=device)(z)[1]):
        for actual, expected in zip(results, products(z), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


CONVENTIONS = {
    "abs": (abs, [0, -2], [0, -1]),
    "complex abs": (lambda x: abs(x * 1j), [0, -2], [0, -1]),
    "relu": (tw.nn.relu, [0, 1, -1], [0, 1, 0]),
    "maximum": (lambda x: np.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "maximum of itself": (lambda x: np.maximum(x, x), [3], [1]),
    "max": (np.max, [2, 1, 2, 2, 2], [0.25, 0, 0.25, 0.25, 0.25]),
    "running max": (np.maximum.accumulate, [2, 1, 2, 0], [2, 0, 2, 0]),
    "indexed max": (lambda x: x[:1].at[[0, 0, 0]].max(x[1:]), [2, 2, 1, 0], [0.5, 0.5, 0, 0]),
    "clip": (lambda x: np.clip(x, 0, 1), [-np.inf, 0, 0.5, 1, np.inf], [0, 0.5, 1, 0.5, 0]),
    "where": (lambda x: np.where(x > 0, np.sqrt(np.where(x > 0, x, 1)), 0), [-1, 0, 4], [0, 0, 0.25]),
    "steps": (lambda x: np.floor(x) + np.round(x) + np.sign(x) + x // 1 + x.astype(int), [0, 1.5], [0, 0]),
    "norm": (np.linalg.norm, [0, 0], [0, 0]),
    "3-norm": (lambda x: np.linalg.norm(x, 3), [0, 0], [0, 0]),
    "half norm": (lambda x: np.linalg.norm(x, 0.5), [0, 1, -1], [0, 2, -2]),
    "global_norm": (tw.global_norm, [0, 0], [0, 0]),
    "std": (np.std, [2, 2], [0, 0]),
    "hypot": (lambda x: np.hypot(x, x), [0], [0]),
    "atan2": (lambda x: np.arctan2(x, x), [0], [0]),
    "angle": (lambda x: np.angle(x * 1j), [0], [0]),
    "exponent": (lambda x: 0.0**x, [0, 2], [0, 0]),
    "logaddexp": (lambda x: np.logaddexp(x, 1e30), [np.inf, 1e30, 0, -np.inf], [1, 0.5, 0, 0]),
    "logaddexp2": (lambda x: np.logaddexp2(x, 1.0), [1], [0.5]),
    "nansum": (np.nansum, [np.nan, 1], [0, 1]),
    "nanmean": (np.nanmean, [np.nan, 1, 2], [0, 0.5, 0.5]),
    "nanvar": (np.nanvar, [np.nan, 1, 3], [0, -1, 1]),
    "nan_to_num": (np.nan_to_num, [np.nan, np.inf, 1], [0, 0, 1]),
    "saturated": (lambda x: tw.nn.sigmoid(x) + tw.nn.silu(x) + tw.nn.gelu(x) + np.tanh(x), [-1e4, 1e4], [0, 2]),
    "masked softmax": (lambda x: tw.nn.log_softmax(x)[0] + tw.nn.softmax(x)[0], [0, 0, -np.inf], [0.75, -0.75, 0]),
}


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_ties_kinks_and_infinities(device):
    def loss(points):
        return sum(np.sum(function(points[name])) for name, (function, _, _) in CONVENTIONS.items())

    points = {name: np.array(x, np.float64) for name, (_, x, _) in CONVENTIONS.items()}
    for name, gradient in tw.jit(tw.grad(loss), device=device)(points).items():
        np.testing.assert_allclose(gradient, CONVENTIONS[name][-1], rtol=1e-12, atol=0, err_msg=name)


def test_complex_gradients_point_uphill():
    z = np.array([1 + 2j, -3j], np.complex64)
    np.testing.assert_array_equal(tw.jit(tw.grad(lambda z: np.sum(z.real * 2 + z.imag**2)))(z), 2 + 2j * z.imag)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_real_input_that_is_promoted_gets_a_real_gradient(dtype):
    z, cotangent = np.complex128([1 + 2j, 3 - 1j]), np.complex128([2j, 1 + 1j])
    (gradient,) = tw.jit(lambda a: tw.vjp(lambda a: a * z, a)[1](cotangent))(np.ones(2, dtype))
    np.testing.assert_array_equal(gradient, (cotangent * z.conj()).real.astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", [tw.float16, tw.bfloat16])
def test_narrow_floats_get_narrow_gradients(dtype):
    def loss(x, w):
        return np.sum(tw.nn.gelu(tw.nn.layer_norm(x @ w)), dtype=np.float32)

    gradients, arrays = tw.jit(tw.grad(loss, (0, 1))), [random(5, 8).astype(dtype), random(8, 9, seed=1).astype(dtype)]
    for got, wide in zip(gradients(*arrays), gradients(*(each.astype(np.float32) for each in arrays))):
        assert got.dtype == dtype
        np.testing.assert_allclose(got.astype(np.float32), wide, atol=4 * float(tw.finfo(dtype).eps) * abs(wide).max())


@pytest.mark.parametrize("dtype", [tw.float16, tw.bfloat16])
@pytest.mark.parametrize("use", [lambda x: x + np.zeros((5000, 1), x.dtype), lambda x: x[np.zeros(5000, int)]])
def test_narrow_gradients_are_summed_in_float32(use, dtype):
    gradient = tw.jit(tw.grad(lambda x: np.sum(use(x), dtype=np.float32)))(np.ones(1, dtype))
    assert gradient == np.array(5000, dtype)


def test_the_backward_pass_of_dropout_draws_the_forward_mask_again():
    @tw.jit
    def step(x, w, key):
        dropped, pullback = tw.vjp(lambda x: tw.nn.dropout(x, 0.25, key), x)
        return dropped, pullback(dropped @ w)[0]

    x, w = np.ones((64, 48), np.float32), np.ones((48, 48), np.float32)
    dropped, gradient = step(x, w, KEY)
    assert 0.2 < np.mean(dropped == 0) < 0.3
    np.testing.assert_allclose(gradient, dropped * (dropped @ w), rtol=1e-6)
    kernels = step.explain().kernels
    assert sum("random_bits" in kernel.ops for kernel in kernels) == 2
    assert [reason for kernel in kernels for _, reason in kernel.writes] == ["it is a result"] * 2


def test_a_query_that_sees_no_key_gets_no_gradient():
    gradients = tw.grad(lambda *operands: weighted_sum(tw.nn.attention(*operands, VISIBLE)), (0, 1, 2))
    along_query, *others = tw.jit(gradients)(*random(3, 2, 3, 4).astype(np.float32))
    assert not along_query[:, 1].any()
    assert np.isfinite([along_query, *others]).all()


def test_one_program_serves_every_size():
    def loss(w, x):
        hidden = tw.nn.attention(x @ w, x, x, causal=True)[:, 1:] + x[:, :-1]
        return np.sum(np.tanh(tw.nn.layer_norm(hidden)[:, ::2] @ w)) + np.sum(x[x > 1] ** 2) + np.sum(np.prod(x, 1))

    compiled = tw.jit(tw.grad(loss, (0, 1)))
    for batch, length in [(3, 5), (1, 1), (0, 4), (2, 0), (1, 18), (5, 2)]:
        arrays = random(4, 4), random(batch, length, 4)
        for got, wanted in zip(compiled(*arrays), tw.grad(loss, (0, 1))(*arrays)):
            np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-10, equal_nan=False, strict=True)
    assert compiled.compile_count == 1
