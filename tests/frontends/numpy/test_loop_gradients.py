"""Derivatives through Python's own loops, branches and writes, against differences of the plain functions."""

import numpy as np
import pytest
import torch
from frontends.numpy import looped_losses
from frontends.numpy.looped_losses import LOSSES, arguments, differenced, differenced_gradients

import tensorweld as tw

SLOW_TO_COMPILE = {looped_losses.stencil, looped_losses.elimination, looped_losses.collected, looped_losses.shrinking}


def assert_has_gradients(compiled, loss, arrays):
    value, gradients = compiled(*arrays)
    np.testing.assert_allclose(value, loss(*arrays), 1e-11)
    for got, wanted in zip(gradients, differenced_gradients(loss, arrays), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-7, strict=True)


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_at_any_size_from_one_compile(loss):
    compiled = tw.jit(tw.value_and_grad(loss, (0, 1)), device="reference" if loss in SLOW_TO_COMPILE else "cpu")
    for size in (7, 8):
        assert_has_gradients(compiled, loss, arguments(size))
    assert compiled.compile_count == 1


@pytest.mark.parametrize("loss", LOSSES)
def test_second_derivatives(loss):
    def slope(x, a):
        first, second = tw.grad(loss, (0, 1))(x, a)
        return first @ np.cos(x) + (second * a).sum()

    compiled = tw.jit(tw.value_and_grad(slope, (0, 1)), device="reference")
    arrays, moves = arguments(4), arguments(4, seed=1)
    for x, a in (arguments(2), arrays):
        value, gradients = compiled(x, a)
        np.testing.assert_allclose(value, differenced(loss, (x, a), (np.cos(x), a)), 1e-6)
    wanted = differenced(lambda *each: compiled(*each)[0], arrays, moves)
    np.testing.assert_allclose(sum(map(np.vdot, gradients, moves)), wanted, 1e-6)


@pytest.mark.parametrize("loss", [looped_losses.until_settled, looped_losses.newton_for_each])
def test_a_tape_of_unknown_length_on_a_gpu(loss, gpu):
    assert_has_gradients(tw.jit(tw.value_and_grad(loss, (0, 1)), device=gpu), loss, arguments(3))


@pytest.mark.parametrize("loss", [looped_losses.until_settled, looped_losses.cholesky])
def test_a_saved_gradient(loss, tmp_path):
    compiled = tw.jit(tw.grad(loss), device="reference")
    compiled(*arguments(3))
    compiled.save(tmp_path / "f.twm")
    x, a = arguments(5)
    (got,) = tw.load(tmp_path / "f.twm", device="reference")(x=x, a=a)
    np.testing.assert_allclose(got, differenced_gradients(loss, (x, a))[0], 1e-5, 1e-7)


def test_no_iterations_and_a_total_that_stays_an_int(device):
    def loss(x):
        total = 0
        for each in x:
            total += each * each
        return total

    compiled = tw.jit(tw.value_and_grad(loss), device=device)
    for x in (np.float32([1, 2, 3]), np.float32([])):
        value, gradient = compiled(x)
        assert (value, value.dtype) == (loss(x), np.float32)
        np.testing.assert_array_equal(gradient, 2 * x, strict=True)
    assert compiled.compile_count == 1


def test_a_scalar_loop_takes_linear_time_and_memory():
    """A step that stored, copied or summed a whole array would need 300 GB, or minutes."""

    def loss(x, order):
        c, table = x.copy(), x.reshape(-1, 2).T
        for i in range(1, len(x)):
            c[i] = c[i - 1] / 2 + x[order[i]] * (table[1][i // 2] if table[0][0] < 99 else 0.0)
            if i % 2:
                for j in range(i - 1, i + 1):
                    c[np.array([j, j])] = c[j] * c[j : j + 1].sum() ** 0
        return c[-1] + c.sum()

    x = np.random.default_rng(0).normal(size=200_000)
    order = np.arange(len(x))[::-1].copy()
    reach = 2 - 0.5 ** np.arange(len(x))[::-1] + 0.5 ** np.arange(len(x))[::-1]
    wanted = np.zeros_like(x)
    wanted[0], later = reach[0], np.arange(1, len(x))
    np.add.at(wanted, order[later], reach[later] * x[later | 1])
    np.add.at(wanted, later | 1, reach[later] * x[order[later]])
    np.testing.assert_allclose(tw.jit(tw.grad(loss))(x, order), wanted, 1e-10, 1e-12)


def test_a_write_is_undone_instead_of_storing_the_array():
    """Each step reads all of `u` as it was then. Storing that would take 80 GB."""

    def loss(x):
        u = x.copy()
        for i in range(1, len(x)):
            for j in range(i - 1, i):
                u[i] = u[j] * u[i]
            window = u[max(i - 20, 0) : i]
            u[0] += 0 * (window @ window)
        return u.sum()

    x = np.exp(np.random.default_rng(0).normal(size=100_000) / 1000)
    tensor = torch.tensor(x, requires_grad=True)
    tensor.cumprod(0).sum().backward()
    np.testing.assert_allclose(tw.jit(tw.grad(loss))(x), tensor.grad.numpy(), 1e-9)


def test_a_pullback_that_is_called_again_uses_the_same_tapes():
    def both(x, a):
        y, z = x, x
        for i in range(len(x)):
            for j in range(i):
                y, z = np.sin(y * a[i, j]), np.cos(z * a[j, i])
        for row in a:
            z = z + row * y
        return y, z

    def rows(x, a):
        _, pull = tw.vjp(lambda x: both(x, a)[0], x)
        return [pull(row)[0] for row in (a[0], a[1], a[2])]

    def one_and_then_the_other(x, a):
        _, pull = tw.vjp(lambda x: both(x, a), x)
        return pull((a[0], 0 * x))[0], pull((0 * x, a[1]))[0]

    x, a = arguments(3)
    slopes = differenced(both, (x, a), (np.ones(3), 0))
    compiled = tw.jit(rows)
    np.testing.assert_allclose(compiled(x, a), slopes[0] * a, 1e-6)
    assert str(compiled.explain(x, a)).count("loop at") == 3 + 3 * 2
    np.testing.assert_allclose(tw.jit(one_and_then_the_other, device="reference")(x, a), slopes * a[:2], 1e-6)


def test_draws_and_prints_happen_once(device, capsys):
    def walk(scale, generator):
        if scale <= 0:
            return 0.0
        position = scale * generator.normal()
        while abs(position) < 3:
            position = position * 0.9 + scale * generator.normal()
        return position

    def chatty(x):
        for i in range(len(x)):
            print(i)
            for _ in range(i):
                x = np.sin(x)
        return x.sum()

    generator, plain = np.random.default_rng(5), np.random.default_rng(5)
    slope = tw.jit(tw.grad(walk), device=device)(0.7, generator)
    assert slope == pytest.approx(walk(0.7, plain) / 0.7, 1e-12)
    assert generator.normal() == plain.normal()
    got = tw.jit(tw.grad(chatty), device=device)(np.ones(3))
    assert capsys.readouterr().out == "0\n1\n2\n"
    np.testing.assert_allclose(got, differenced_gradients(chatty, [np.ones(3)])[0], 1e-7)


def test_a_loop_that_would_have_to_draw_twice_is_refused():
    def loss(x, generator):
        while x < 9:
            x = x + abs(generator.normal())
            while np.sin(x) > 0.5:
                x = x + np.sin(x)
        return x

    with pytest.raises(tw.TracingError, match=r"test_loop_gradients.py:\d+: .* make that call before the loop"):
        tw.jit(tw.grad(loss))(np.array(1.0), np.random.default_rng(0))


def test_a_bad_index_raises_from_the_forward_pass(device):
    def loss(x, order):
        total = 1.0
        for i in order:
            total *= x[i]
        return total

    compiled = tw.jit(tw.grad(loss), device=device)
    np.testing.assert_array_equal(compiled(np.array([2.0, 3.0]), np.array([0, -1, 0])), [12, 4])
    with pytest.raises(IndexError, match=r"test_loop_gradients.py:\d+: index 2"):
        compiled(np.array([2.0, 3.0]), np.array([0, 2, 0]))
