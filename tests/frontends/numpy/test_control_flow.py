"""`tw.cond`, `tw.while_loop` and `tw.scan`, against loops that are written out in Python."""

import numpy as np
import optree
import pytest

import tensorweld as tw
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import print_graph


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def assert_same(actual, expected):
    assert optree.tree_structure(actual) == optree.tree_structure(expected)
    for got, wanted in zip(optree.tree_leaves(actual), optree.tree_leaves(expected)):
        assert type(got) is type(wanted)
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, strict=True)


def assert_gives(function, device, written_out, *calls):
    """Compiled, once for all the calls, and outside a trace."""
    compiled = tw.jit(function, device=device)
    for arguments in calls:
        assert_same(compiled(*arguments), written_out(*arguments))
        assert_same(function(*arguments), written_out(*arguments))
    assert compiled.compile_count == 1


def test_cond_gives_nested_results_whose_sizes_differ(device):
    def pick(x, w):
        return tw.cond(x.sum() > 0, lambda a: {"v": a[a > 1], "n": 1}, lambda a: {"v": a * w, "n": 2.5}, x)

    def written_out(x, w):
        return {"v": x[x > 1], "n": 1.0} if x.sum() > 0 else {"v": x * w, "n": 2.5}

    compiled = tw.jit(pick, device=device)
    for x in (abs(noise(9)), -abs(noise(4)), noise(0)):
        assert_same(compiled(x, x), written_out(x, x))
    assert compiled.compile_count == 1


def test_a_branch_fails_only_if_it_is_taken(device):
    guarded = tw.jit(lambda x, flag: tw.cond(flag, lambda: x[3], lambda: 0), device=device)
    assert guarded(noise(2), np.False_) == 0
    with pytest.raises(tw.IndexingError, match=r"test_control_flow.py:\d+: index 3 is out of range"):
        guarded(noise(2), np.True_)
    assert guarded(noise(5), np.True_) == noise(5)[3]


def test_sizes_that_clash_in_a_body_never_leave_it(device):
    either = tw.jit(lambda x, y, flag: tw.cond(flag, lambda: x + y, lambda: -x), device=device)
    for x, y in ((noise(2, 3), noise(4, 5)), (noise(4, 5), noise(2, 3))):
        assert_same(either(x, y, np.False_), -x)
        with pytest.raises(tw.ShapeError, match="cannot broadcast"):
            either(x, y, np.True_)
    assert_same(either(x, x[:1], np.True_), x + x[:1])
    with pytest.raises(tw.ShapeError, match="cannot broadcast"):
        tw.jit(lambda x, y: tw.scan(lambda c, row: (c, row + y), 0, x)[1].sum(0), device=device)(noise(0, 3), noise(5))


def test_python_numbers_are_carried(device):
    def collatz(n):
        def step(state):
            n, count = state
            return tw.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        return tw.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]

    assert_gives(collatz, device, {27: 111, 2: 1, 6: 8}.get, (27,), (2,), (6,))


def test_a_number_takes_the_dtype_of_what_it_meets(device):
    def total(x):
        return tw.while_loop(lambda c: c[0] < x.shape[0], lambda c: (c[0] + 1, c[1] + x[c[0]], c[2] / 2), (0, 0, 1))

    assert_gives(total, device, lambda x: (len(x), sum(x), 0.5 ** len(x)), (noise(5),), (noise(1),))


def test_a_carried_array_may_grow(device):
    def doubled(x):
        return tw.while_loop(lambda v: v.shape[0] < 20, lambda v: np.concatenate([v, v[::-1] + 1]), x)

    def written_out(x):
        while len(x) < 20:
            x = np.concatenate([x, x[::-1] + 1])
        return x

    compiled = tw.jit(doubled, device=device)
    for x in (noise(1), noise(3), noise(30)):
        assert_same(compiled(x), written_out(x))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_scan_stacks_nested_rows(device, reverse, dtype):
    def scanned(h, w, xs):
        def step(state, row):
            state += row["x"] * row["gain"]
            return state @ w, [state.sum(), None, (state, 7)]

        return tw.scan(step, h, {"x": xs, "gain": xs[:, 0]}, reverse=reverse)

    def written_out(h, w, xs):
        states = np.zeros_like(xs)
        for at in range(len(xs))[:: -1 if reverse else 1]:
            states[at] = h + xs[at] * xs[at, 0]
            h = states[at] @ w
        return h, [states.sum(1), None, (states, np.full(len(xs), 7))]

    shapes = [((d,), (d, d), (n, d)) for n, d in ((4, 3), (0, 2), (1, 5))]
    turn = 1 + 0.5j if dtype == np.complex64 else 1
    calls = ([noise(*each, dtype=dtype) * turn / 2 for each in call] for call in shapes)
    assert_gives(scanned, device, written_out, *calls)


def test_scan_counts_without_rows(device):
    def fibonacci(n):
        return tw.scan(lambda pair, _: ((pair[1], pair[0] + pair[1]), pair[0]), (0, 1), length=n)[1]

    assert_gives(fibonacci, device, lambda n: np.array([0, 1, 1, 2, 3, 5, 8])[:n], (7,), (2,), (0,))


def test_constants_and_views_that_a_body_used_first_work_after_it(device):
    table = noise(3)

    def function(x):
        y = x * 2
        view = y[::-1]
        y += 1
        return tw.cond(x[0] > 0, lambda: view + table, lambda: view * float(np.sqrt(x.size + 1))) + table + view

    for x in (abs(noise(3)), -abs(noise(3))):
        assert_same(tw.jit(function, device=device)(x), function(x))


def _writes(x):
    y = x + 1

    def body(v):
        y[0] = v[0]
        return v + 1

    return tw.while_loop(lambda v: v[0] < 3, body, x) + y


def _writes_its_operand(x):
    def bump(y):
        y += 1
        return y

    return tw.cond(x[0] > 0, bump, lambda y: y, x * 2)


def _leaking(pick):
    def function(x):
        kept = []
        tw.scan(lambda c, row: (kept.append(pick(x, c, row)) or c + 1, None), 0, x)
        return x * kept[-1]

    return function


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (_writes, tw.TracingError, "cannot write to an array from outside"),
        (_writes_its_operand, tw.TracingError, "cannot write to an array from outside"),
        (_leaking(lambda x, count, row: row), tw.TracingError, "or change a variable from there"),
        (_leaking(lambda x, count, row: count), tw.TracingError, "or change a variable from there"),
        (_leaking(lambda x, count, row: x[::-1]), tw.TracingError, "or change a variable from there"),
        (lambda x: tw.cond(x > 0, abs, abs, x), tw.ShapeError, "predicate to be a scalar"),
        (lambda x: tw.cond(x[0] > 0, x, abs), tw.ArgumentError, "if_true to be a function"),
        (lambda x: tw.cond(x[0] > 0, lambda: (x, x), lambda: x), tw.ArgumentError, r"nesting, got \(\*, \*\) and \*"),
        (lambda x: tw.cond(x[0] > 0, lambda: x, lambda: x[0]), tw.ShapeError, "one rank for result, got 1 and 0"),
        (lambda x: tw.while_loop(lambda c: True, lambda c: [c[0] > 0], [x]), tw.DTypeError, r"carry\[0\], got float32"),
        (lambda x: tw.while_loop(lambda c: None, abs, x), tw.DTypeError, "keeps_going to be a bool"),
        (lambda x: tw.scan(lambda c, row: c, 0, x), tw.ArgumentError, "a pair"),
        (lambda x: tw.scan(lambda c, row: (c, row), 0), tw.ArgumentError, "or a length"),
        (lambda x: tw.scan(lambda c, row: (c, row), 0, length=-1), tw.ShapeError, "at least 0"),
        (lambda x: tw.scan(lambda c, row: (c, row), 0, (x, x[1:])), tw.ShapeError, "4 rows in each array"),
        (lambda x: tw.scan(lambda c, row: (c, x[x > row]), 0, x), tw.ShapeError, "sizes change from step to step"),
    ],
)
def test_mistakes_name_the_line(function, error, message):
    with pytest.raises(error, match=rf"test_control_flow.py:\d+: .*{message}"):
        tw.jit(function, device="reference")(noise(4))


def _all_three(x):
    grown = tw.while_loop(lambda v: v.sum() < 50, lambda v: np.concatenate([v, abs(v) + 1]), x)
    return tw.scan(lambda c, row: (c + row, tw.cond(row > c, lambda: grown[grown > c], lambda: x).sum()), 0, grown)


def test_the_text_form_survives_a_round_trip():
    compiled = tw.jit(_all_three, device="reference")
    compiled(noise(3))
    text = print_graph(compiled._dispatcher.latest.traced.graph)
    assert all(f"= {name}" in text for name in ("cond", "loop", "scan"))
    assert print_graph(parse_graph(text)) == text


def test_reports_include_the_kernels_of_bodies():
    compiled = tw.jit(_all_three)
    explanation, profile = compiled.explain(noise(3)), compiled.profile(noise(3))
    assert "concat" in explanation
    assert len(profile.kernels) == len(explanation.kernels)


def test_a_branch_in_a_loop_updates_in_place():
    def step(x, at):
        return tw.cond(at % 2 == 0, lambda: x.at[at].set(2), lambda: x), None

    compiled, x = tw.jit(lambda x: tw.scan(step, x, tw.arange(20_000))[0]), np.ones((250_000, 8), np.float32)
    np.testing.assert_array_equal(compiled(x)[:20_002, 0], [2, 1] * 10_000 + [1, 1])
    assert sum(each.seconds for each in compiled.profile(x).kernels) < 1


def test_a_scan_may_do_nothing_but_check(device):
    checks = tw.jit(lambda x, at: tw.scan(lambda *_: (None, (x[at], None)[1]), None, length=2), device=device)
    assert checks(noise(3), 2) == (None, None)


def test_an_indexed_update_of_a_carried_array_touches_only_its_row():
    """Copying the array in each iteration would move 160 GB."""

    def filled(x):
        return tw.while_loop(lambda c: c[0] < 20_000, lambda c: (c[0] + 1, c[1].at[c[0] + 1].add(c[1][c[0]])), (0, x))[
            1
        ]

    compiled, x = tw.jit(filled), np.ones((250_000, 8), np.float32)
    np.testing.assert_array_equal(compiled(x)[:20_002, 0], [*range(1, 20_002), 1])
    assert sum(each.seconds for each in compiled.profile(x).kernels) < 1
