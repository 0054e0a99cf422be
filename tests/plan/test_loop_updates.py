"""An indexed update of a carried array never copies the array, however the loops nest and whatever else reads it."""

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.plan.steps import Launch, Nested, Repeat


def factorising(a, y, i, j):
    return tw.at(a)[i, j].set(a[i, j] - a[i, :j] @ a[:j, j] / 50), y


def from_the_row_above(a, y, i, j):
    return tw.at(a)[i, 1:-1].set(a[i, 1:-1] + a[i - 1, :-2] / 9), y


def from_its_own_reverse(a, y, i, j):
    return a, tw.at(y)[:j].set(y[:j] + a[i, j] * np.flip(y[:j]) / 9)


def adding(a, y, i, j):
    return tw.at(a)[i, 1:-1].add(a[i - 1, :-2] / 9), tw.at(y)[j].add(y[i])


def swapping_rows(a, y, i, j):
    upper, lower = a[i] + 0, a[j]
    return tw.at(tw.at(a)[i].set(lower))[j].set(upper), y


def swapping_elements(a, y, i, j):
    first, second = y[i], y[j]
    return a, tw.at(tw.at(y)[i].set(second))[j].set(first)


def each_from_the_other(a, y, i, j):
    return tw.at(a)[i, j].set(y[j]), tw.at(y)[j].set(a[i, j] * 2)


def old_and_new_together(a, y, i, j):
    new = tw.at(a)[i, j].set(y[i])
    return new, tw.at(y)[j].set((a[i] * new[i]).mean() / 9)


def in_a_branch(a, y, i, j):
    return tw.cond(y[j].real > 0, lambda: tw.at(a)[i, j].set(a[j, i] + 1), lambda: a), y


def an_old_row_after_a_branch(a, y, i, j):
    row = a[i]
    a = tw.cond(y[j].real > 0, lambda: tw.at(a)[i, j].set(1), lambda: tw.at(a)[j].add(1))
    return a, tw.at(y)[i].set(row[j] + a[i, j])


def an_old_row_in_a_branch(a, y, i, j):
    row = a[i]
    return tw.cond(y[j].real > 0, lambda: tw.at(tw.at(a)[i].set(1))[j].set(row), lambda: a), y


def an_old_row_in_a_loop(a, y, i, j):
    row = a[i]
    return counting(2, lambda k, a: (tw.at(a)[k].add(row / 9),), a)[0], y


def by_a_product(a, y, i, j):
    return tw.at(a)[i + 1 :, j].set(a[i + 1 :, :] @ a[:, j] / 50), y


def by_an_outer_product(a, y, i, j):
    return tw.at(a)[i:, j:].set(a[i:, j:] - a[i:, j, None] * a[i, j:] / 50), y


def at_picked_places(a, y, i, j):
    places = np.argsort(y.real)[:2]
    return tw.at(a)[places, j].add(a[j, places]), y


def through_a_chain_of_views(a, y, i, j):
    return tw.at(a)[i].set(a.T[j] + a[::-1][i] + a.reshape(-1)[j]), y


def after_an_inner_loop(a, y, i, j):
    (a,) = counting(j, lambda k, a: (tw.at(a)[i, k].add(1),), a)
    return tw.at(a)[i, 1:].set(a[i, :-1] / 2), y


def after_a_branch(a, y, i, j):
    a, y = in_a_branch(*in_a_branch(a, y, i, j), j, i)
    return tw.at(a)[i, 1:].set(a[i, :-1] / 2), y


def an_old_element_in_a_flag(a, y, i, j):
    old = a[i, j]
    a = tw.at(a)[i, j].set(y[j])
    return tw.cond((old - a[j, i]).real > 0, lambda: tw.at(a)[j, j].set(old), lambda: a), y


def at_places_that_collide(a, y, i, j):
    places = np.argsort(y.real) % 2
    return tw.at(tw.at(a)[places, j].add(y))[i, places].set(y), y


STEPS = [
    through_a_chain_of_views,
    after_an_inner_loop,
    after_a_branch,
    an_old_element_in_a_flag,
    at_places_that_collide,
    factorising,
    from_the_row_above,
    from_its_own_reverse,
    adding,
    swapping_rows,
    swapping_elements,
    each_from_the_other,
    old_and_new_together,
    in_a_branch,
    an_old_row_after_a_branch,
    an_old_row_in_a_branch,
    an_old_row_in_a_loop,
    by_a_product,
    by_an_outer_product,
    at_picked_places,
]


def counting(count, step, *carried):
    return tw.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, *step(*s)), (0, *carried))[1:]


def nested(step):
    def program(a, y):
        return counting(len(y), lambda i, *outer: counting(i, lambda j, *inner: step(*inner, i, j), *outer), a, y)

    return program


def whole_writes(plan, shapes, *, is_in_loop=False):
    """The kernels in loops that write all of an array of one of these shapes."""
    for step in plan.steps:
        if isinstance(step, Nested):
            for body in step.bodies:
                yield from whole_writes(body, shapes, is_in_loop=is_in_loop or isinstance(step, Repeat))
        elif isinstance(step, Launch) and is_in_loop and not any(node.op.name == "scatter" for node in step.nodes):
            written = (
                value for buffer, value in zip(step.kernel.buffers, step.values) if buffer in step.kernel.written
            )
            yield from (value for value in written if value.shape in shapes)


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)
def test_updates_are_right_and_in_place(step, dtype, device):
    random = np.random.default_rng(0)
    a, y = (random.standard_normal((*shape, 2)).view(np.complex128)[..., 0] for shape in ((6, 6), (5,)))
    a, y = (each.real.copy() if dtype is np.float64 else each for each in (a, y))
    function = tw.jit(nested(step), device=device)
    for actual, expected in zip(function(a, y), nested(step)(a, y), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9)
    plan = function._dispatcher.latest.executable.plan
    written = whole_writes(plan, [each.type.shape for each in plan.params])
    assert not [each for each in written if each.dtype != np.int64]  # Indices may be as many as `y`'s elements.


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("count", [0, 3, 70_000])
def test_a_donated_complex_array_is_updated_in_place(count, device):
    def update(z, ids, values):
        z = tw.at(tw.at(z)[ids].add(values))[ids[:0], :0].add(1j)
        return tw.at(z)[ids // 2, 1].set(values[:, 0])

    random = np.random.default_rng(0)
    z, values = (random.integers(0, 9, (rows, 6)).astype(np.float32).view(np.complex64) for rows in (50, count))
    ids, function = random.integers(0, 50, count), tw.jit(update, donate="z", device=device)
    expected = update(z, ids, values)
    np.testing.assert_array_equal(function(z, ids, values), expected)
    assert all("copy" not in kernel.ops for kernel in function.explain(z, ids, values).kernels)
