"""`tw.custom_vjp` and `tw.checkpoint`."""

import numpy as np
import pytest
from frontends.numpy import looped_losses
from frontends.numpy.agreement import assert_same, sample
from frontends.numpy.looped_losses import arguments, differenced_gradients

import tensorweld as tw


@tw.custom_vjp
def softplus(x):
    """Its own derivative is NaN where `exp` overflows."""
    return np.log1p(np.exp(x))


softplus.defvjp(lambda x: (softplus(x), x), lambda x, cotangent: (cotangent / (1 + np.exp(-x)),))


def _clipped_backward(limits, _, cotangent):
    return {"x": np.clip(cotangent[0], *limits), "count": None}, None


clipped = tw.custom_vjp(lambda limits, tree, unused=2.0: (tree["x"], tree["count"] + 1), nondiff_argnums=(0,))
clipped.defvjp(lambda limits, tree, unused: (clipped(limits, tree), None), _clipped_backward)

X = np.array([-1.0, 0.5, 2.0])
SIGMOID = 1 / (1 + np.exp(-X))


@pytest.mark.parametrize("wrap", [lambda f: f, tw.jit], ids=["eager", "compiled"])
def test_the_given_derivative_is_used(wrap):
    assert_same(wrap(softplus)(X), np.log1p(np.exp(X)))
    assert_same(wrap(tw.grad(lambda x: softplus(x).sum()))(np.array([1000.0])), np.array([1.0]))

    def loss(x, weights):
        y, count = clipped((-1, 1), tree={"x": x, "count": 2})
        return y @ weights * count

    assert_same(wrap(tw.grad(loss))(X, np.array([0.25, -3.0, 9.0])), np.array([0.75, -1.0, 1.0]))


def test_higher_derivatives_slopes_and_batches():
    def all_of_them(x):
        slope = tw.grad(softplus)
        total = tw.grad(lambda x: tw.vmap(softplus)(x + 1000 * (x > 1)).sum())
        return tw.vmap(slope)(x), tw.vmap(tw.grad(slope))(x), tw.jvp(softplus, (x,), (x,))[1], total(x)

    wanted = SIGMOID, SIGMOID * (1 - SIGMOID), SIGMOID * X, np.where(X > 1, 1, SIGMOID)
    assert_same(tw.jit(all_of_them, device="reference")(X), wanted)


@tw.custom_vjp
def root(a):
    x = a * 0 + 1
    while abs(x * x - a) > 1e-13:
        x = (x + a / x) / 2
    return x


root.defvjp(lambda a: (root(a),) * 2, lambda x, cotangent: (cotangent / (2 * x),))


def test_an_implicit_derivative_inside_a_loop(device, tmp_path):
    def loss(x, sqrt=root):
        total = x[0] ** 2
        for each in x:
            total = sqrt(total + each * each) if each > 0 else total + 1
        return total

    compiled = tw.jit(tw.value_and_grad(loss), device=device)
    wanted = differenced_gradients(lambda x: loss(x, np.sqrt), [X])[0]
    np.testing.assert_allclose(compiled(X)[1], wanted, 1e-7)
    compiled.save(tmp_path / "f.twm")
    np.testing.assert_allclose(tw.load(tmp_path / "f.twm", device="reference")(x=X)[1], wanted, 1e-7)


def test_a_function_that_runs_in_python_gets_a_derivative():
    calls = []

    def in_python(x):
        calls.append(x)
        return np.sinh(x)

    opaque = tw.custom_vjp(lambda x: tw.callback(in_python, x, x))
    opaque.defvjp(lambda x: (opaque(x), x), lambda x, cotangent: (cotangent * tw.callback(np.cosh, x, x),))

    def loss(x, sinh=opaque):
        for _ in range(len(x) + 2):
            x = sinh(x) / 3
        return x.sum()

    wanted = differenced_gradients(lambda x: loss(x, np.sinh), [X])[0]
    np.testing.assert_allclose(tw.jit(tw.grad(loss))(X), wanted, 1e-6)
    assert len(calls) == 5


def with_rules(forward, backward, function=np.sin):
    made = tw.custom_vjp(function)
    made.defvjp(forward, backward)
    return made


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda _: tw.custom_vjp(np.sin), tw.ArgumentError, "sin has no derivative yet"),
        (lambda _: with_rules(np.sin, np.cos), tw.ArgumentError, r"a pair \(result, residuals\)"),
        (lambda _: with_rules(lambda x: (x, x), lambda x, g: g), tw.ArgumentError, "to return a tuple of 1"),
        (lambda _: with_rules(lambda x: (x, x), lambda x, g: (g[:1],)), tw.ShapeError, "the gradient of"),
        (lambda _: with_rules(lambda x: (x, x), lambda x, g: ((g, g),)), tw.ArgumentError, "nested as"),
        (lambda y: with_rules(lambda x: (x * y, x), lambda x, g: (g,)), tw.UnsupportedError, "pass it as one"),
        (lambda _: softplus.defvjp(np.sin, np.cos), tw.ArgumentError, "has its derivative already"),
    ],
)
def test_mistakes(make, error, message):
    with pytest.raises(error, match=rf"test_custom_derivatives.py:\d+: .*{message}"):
        tw.jit(tw.grad(lambda x: make(x)(x).sum()))(X)


@pytest.mark.parametrize("inner", [looped_losses.until_settled, looped_losses.shrinking])
def test_a_checkpoint_changes_no_derivative(inner):
    def loss(x, a, wrap=tw.checkpoint):
        for i in range(len(x)):
            x = x / 2 + wrap(inner)(x, a) * a[i] / 9
        return wrap(lambda y: wrap(np.sin)(y) @ a[0])(x)

    arrays = arguments(3)
    wanted = differenced_gradients(lambda *each: loss(*each, lambda f: f), arrays)
    assert_same(list(tw.jit(tw.grad(loss, (0, 1)), device="reference")(*arrays)), wanted, tolerance=1e-6)


def test_a_checkpoint_is_computed_again_and_may_write(device):
    def advance(u, rate):
        for i in range(1, len(u)):
            u[i] += np.tanh(u[i - 1] * rate)

    def loss(u, rate, step=advance):
        u = u.copy()
        for _ in range(len(u)):
            step(u, rate)
        return u @ u

    def total(us, rate):
        return tw.vmap(lambda u: loss(u, rate, tw.checkpoint(advance)))(us).sum()

    us = sample("f8", (2, 4))
    wanted = differenced_gradients(lambda us, rate: sum(loss(u, rate) for u in us), [us, np.array(0.3)])
    got = tw.jit(tw.grad(total, (0, 1)), device=device)(us, np.array(0.3))
    for each, other in zip(got, wanted):
        np.testing.assert_allclose(each, other, 1e-6)


def test_a_checkpoint_keeps_nothing_from_inside():
    def block(x, w):
        return np.tanh(x @ w) @ w.T

    def products(wrap):
        compiled = tw.jit(tw.grad(lambda w, x: (wrap(block)(x, w) ** 2).sum()))
        arrays = sample("f4", (4, 32)), sample("f4", (8, 4))
        return compiled(*arrays), str(compiled.explain(*arrays)).count("tanh")

    (plain, once), (again, twice) = products(lambda f: f), products(tw.checkpoint)
    assert_same(again, plain)
    assert twice > once
