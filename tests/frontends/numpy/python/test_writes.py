"""Names, storage and views: whose array a write reaches."""

import numpy as np
import pytest
from frontends.numpy.python.sameness import DEVICES, assert_like_python, floats, grid, ints, program

import tensorweld as tw

X = floats(3, -1, 4, -1, 5, -9, 2)


@program((grid(4, 3), X[:3]), (grid(3, 4).T, X[:6:2]), (grid(0, 3), X[:3]))
def test_writes_to_arguments_and_their_views(a, row):
    a += 1
    a[1:, ::2] *= row[0]
    a.T[1] = 7
    np.multiply(row, 2, row)


@program((X, 0), (X, 1), (X, 2), (X, 5), programs=1)
def test_swapped_buffers(now, steps):
    then = now.copy()
    for _ in range(steps):
        then[1:-1] = (now[:-2] + now[2:]) / 2
        now, then = then, now
    return now + 0, then + 0


@program((X, 0), (X, 3), (X, 4), programs=1)
def test_swapped_buffers_of_the_function(x, steps):
    now, then = x.copy(), np.zeros_like(x)
    for _ in range(steps):
        for i in range(1, len(x)):
            then[i] = now[i - 1] + now[i]
        now, then = then, now
    return now, then


@program((X, X * 2), (-X, X * 2), programs=1)
def test_a_name_that_may_be_either_array(a, b):
    target = a if a[0] > 0 else b
    target += 1
    a[1] = 100
    return target.sum(), target is a


@program((X,), (-X,), programs=1)
def test_two_names_that_share_on_one_side(x):
    a = x * 2
    b = a if x[0] > 0 else a + 1
    a[0] = 50
    return b + 0


@program((X, 0), (X, 3), programs=1)
def test_names_that_come_to_share_in_a_loop(x, steps):
    current, previous, total = x * 1, x * 0, 0.0
    for _ in range(steps):
        current += 1
        total += previous.sum()
        current = current * 2
        previous = current
    return total


@program((grid(5, 3),), (-grid(5, 3),), programs=1)
def test_a_view_that_is_chosen_in_a_loop(a):
    best = a[0]
    for i in range(len(a)):
        if a[i].sum() > best.sum():
            best = a[i]
    best[:] = 0


@program((X, 0), (X, 3), programs=1)
def test_a_result_is_the_argument_where_no_iteration_ran(x, steps):
    y = x
    for _ in range(steps):
        y = y + 1
    return y is x, y


def _same():
    x = X.copy()
    return x, x


def _shifted():
    x = X.copy()
    return x[1:], x[:-1]


def _reversed():
    x = X.copy()
    return x[::-1][:6], x[1:]


@program(_same, (X, X.copy()), _shifted, _reversed, lambda: (X.copy()[::2], X.copy()[::2]))
def test_arguments_that_overlap(out, x):
    for i in range(len(out)):
        out[i] = x[i] + x[0]
    out += x
    return x.sum()


@pytest.mark.parametrize("device", DEVICES)
def test_results_that_are_arguments_or_their_views(device):
    function = tw.jit(lambda a, i: (a, a[i], a.T[1:], a.reshape(-1), np.asarray(a), a.copy(), a[i, 0]), device=device)
    a = grid(3, 4)
    whole, row, columns, flat, converted, copied, element = function(a, 1)
    assert whole is a and converted is a and element == a[1, 0]
    for got, wanted in [(row, a[1]), (columns, a.T[1:]), (flat, a.reshape(-1))]:
        assert got.__array_interface__ == wanted.__array_interface__
    assert not np.shares_memory(copied, a)


def test_results_that_share_memory():
    def function(x):
        y = x * 2
        return y, y[1:], y

    y, tail, again = tw.jit(function)(X)
    assert again is y and np.shares_memory(y, tail)


RESHAPES = [
    lambda a: a[1:].reshape(-1),
    lambda a: a.T.reshape(-1),
    lambda a: a[:, :2].ravel(),
    lambda a: a[:, 0].ravel(),
    lambda a: a[:, ::2].reshape(-1),
    lambda a: a.T.reshape(2, 2, -1),
    lambda a: np.ascontiguousarray(a.T),
    lambda a: np.ascontiguousarray(a[1:]),
    lambda a: a[:1].T.reshape(-1),
]


@pytest.mark.filterwarnings("ignore::tensorweld.RetraceWarning")
@pytest.mark.parametrize("reshaped", RESHAPES)
def test_reshapes_follow_numpys_view_rules(reshaped):
    def function(a):
        b = reshaped(a)
        b += 1
        a *= 2
        return b + 0

    compiled = tw.jit(function)
    for a in (grid(3, 4), grid(1, 4), grid(4, 3).T):
        ours, theirs = a.copy(order="K"), a.copy(order="K")
        np.testing.assert_array_equal(compiled(ours), function(theirs))
        np.testing.assert_array_equal(ours, theirs)


COMPUTED = [
    lambda a: a.T * 2,
    lambda a: a[:, 1:] + a[0, 1:],
    lambda a: a @ a.T.copy(),
    lambda a: np.stack([a, a]).sum(axis=1),
    lambda a: np.column_stack([a[0], a[1]]),
    lambda a: np.where(a > 0, np.roll(a, 1, 1), np.sort(a)),
    lambda a: np.pad(np.tile(a, 2), 1),
    lambda a: np.cumsum(np.repeat(a, 2, 1), 0),
    lambda a: np.outer(a[0], a[:, 0]),
    lambda a: np.take(a, [0, 2], axis=1),
]


@pytest.mark.parametrize("computed", COMPUTED)
def test_a_computed_array_has_numpys_layout(computed):
    def function(a):
        made = computed(a)
        made.reshape(-1)[1] = 100
        return made

    assert_like_python(function, [(grid(3, 4),)], "reference")


@program((X, 3), (X[:2], 0), programs=1)
def test_constructors_with_symbolic_sizes(x, n):
    from numpy import zeros as blank

    table = blank((n, 2), np.int32)
    table[:, 0] = np.arange(n)
    filled = np.full(len(x), x[0])
    small = np.array([1.0, 2.0])
    small[0] = x[1]
    grids = np.mgrid[0:n, 0:2], np.r_[x, 0:n, 1.5], np.identity(n), np.linspace(0, 1, n)
    return table, filled, small, np.array([x[0], n]), np.array(x, np.float32, ndmin=2), np.ones(x.shape), grids


def test_an_array_in_a_list_of_unknown_length_cannot_be_written():
    def function(x, ids):
        path = []
        for _ in range(ids[0]):
            x = x * 2
            path.append(x)
            x += 1
        return np.array(path)

    with pytest.raises(tw.TracingError, match=r"\.copy\(\)"):
        tw.jit(function)(X.copy(), ints(3))


def test_a_read_only_argument_is_not_written():
    def function(x):
        x[0] = 1

    compiled, x = tw.jit(function), np.zeros(2)
    compiled(x.copy())
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(x)
    assert x[0] == 0
