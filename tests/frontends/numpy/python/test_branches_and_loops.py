"""Each function here is compiled, and compared with itself in plain Python."""

import functools
import itertools
import math

import numpy as np
import pytest
from frontends.numpy.python.sameness import floats, grid, ints, program

import tensorweld as tw

X, EMPTY = floats(3, -1, 4, -1, 5, -9, 2), floats()

# Branches


@program((X,), (-X,), (X * 0,), programs=1)
def test_if_elif_else(x):
    if x.sum() > 0:
        y = x * 2
    elif x.sum() < 0:
        y = x[1:] - 1
    else:
        y = x.cumsum()
    return y


@program((X, 1, 0.5), (X[:2], 5, 0.5), (X, 9, -0.5), programs=1)
def test_branches_on_sizes_and_numbers_need_no_second_program(x, n, p):
    if len(x) > n:
        x = x[n:]
    return (x + p if p > 0 else x - p), max(n, 3), min(len(x), n)


@program((X,), (-X,), (X * 0,))
def test_the_sides_may_give_different_kinds(x):
    if x[0] > 0:
        return x.sum(), "positive"
    if x[0] < 0:
        return [x.astype(np.float32), None]


@program((X, 2), (X, -2), (EMPTY, 0), (X, 7))
def test_short_circuits(x, i):
    return (0 <= i < len(x) and x[i]), (i >= len(x) or x[i] > 0), not i, (y := i * 2) > 0 and y


@program((X,), (-X,))
def test_a_variable_that_one_side_leaves_unbound(x):
    if x[0] > 0:
        scale = x[0]
    return x * scale


@program((0,), (1,), (2,), (7,), programs=1)
def test_match(n):
    match n:
        case 0:
            return "none"
        case 1 | 2 if n > 1:
            return 2.5
        case other:
            return other + 1


@program((X, "relu"), (X, "square"), programs=2)
def test_an_option_is_decided_while_compiling(x, kind):
    if kind == "relu":
        return np.maximum(x, 0)
    return x**2


@program((grid(3, 4), 1), (grid(3, 4), -1))
def test_guards_settle_a_branch_that_python_must_know(x, n):
    axis = 0 if n > 0 else 1
    return x.sum(axis=axis)


# Loops


@program((X,), (EMPTY,), (X.astype(np.float32),), (np.uint8([200, 100]),))
def test_a_total_keeps_the_type_that_its_path_gives_it(x):
    total = 0
    for value in x:
        total += value
    return total


@program((X,), (EMPTY,), (-abs(X),), programs=1)
def test_none_until_the_first_hit(x):
    best = None
    for i, value in enumerate(x):
        if value > 0 and (best is None or value > x[best]):
            best = i
    return best


@program((27,), (1,), (6,), programs=1)
def test_while(n):
    steps = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@program((2.0,), (1e6,), programs=1)
def test_while_true(a):
    x = a
    while True:
        better = (x + a / x) / 2
        if abs(better - x) < 1e-9:
            return better
        x = better


@program((grid(4, 5), 0.5), (grid(4, 5), 9.0), (grid(0, 2), 0.0), (grid(3, 0), 0.0), programs=1)
def test_jumps_out_of_nested_loops(a, limit):
    seen = 0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if a[i, j] < -1:
                break
            if a[i, j] < 0:
                continue
            if a[i, j] > limit and i:
                return i, j, seen
            seen += 1
        else:
            seen += 100
    else:
        seen = -seen
    return seen


@program((X, 0, 7, 2), (X, 6, -1, -3), (X, 3, 3, 1), (X, 0, 3, 0))
def test_ranges(x, start, stop, step):
    total, i = 0.0, -1
    for i in range(start, stop, step):
        total = total * 2 + x[i]
    return total, i, len(range(start, stop, step))


@program((X, X[:4] + 1), (EMPTY, X), programs=1)
def test_zip_enumerate_and_reversed(a, b):
    out = np.zeros(len(a))
    for i, (p, q) in enumerate(zip(a, reversed(b)), 1):
        out[-i] = p * q + i
    return out


@program((grid(3, 2),), (grid(0, 2),), programs=1)
def test_rows_are_views(a):
    for row in a:
        first, second = row
        row *= first + second


@program((grid(2, 3),), (grid(0, 3),), programs=1)
def test_products_of_ranges(a):
    out = np.empty(a.shape[::-1])
    for i, j in np.ndindex(a.shape):
        out[j, i] = a[i, j]
    for i, j in itertools.product(range(len(a)), range(2)):
        out[j, i] += i
    return out


@program((X,), (EMPTY,), programs=1)
def test_built_in_loops(x):
    return (
        sum(v * v for v in x if v > 0),
        any(v > 4 for v in x),
        all(v > -5 for v in x),
        max(x, default=None),
        min(range(len(x)), key=lambda i: abs(x[i] - 2), default=-1),
        next((i for i in range(len(x)) if x[i] < -2), None),
        4.0 in x,
        math.prod(x.shape),
        functools.reduce(lambda a, b: a - b, map(abs, x), 1.0),
    )


@program((X, 3), (X, 0), programs=1)
def test_generators(x, count):
    def windows(width):
        for start in itertools.count():
            if start + width > len(x):
                return
            yield x[start : start + width]

    total = 0.0
    for number, window in enumerate(windows(2)):
        if number == count:
            break
        total += window.prod()
    return total


@program((X, 5), (X, 0), programs=1)
def test_sizes_that_change(x, steps):
    for _ in range(steps):
        x = np.concatenate([x[x > 0], x[:1] - 2])
    return x


@program((X, 6), (X, 0), programs=1)
def test_tuples_and_dicts_are_carried(x, steps):
    state = {"position": x * 1, "pair": (0, 1)}
    for _ in range(steps):
        a, b = state["pair"]
        state = {"position": state["position"] + b, "pair": (b, a + b)}
    return state


@program((X, [grid(7, 3), grid(3, 5), grid(5, 2)] * 1), programs=1)
def test_a_loop_over_a_structure_is_unrolled(x, layers):
    for i in range(len(layers)):
        x = np.tanh(x @ layers[i])
    return x


@program((X, {f"w{i}": X + i for i in range(9)}), programs=1)
def test_a_loop_that_python_must_count_is_unrolled(x, weights):
    for i in range(9):
        x = x + weights[f"w{i}"]
    return x


@program((ints(0, 2, 1, -1), 1.5), (ints(3), 0.0))
def test_lists_and_dicts_indexed_by_data(ids, p):
    table, names, arrays = [10, 20, 30], {0: "a", 1: "b", 2: "c", -1: "z"}, [X, X * p, -X]
    total, last = 0, ""
    for i in ids:
        total += table[i] + arrays[i][0]
        last = names[i]
    return total, last


@program((X,), (X[:1],))
def test_nonlocal(x):
    best = x[0]

    def offer(value):
        nonlocal best
        if value > best:
            best = value

    for value in x:
        offer(value)
    return best


def _power(x, n):
    return 1 if n == 0 else x * _power(x, n - 1)


@program((X, 3), (X, 0))
def test_recursion_on_a_number(x, n):
    return _power(x, n)


def test_recursion_on_data_is_refused():
    with pytest.raises(tw.TracingError, match=r"test_branches_and_loops.py:\d+: _power calls itself"):
        tw.jit(lambda x, n: _power(x, n[0]))(X, ints(3))


# Lists


@program((X,), (EMPTY,), (abs(X),), (np.sin(np.arange(700.0)),), programs=1)
def test_a_list_grows_under_a_condition(x):
    found, pairs = [], []
    for i in range(len(x)):
        if x[i] < 0:
            found.append(i)
            pairs.append((i, x[i]))
    return np.array(found), len(found), pairs, found[-1] if found else None


@program((X, 40), (X, 0), programs=1)
def test_a_list_of_arrays(x, steps):
    path = [x]
    for _ in range(steps):
        path.append(path[-1] * 0.5 + 1)
    return np.array(path), np.stack(path, axis=1), np.concatenate(path), np.vstack(path), np.mean(path, axis=0)


@program((X,), (EMPTY,), programs=1)
def test_comprehensions(x):
    squares = [v * v for v in x if v > 0]
    return (
        squares,
        np.array([[i, j] for i in range(2) for j in range(2)]),
        [i * j for i in range(len(x)) for j in range(i)],
    )


@program((ints(1, 2, 3, 4, -1), ints(2, -1, 4, -1, -1)), programs=1)
def test_a_queue_and_a_stack(left, right):
    seen, queue = [False] * len(left), [0]
    for node in queue:
        for other in (int(left[node]), int(right[node])):
            if other >= 0 and not seen[other]:
                seen[other] = True
                queue.append(other)
    stack, order = [0], []
    while stack:
        order.append(node := stack.pop())
        if left[node] >= 0:
            stack.append(int(left[node]))
    return queue, order, seen


@program((X, 5), (X, 0))
def test_a_list_of_mixed_numbers(x, steps):
    values = [0]
    for i in range(steps):
        values.append(x[i] if i % 2 else 0.5)
    return values, np.array(values), sum(values)


@program((X,), programs=1)
def test_a_list_of_known_length_is_an_ordinary_one(x):
    parts = []
    for i in range(6):
        parts.append(x[i] * 2)
    a, b, *rest = parts
    return a - b, rest, tuple(parts)


def test_compile_time_does_not_depend_on_the_trip_count():
    def function(x):
        for _ in range(1_000_000):
            x = x * 0.5 + 1
        return x

    explanation = tw.jit(function).explain(X)
    assert len(explanation.loops) == 1 and len(explanation.kernels) < 6


def test_a_derivative_unrolls_a_loop_and_flows_through_a_branch():
    def loss(x):
        for _ in range(6):
            x = x * 2 if x.sum() > 0 else x * 3
        return x.sum()

    gradient = tw.jit(tw.grad(loss))
    assert (gradient(X)[0], gradient(-X)[0]) == (2**6, 3**6)
