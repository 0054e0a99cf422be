"""Random nests of branches and loops, with every buffer fenced, against plain Python.

All values are small whole numbers, so the results must be equal in every dtype.
"""

from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from backends.cpu import fenced
from backends.cpu.test_random_programs import with_layout

import tensorweld as tw


def _while_loop(keeps_going, body, carry):
    while keeps_going(carry):
        carry = body(carry)
    return carry


def _scan(step, carry, xs, reverse):
    ys = np.zeros_like(xs)
    for at in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[at] = step(carry, xs[at])
    return carry, ys


def _set(x, index, value):
    x = x.copy()
    x[index] = value
    return x


PLAIN = SimpleNamespace(
    cond=lambda flag, if_true, if_false: if_true() if flag else if_false(), while_loop=_while_loop, scan=_scan, set=_set
)
TRACED = SimpleNamespace(
    cond=tw.cond, while_loop=tw.while_loop, scan=tw.scan, set=lambda x, index, value: x.at[index].set(value)
)


def _index(s):
    return s.astype(np.int64) % 3


# A kind is a (s)calar, a (v)ector of n, a (m)atrix of k by n, a (t)riple, or a vector of (a)ny length.
# Each entry has its result's kind, and its parameters are named after their kinds.
OPERATIONS = [
    ("s", lambda lib, s, s2: (s * 2 + s2) % 7),
    ("s", lambda lib, v: v.sum(dtype=v.dtype) % 7),
    ("s", lambda lib, a: (a.sum(dtype=a.dtype) + a.shape[0]) % 7),
    ("s", lambda lib, t, s: t[_index(s)]),
    ("s", lambda lib, v, s: v[s.astype(np.int64)]),  # Often out of range.
    ("v", lambda lib, v, v2, s: (v * v2 + s) % 7),
    ("v", lambda lib, v: v[::-1]),
    ("v", lambda lib, v: np.cumsum(v, dtype=v.dtype) % 7),
    ("v", lambda lib, m: m.sum(0, dtype=m.dtype) % 7),
    ("v", lambda lib, v, s: lib.set(v, slice(None, None, 2), s)),
    ("v", lambda lib, v, v2: lib.set(v, slice(1, None), v2[:-1])),
    ("m", lambda lib, m, v: (m + v) % 7),
    ("m", lambda lib, m, m2: (m @ m2.T) % 7 @ m % 7),
    ("m", lambda lib, m, v: lib.set(m, slice(0, 1), v)),
    ("m", lambda lib, m: m[::-1]),
    ("t", lambda lib, t, s, s2: lib.set(t, _index(s), s2)),
    ("t", lambda lib, t, t2, s: lib.set(t, _index(s), t2[0] + t[1]) % 7),
    ("t", lambda lib, t, t2: t[_index(t2)]),
    ("a", lambda lib, v, s: v[v > s]),
    ("a", lambda lib, a, s: a[np.nonzero(a != s)[0]]),
    ("a", lambda lib, a, t: np.concatenate([a, t])[-40:]),
    ("a", lambda lib, a: a[1:]),
    ("a", lambda lib, m: m.reshape(-1)),
    ("a", lambda lib, a, s: lib.set(a, slice(0, 2), s)),
]


def _named(kinds, earlier):
    """Names for further values. Each starts with its kind."""
    return [f"{kind}{len(earlier) + at}" for at, kind in enumerate(kinds)]


def block(seed, names, wanted, depth):
    """A function from the values with these names to some of the `wanted` kinds.

    All choices are made here, since a compiled function would draw them anew in each call.
    """
    random, known, steps = Random(seed), list(names), []

    def pick(kind):
        fitting = [name for name in known if name[0] == kind]
        return random.choice(fitting[-3:] if random.random() < 0.7 else fitting)

    for _ in range(random.randint(1, 4)):
        is_nested = depth and random.random() < 0.55
        kinds, step = _nested(random, pick, list(known), depth - 1) if is_nested else _operation(random, pick)
        steps.append(step)
        known += _named(kinds, known)
    results = list(map(pick, wanted))

    def run(lib, values):
        for step in steps:
            values = [*values, *step(lib, dict(zip(known, values)))]
        return [values[known.index(name)] for name in results]

    return run


def _operation(random, pick):
    kind, operation = random.choice(OPERATIONS)
    operands = [pick(name[0]) for name in operation.__code__.co_varnames[1 : operation.__code__.co_argcount]]
    return [kind], lambda lib, scope: [operation(lib, *(scope[name] for name in operands))]


def _nested(random, pick, names, depth):
    kinds, seed = random.choices("svvmttaa", k=random.randint(1, 4)), random.random()
    form = random.choice(["cond", "while", "scan"])
    if form == "cond":
        flag, (if_true, if_false) = pick("s"), (block(seed + side, names, kinds, depth) for side in (0, 1))

        def branch(lib, scope):
            values = list(scope.values())
            return lib.cond(scope[flag] > 2, lambda: if_true(lib, values), lambda: if_false(lib, values))

        return kinds, branch
    initial = list(map(pick, kinds))
    if form == "while":
        count, more = pick("s"), random.randint(0, 1)
        body = block(seed, [*names, *_named(kinds, names)], kinds, depth)

        def loop(lib, scope):
            limit = _index(scope[count]) + more
            return lib.while_loop(
                lambda carry: carry[0] < limit,
                lambda carry: (carry[0] + 1, body(lib, [*scope.values(), *carry[1]])),
                (0, [scope[name] for name in initial]),
            )[1]

        return kinds, loop
    stacked, row = random.choice(["mv", "ts"])
    xs, reverse = pick(stacked), random.random() < 0.5
    body = block(seed, [*names, *_named([row, *kinds], names)], [*kinds, row], depth)

    def scan(lib, scope):
        def step(carry, x):
            *following, y = body(lib, [*scope.values(), x, *carry])
            return following, y

        carry, ys = lib.scan(step, [scope[name] for name in initial], scope[xs], reverse=reverse)
        return [*carry, ys]

    return [*kinds, stacked], scan


def check_program(seed, device):
    random, generator = Random(seed), np.random.default_rng(seed)
    dtype, kinds = random.choice([np.float32, np.float64, np.int32]), "svvmta"
    run = block(seed, _named(kinds, []), "svmtava", depth=3)

    def program(lib):
        return lambda *arguments: run(lib, arguments)

    donated = [at for at in range(1, len(kinds)) if random.random() < 0.3]
    compiled = tw.jit(program(TRACED), device=device, donate=donated)
    layouts = random.choices(["at end", "at start", "transposed", "strided"], [3, 2, 1, 2], k=len(kinds))
    for k, n, length in [(2, 9, 4), (3, 7, 0), *(random.choices([0, 1, 2, 5, 17], k=3) for _ in range(3))]:
        shapes = [(), (n,), (n,), (min(k, 3), n), (3,), (length,)]
        arguments = [generator.integers(0, 7, shape).astype(dtype) for shape in shapes]
        placed = [with_layout(array, layout) if array.ndim else array for array, layout in zip(arguments, layouts)]
        try:
            expected = program(PLAIN)(*arguments)
        except IndexError:
            expected = None
        try:
            actual = compiled(*placed)
        except tw.IndexingError:
            assert expected is None
            continue
        assert expected is not None, "a bad index raises even if nothing needs its result"
        for got, wanted in zip(actual, expected):
            np.testing.assert_array_equal(got, wanted, strict=True)
        for at in set(range(len(kinds))) - set(donated):
            np.testing.assert_array_equal(placed[at], arguments[at])


def check_with_fences(seed, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    before = fenced.live_block_count()
    check_program(seed, "cpu")
    assert (fenced.overruns, fenced.live_block_count()) == ([], before)


SEEDS = [seed if seed < 6 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(30)]


@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_cpu(seed, monkeypatch):
    check_with_fences(seed, monkeypatch)


@pytest.mark.parametrize("seed", SEEDS[4:20])
def test_on_the_gpu(seed, gpu):
    check_program(seed, gpu)


def test_a_bad_index_stops_a_loop_that_would_never_end(monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    before = fenced.live_block_count()

    def chase(links):
        return tw.while_loop(lambda path: True, lambda path: np.concatenate([path, links[path[-1:]]]), links[:1])

    with pytest.raises(tw.IndexingError, match=r"test_random_control_flow.py:\d+: index 9 is out of range"):
        tw.jit(chase)(np.array([1, 2, 9]))
    assert (fenced.overruns, fenced.live_block_count()) == ([], before)
