"""Derivatives through `tw.cond` and `tw.scan`, against PyTorch on loops that are written out."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tensorweld as tw


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape) / 2


def _torch_scan(step, carry, xs, reverse=False):
    ys = {}
    for at in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[at] = step(carry, xs[at])
    return carry, torch.stack([ys[at] for at in range(len(xs))])


TORCH = SimpleNamespace(
    scan=_torch_scan,
    cond=lambda flag, if_true, if_false: if_true() if flag else if_false(),
    tanh=torch.tanh,
    sqrt=torch.sqrt,
    concat=torch.cat,
)


def recurrent(lib, w, xs):
    def step(h, x):
        h = lib.tanh(h @ w + x)
        return h, h * x

    h, ys = lib.scan(step, w[0], xs, reverse=True)
    return (h * h).sum() + (ys * xs).sum()


def swapping(lib, w, xs):
    """The gradient reaches `c` only in later steps, `same` never changes, and `unused` has an infinite slope."""

    def step(state, x):
        a, b, c, same, unused = state
        return (b * x, lib.tanh(c + a), a * same, same, lib.sqrt(unused * 0 + a * 0)), x.sum()

    return lib.scan(step, (w[0], w[1], w[2], w[0] * 2, w[1]), xs)[0][0].sum()


def branching(lib, w, xs):
    def step(h, x):
        kept = lib.cond(x.sum() > 0, lambda: x[x > 0] * h[0], lambda: lib.concat([lib.tanh(h @ w), x]))
        return h * 0.5 + (kept * kept).sum() / 4, lib.cond(x[0] > 0, lambda: lib.sqrt(x[0]), lambda: x[1] * h[1])

    h, ys = lib.scan(step, w[1], xs)
    return h.sum() + (ys * ys).sum()


def nested(lib, w, xs):
    def step(state, x):
        at, h = state
        inner, ys = lib.scan(lambda c, row: (lib.tanh(c * row + xs[at]), c), h + x, w)
        return (at + 1, inner), ys[1] * w[(x > 0).sum() % 3]

    (_, h), ys = lib.scan(step, (0, w[0]), xs)
    return h.sum() + (ys * ys).sum()


LOSSES = [recurrent, swapping, branching, nested]


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients(device, loss):
    compiled = tw.jit(tw.value_and_grad(lambda w, xs: loss(tw, w, xs), (0, 1)), device=device)
    for steps in (6, 1):
        arrays = noise(3, 3), noise(steps, 3)
        tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
        expected = loss(TORCH, *tensors)
        value, gradients = compiled(*arrays)
        np.testing.assert_allclose(value, expected.item(), 1e-12)
        for got, wanted in zip(gradients, torch.autograd.grad(expected, tensors)):
            np.testing.assert_allclose(got, wanted.numpy(), 1e-10, 1e-12, strict=True)
    assert compiled.compile_count == 1


@pytest.mark.parametrize(("loss", "device"), [*((each, "reference") for each in LOSSES), (recurrent, "cpu")])
def test_slopes_and_second_derivatives(loss, device):
    arrays, tangents = (noise(3, 3), noise(5, 3)), (noise(9).reshape(3, 3), noise(15).reshape(5, 3))
    both = tw.value_and_grad(lambda w, xs: loss(tw, w, xs), (0, 1))
    slope, curvatures = tw.jit(lambda *primals: tw.jvp(both, primals, tangents)[1], device=device)(*arrays)
    tensors, moves = (tuple(map(torch.tensor, each)) for each in (arrays, tangents))
    functional = torch.autograd.functional
    np.testing.assert_allclose(slope, functional.jvp(lambda *each: loss(TORCH, *each), tensors, moves)[1], 1e-10)
    for got, wanted in zip(curvatures, functional.vhp(lambda *each: loss(TORCH, *each), tensors, moves)[1]):
        np.testing.assert_allclose(got, wanted.numpy(), 1e-9, 1e-12, strict=True)


def test_derivatives_work_outside_jit_and_inside_bodies():
    x = noise(4)
    _, pull = tw.vjp(lambda x: tw.scan(lambda c, row: (c * row, None), 1.0, x)[0], x)
    np.testing.assert_allclose(pull(2.0)[0], 2 * x.prod() / x)

    def descended(x):
        _, pull = tw.vjp(np.sin, x)
        slope = tw.grad(lambda v: (v * v * x).sum())
        return tw.scan(lambda v, _: (v - slope(v) + pull(v)[0], None), x, length=3)[0]

    np.testing.assert_allclose(tw.jit(descended, device="reference")(x), x * (1 - 2 * x + np.cos(x)) ** 3)


def test_gradients_of_a_while_loop_and_of_a_scan_that_grows():
    def halved(x):
        return tw.while_loop(lambda c: abs(c[0]).max() > 1, lambda c: (c[0] / 2, c[1] / 2), (x, 1.0))

    x = np.array([1.0, -7.0])
    np.testing.assert_array_equal(tw.grad(lambda x: (x * halved(x)[1]).sum())(x), [0.125, 0.125])
    np.testing.assert_array_equal(tw.grad(lambda x: (x * halved(tw.stop_gradient(x))[0]).sum())(x), x / 8)
    np.testing.assert_array_equal(tw.grad(lambda x: halved(x)[0].sum())(x), [0.125, 0.125])
    doubled = tw.grad(lambda x: tw.scan(lambda c, _: (np.concatenate([c, c]), None), x, length=2)[0].sum())
    np.testing.assert_array_equal(doubled(x), [4, 4])


def test_the_backward_pass_of_a_long_scan_is_linear():
    """A step that stored or summed a whole array would need 100 GB, or minutes."""

    def loss(xs):
        def step(state, index):
            at, written = state
            mirrored = tw.cond(
                index >= 0, lambda: tw.scan(lambda *_: (xs[index], None), xs[0], length=1)[0], lambda: xs[0]
            )
            return (at + 1, written.at[at].set(xs[at] * mirrored)), None

        count = xs.shape[0]
        return tw.scan(step, (0, tw.zeros_like(xs)), tw.arange(count)[::-1])[0][1].sum()

    compiled, xs = tw.jit(tw.grad(loss)), noise(60_000, 4)
    np.testing.assert_allclose(compiled(xs), 2 * xs[::-1])
    assert sum(each.seconds for each in compiled.profile(xs).kernels) < 2
