"""How `tw.grad`, `tw.vjp` and `tw.jvp` are called, nested and misused."""

import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorweld as tw

X = np.array([1.0, 2.0, 3.0], np.float32)


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return tw.jit if request.param == "jit" else lambda function: function


def cubes(x):
    return np.sum(x**3)


def test_gradients_are_nested_like_their_arguments(run):
    def loss(params, x, scale, *, shift):
        return np.sum(params["w"][0] * x * scale) + params["b"] * shift, {"seen": x + 1, "name": "text"}

    params = {"w": [X, X], "b": np.float64(2), "none": None}
    (value, aux), (along_scale, gradients) = run(tw.value_and_grad(loss, (-1, 0), True))(params, X, 2.0, shift=5)
    assert (value, aux["name"], along_scale, type(along_scale)) == (38, "text", 14, float)
    assert (gradients["b"], type(gradients["b"]), gradients["none"]) == (5, np.float64, None)
    assert_array_equal(gradients["w"], np.stack([2 * X, 0 * X]), strict=True)
    assert_array_equal(aux["seen"], X + 1)


def test_python_numbers(run):
    assert run(tw.grad(lambda x: x**3))(2.0) == 12
    assert run(tw.grad(tw.grad(tw.grad(np.sin))))(0.0) == -1
    assert run(tw.grad(lambda z: abs(z) ** 2))(3 + 4j) == pytest.approx(6 + 8j)
    assert run(tw.grad(lambda x: 1.0))(2.0) == 0
    assert run(tw.value_and_grad(lambda scale: np.sum(X * scale)))(2.0)[0].dtype == np.float32


def test_python_may_branch_on_a_number(run):
    gradient = run(tw.grad(lambda x: x * x if x > 0 else -x))
    assert [gradient(3.0), gradient(-3.0)] == [6, -1]


def test_only_the_argument_is_differentiated(run):
    assert_array_equal(run(lambda x: tw.grad(lambda y: np.sum(x * y))(x))(X), X)
    assert_array_equal(run(lambda x: tw.grad(lambda a, b: np.sum(a * b * b), (0, 1))(x, x))(X), [X * X, 2 * X * X])
    assert_array_equal(run(lambda x: tw.grad(lambda table: np.sum(table * x))(X))(X * 2), X * 2)


def test_an_inner_derivative_is_not_confused_with_an_outer_one(run):
    assert run(tw.grad(lambda x: x * tw.grad(lambda y: x + y)(x)))(5.0) == 1
    assert run(tw.grad(lambda x: x * tw.jvp(lambda y: x * y, (x,), (x,))[1]))(2.0) == 12


def test_the_modes_compose(run):
    def along(function):
        return lambda x: tw.jvp(function, (x,), (X,))[1]

    assert_array_equal(run(along(tw.grad(cubes)))(X), 6 * X * X)
    assert_array_equal(run(tw.grad(along(cubes)))(X), 6 * X * X)
    assert run(along(along(cubes)))(X) == 6 * cubes(X)


def test_around_a_compiled_function(run):
    assert_array_equal(run(tw.grad(tw.jit(cubes)))(X), 3 * X * X)


def test_stop_gradient(run):
    assert_array_equal(run(tw.grad(lambda x: np.sum(x * tw.stop_gradient({"a": [x, 1]})["a"][0])))(X), X)
    assert run(tw.grad(lambda x: x * math.exp(tw.stop_gradient(x))))(0.0) == 1
    assert_array_equal(run(tw.stop_gradient)(X), X)


def test_vjp_and_jvp_with_nested_results(run):
    def function(x, scale):
        return {"y": x * scale, "parts": (np.sum(x), np.argmax(x))}, x[0]

    @run
    def both(x):
        result, pullback, aux = tw.vjp(function, x, 2.0, has_aux=True)
        pulled = pullback({"parts": (1.0, 0), "y": x})
        return result, aux, pulled, tw.jvp(function, (x, 2.0), [x, 1.0], has_aux=True)[1]

    result, aux, (along_x, along_scale), moved = both(X)
    assert (result["parts"], aux, along_scale, moved["parts"]) == ((6, 2), 1, 14, (6, 0))
    assert_array_equal([along_x, moved["y"]], [2 * X + 1, 3 * X])


def test_a_complex_jvp_is_the_plain_derivative(run):
    z, tangent = np.array([1 + 2j]), np.array([3 - 1j])
    assert_allclose(run(lambda z: tw.jvp(lambda z: z * z + z.conj(), (z,), (tangent,))[1])(z), 2 * z * tangent + 3 + 1j)


def test_an_eager_pullback_keeps_what_it_saw():
    x, weights, calls = X.copy(), X.copy(), []

    def function(x):
        calls.append(None)
        return (x * x * weights)[x > 1]

    result, pullback = tw.vjp(function, x)
    assert_array_equal(result, [8, 27])
    x[:] = weights[:] = result[:] = 0
    ones = np.ones(2, np.float32)
    for scale in (1, 2):
        assert_array_equal(pullback(ones * scale)[0], [0, 8 * scale, 18 * scale])
    assert_array_equal(tw.jit(lambda each: pullback(each)[0] + pullback(-2 * each)[0])(ones), [0, -8, -18])
    assert_array_equal(tw.grad(lambda each: np.sum(pullback(each)[0]))(ones), [8, 18])
    assert len(calls) == 1


def test_a_pullback_cannot_leave_jit():
    _, pullback = tw.jit(lambda x: tw.vjp(np.sin, x))(X)
    with pytest.raises(tw.TracingError, match="inside a traced call"):
        pullback(X)


def test_writes_reach_only_a_copy_of_the_argument(run):
    def loss(x):
        x[0] = 0
        x *= x
        return np.sum(x)

    @run
    def step(x):
        first, second = tw.grad(lambda a, b: loss(a + b), (0, 1))(x, 0 * x)
        first += 1
        return tw.grad(loss)(x), second, x

    x = X.copy()
    assert_array_equal([*step(x), x], [[0, 4, 6], [0, 4, 6], X, X])


MISTAKES = [
    (lambda x: tw.grad(lambda p: 1.0)({"a": [x, x.astype(int)]}), tw.DTypeError, r"to p\['a'\]\[1\], which is int64"),
    (lambda x: tw.grad(cubes)(x > 0), tw.DTypeError, "to x, which is bool"),
    (lambda x: tw.grad(cubes)(2), tw.DTypeError, "to x, which is int64"),
    (lambda x: tw.grad(cubes)([x, "text"]), tw.DTypeError, r"x\[1\] to be an array or a number, got str"),
    (lambda x: tw.grad(np.sin)(x), tw.ShapeError, r"scalar loss, got shape \(3,\)"),
    (lambda x: tw.grad(lambda x: cubes(x) * 1j)(x), tw.DTypeError, "real floating-point loss, got complex64"),
    (lambda x: tw.grad(np.argmax)(x), tw.DTypeError, "real floating-point loss, got int64"),
    (lambda x: tw.grad(lambda x: (cubes(x), x))(x), tw.ArgumentError, "has_aux=True"),
    (lambda x: tw.grad(lambda x: None)(x), tw.ArgumentError, "scalar loss, got None"),
    (lambda x: tw.grad(cubes, has_aux=True)(x), tw.ArgumentError, "expected a pair"),
    (lambda x: tw.grad(cubes, 1)(x), tw.ArgumentError, "argnums lists 1"),
    (lambda x: tw.grad(cubes, (0, -1))(x), tw.ArgumentError, "twice"),
    (lambda x: tw.grad(cubes, "x")(x), tw.ArgumentError, "int or a tuple of ints"),
    (lambda x: tw.grad(x), tw.ArgumentError, "expected a function"),
    (lambda x: tw.vjp(np.sin, x)[1]([x]), tw.ArgumentError, r"cotangents nested as \*, got \[\*\]"),
    (lambda x: tw.vjp(np.sin, x)[1](x[1:]), tw.ShapeError, r"cotangent of result to have shape \(3,\), got \(2,\)"),
    (lambda x: tw.vjp(np.sin, x)[1](1.0), tw.ShapeError, r"got \(\)"),
    (lambda x: tw.vjp(np.sin, x)[1](x.astype(float)), tw.DTypeError, "to be float32, got float64"),
    (lambda x: tw.jvp(cubes, x, x), tw.ArgumentError, "as tuples"),
    (lambda x: tw.jvp(cubes, (x,), (x, x)), tw.ArgumentError, "tangents nested as"),
    (lambda x: tw.jvp(cubes, (x,), (x[:1],)), tw.ShapeError, "tangent of x to have shape"),
]


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [(lambda x: math.sin(x), 2.0, math.cos(2)), (lambda x: np.asarray(x).sum(), X, np.ones_like(X))],
)
def test_a_conversion_keeps_the_derivative_under_jit_and_is_refused_outside(function, x, expected):
    assert_allclose(tw.jit(lambda: tw.grad(function)(x))(), expected, rtol=1e-12, strict=True)
    with pytest.raises(tw.TracingError, match="lose its derivative") as caught:
        tw.grad(function)(x)
    assert str(caught.value.location) == f"{Path(__file__).name}:{function.__code__.co_firstlineno}"


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_mistakes_are_reported_at_the_users_line(mistake, error, message, run):
    with pytest.raises(error, match=message) as caught:
        run(mistake)(X)
    assert str(caught.value.location) == f"{Path(__file__).name}:{mistake.__code__.co_firstlineno}"
