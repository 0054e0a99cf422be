"""`tw.vmap`, against a Python loop over the examples."""

import numpy as np
import pytest
from frontends.numpy import looped_losses
from frontends.numpy.agreement import assert_same, sample
from frontends.numpy.looped_losses import LOSSES, arguments, differenced_gradients

import tensorweld as tw


def examples(size, count=3):
    return [np.stack(each) for each in zip(*(arguments(size, seed) for seed in range(count)))]


@pytest.mark.parametrize("loss", LOSSES[::2])
def test_loops_and_branches(loss):
    xs, matrices = examples(4)
    mapped = tw.jit(tw.vmap(loss, (0, None)), device="reference")
    np.testing.assert_allclose(mapped(xs, matrices[0]), [loss(x, matrices[0]) for x in xs], 1e-11)


@pytest.mark.parametrize(
    ("loss", "device"),
    [
        (looped_losses.gauss_seidel, "reference"),
        (looped_losses.until_settled, "cpu"),
        (looped_losses.leaving_early, "reference"),
    ],
)
def test_with_a_gradient_either_way_round(loss, device):
    def both(xs, a):
        total = tw.grad(lambda xs, a: tw.vmap(loss, (0, None))(xs, a).sum(), (0, 1))
        return tw.vmap(tw.grad(loss, (0, 1)), (0, None))(xs, a), total(xs, a)

    compiled = tw.jit(both, device=device)
    for size, count in ((7, 2), (7, 1)) if device == "cpu" else ((3, 2), (4, 3)):
        xs, (a, *_) = examples(size, count)
        along_x, along_a = map(np.stack, zip(*(differenced_gradients(loss, (x, a)) for x in xs)))
        assert_same(compiled(xs, a), ((along_x, along_a), (along_x, along_a.sum(0))), tolerance=1e-6)
    assert compiled.compile_count == 1


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


def test_each_example_leaves_its_loop_by_itself(device):
    compiled = tw.jit(tw.vmap(tw.vmap(collatz)), device=device)
    for starts in (np.arange(1, 13).reshape(3, 4), np.ones((0, 2), int)):
        assert_same(compiled(starts), np.vectorize(collatz, [int])(starts))
    assert compiled.compile_count == 1


def test_on_a_gpu_and_from_a_file(gpu, tmp_path):
    compiled, starts = tw.jit(tw.vmap(lambda n: collatz(n) * np.sqrt(n)), device=gpu), np.arange(1, 6)
    wanted = [collatz(n) * np.sqrt(n) for n in starts]
    np.testing.assert_allclose(compiled(starts), wanted)
    compiled.save(tmp_path / "f.twm")
    np.testing.assert_allclose(tw.load(tmp_path / "f.twm", device="reference")(n=starts)[0], wanted)


def test_a_side_that_an_example_does_not_take_is_not_run(device):
    def guarded(x, at, table):
        return np.sqrt(x) * table[at] if x > 0 else -x

    def total(xs, places, table):
        return tw.vmap(guarded, (0, 0, None))(xs, places, table).sum()

    compiled, xs, table = tw.jit(tw.grad(total), device=device), np.array([4.0, -1.0]), np.array([1.0, 8.0])
    assert_same(compiled(xs, np.array([1, 99]), table), np.array([2.0, -1.0]))
    with pytest.raises(IndexError, match=r"test_vmap.py:\d+: index 99"):
        compiled(xs, np.array([99, 1]), table)


def test_a_branch_of_arithmetic_needs_no_loop_and_gives_no_nan():
    def bent(x, scale):
        if x > 1:
            return np.sqrt((x - 1) * scale)
        return np.log(x * scale) if x > 0 else x * x

    def total(xs, scale):
        return tw.vmap(bent, (0, None))(xs, scale).sum()

    def derivatives(xs, scale):
        return total(xs, scale), *tw.grad(total, (0, 1))(xs, scale), tw.grad(tw.grad(total, 1), 1)(xs, scale)

    compiled, arrays = tw.jit(derivatives), (np.array([5.0, 0.5, -3.0, 0.0]), np.float64(4))
    wanted = 4 + np.log(2) + 9, np.array([0.5, 2, -6, 0]), np.float64(0.5 + 0.25), np.float64(-1 / 16 - 1 / 16)
    assert_same(compiled(*arrays), wanted)
    assert "loop at" not in str(compiled.explain(*arrays))


@pytest.mark.parametrize("wrap", [lambda f: f, tw.jit], ids=["eager", "compiled"])
def test_axes_and_nesting(wrap):
    def layer(params, x, *, shift):
        return {"y": np.tanh(params["w"] @ x + params["b"]) + shift, "norm": (params["w"] ** 2).sum()}, x @ x, 1.5

    w, bs, xs, shifts = (sample("f8", shape) for shape in [(2, 3), (2, 5), (3, 5), (5,)])
    mapped = tw.vmap(layer, ({"w": None, "b": -1}, 1), ({"y": 1, "norm": None}, 0, 0))
    wanted = {"y": np.tanh(w @ xs + bs) + shifts, "norm": (w**2).sum()}, (xs * xs).sum(0), np.full(5, 1.5)
    assert_same(wrap(mapped)({"w": w, "b": bs}, xs, shift=shifts), wanted)


def test_an_object_is_read_by_each_call():
    class Layer:
        def __call__(self, x):
            return self.w @ x

    layer, xs = Layer(), sample("f8", (2, 3))
    compiled = tw.jit(lambda xs: (tw.vmap(layer)(xs), tw.grad(layer)(xs[0])), device="reference")
    for layer.w in sample("f8", (2, 3), seed=1):
        assert_same(compiled(xs), (xs @ layer.w, layer.w))


def test_a_batch_is_one_product_and_not_a_loop():
    def network(w, x):
        for _ in range(len(x)):
            x = tw.nn.softmax(w @ x)
        return x

    compiled, w, xs = tw.jit(tw.vmap(network, (None, 0))), sample("f4", (6, 6)), sample("f4", (9, 6))
    assert_same(compiled(w, xs), np.stack([network(w, x) for x in xs]))
    assert str(compiled.explain(w, xs)).count("loop at") == 1


def test_sizes_from_data_stay_inside_an_example(device):
    xs = sample("f8", (4, 7))
    compiled = tw.jit(tw.vmap(lambda x: np.sort(x[x > 0] * 2).sum() + x[: (x > 0).sum()].sum() + x), device=device)
    assert_same(compiled(xs), np.stack([2 * x[x > 0].sum() + x[: (x > 0).sum()].sum() + x for x in xs]))


def test_each_example_makes_its_own_draws():
    def noisy(x, generator):
        return x * generator.normal() + np.sin(x) * generator.uniform()

    xs, plain = sample("f8", (3, 2)), np.random.default_rng(1)
    got = tw.jit(tw.vmap(noisy, (0, None)))(xs, np.random.default_rng(1))
    assert_same(got, np.stack([noisy(x, plain) for x in xs]))


def test_random_keys_and_a_jacobian():
    keys = tw.random.split(tw.random.key(3), 4)
    assert_same(
        tw.vmap(lambda key: tw.random.normal(key, (2,)))(keys), np.stack([tw.random.normal(k, (2,)) for k in keys])
    )

    def jacobian(x):
        return tw.vmap(tw.vjp(lambda x: tw.scan(lambda c, row: (c * row, c * row), 1.0, x)[1], x)[1])(np.eye(len(x)))[0]

    x = np.array([2.0, 3.0, 5.0])
    assert_same(tw.jit(jacobian)(x), np.tril(np.cumprod(x)[:, None] / x))


def test_a_later_call_with_sizes_that_do_not_fit_names_the_line():
    compiled = tw.jit(tw.vmap(lambda x, w: w @ x + x[2], (0, None)), device="reference")
    compiled(np.ones((2, 3)), np.ones((3, 3)))
    with pytest.raises(tw.ShapeError, match=r"test_vmap.py:\d+: matmul needs equal inner sizes, got 4 and 3"):
        compiled(np.ones((2, 3)), np.ones((3, 4)))
    with pytest.raises(IndexError, match=r"test_vmap.py:\d+: index 2"):
        compiled(np.ones((2, 2)), np.ones((2, 2)))


def writes_outside(xs):
    total = np.zeros(3)
    return tw.vmap(lambda x: np.add(total, x, out=total))(xs)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tw.vmap(np.add)(x, x.T), tw.ShapeError, "equal sizes, got 2 in .* and 3 in"),
        (lambda x: tw.vmap(lambda row: row, 2)(x), tw.ShapeError, "axis 2 of row, which has rank 2"),
        (lambda x: tw.vmap(np.sin, None)(x), tw.ArgumentError, "needs an array to map over"),
        (lambda x: tw.vmap(np.add, (0,))(x, x), tw.ArgumentError, "in_axes to fit the nesting"),
        (lambda x: tw.vmap(lambda a, mode: a)(x, "fast"), tw.DTypeError, "cannot map mode, which is a str"),
        (lambda x: tw.vmap(np.sin, 0, None)(x), tw.ArgumentError, "out_axes is None for result"),
        (lambda x: tw.vmap(np.sin, 0, 2)(x), tw.ShapeError, "cannot stack result along axis 2"),
        (lambda x: tw.vmap(lambda row: row[row > 0])(x), tw.ShapeError, "shape depends on the data"),
        (writes_outside, tw.TracingError, "tw.vmap cannot write to an array from outside"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=rf"test_vmap.py:\d+: .*{message}"):
        tw.jit(call)(np.ones((2, 3)))
