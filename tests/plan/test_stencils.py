"""Stencils that run several steps on each tile give NumPy's bits."""

import random

import numpy as np
import pytest
from frontends.numpy.python.sameness import assert_like_python
from plan.test_nests import assert_same_bits

from tensorweld.plan.nests import skewing

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "0")
    monkeypatch.setattr(skewing, "FEWEST_BYTES", 1 << 10)
    monkeypatch.setattr(skewing, "_TILE_BYTES", 1 << 16)


def is_tiled(compiled):
    return "tiles of rows" in compiled.explain().loops[0]


def along_a_line(steps, a):
    for _ in range(steps):
        a[2:-2] = 0.25 * (a[:-4] + a[1:-3] + a[3:-1] + a[4:])
        a[0] = 1


def fields(steps, ex, ey, hz, source):
    for step in range(steps):
        ey[0, :] = source[step]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def with_walls(steps, u):
    for _ in range(steps):
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        u[0, :] = 1
        u[-1, :] = u[-2, :]
        u[:, 0] = u[:, 1]


def swapping(steps, a):
    b = a.copy()
    for _ in range(steps):
        b[1:-1, 1:-1, 1:-1] = a[2:, 1:-1, 1:-1] - a[:-2, 1:-1, 1:-1] + 0.5 * (a[1:-1, 2:, 1:-1] - a[1:-1, 1:-1, :-2])
        a, b = b, a
    return a - 2 * b


def periodic(steps, u):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u[0, :] = u[-2, :]


def with_a_probe(steps, u):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1]) + u[len(u) // 2, 5]


@pytest.mark.parametrize(
    ("function", "shapes", "is_wanted"),
    [
        (along_a_line, [(200_003,)], True),
        (fields, [(301, 250)] * 3 + [(200,)], True),
        (with_walls, [(333, 207)], True),
        (swapping, [(61, 40, 37)], True),
        (periodic, [(333, 207)], False),
        (with_a_probe, [(333, 207)], False),
    ],
)
def test_steps_on_tiles_equal_whole_steps(function, shapes, is_wanted):
    cases = [(steps, *map(RANDOM.random, shapes)) for steps in (37, 0, 1, 2, -3, 130)]
    assert is_tiled(assert_same_bits(function, *cases)) == is_wanted


def test_an_error_finds_all_rows_at_the_same_step():
    arrays = [RANDOM.random((301, 250)) for _ in range(3)]
    assert_like_python(fields, [(steps, *arrays, RANDOM.random(20)) for steps in (20, 21)])


def _random_stencil(seed):
    choose, lines = random.Random(seed), []
    for _ in range(choose.randint(1, 4)):
        margin = choose.randint(1, 3)

        def window(margin=margin):
            starts = (choose.randint(0, 2 * margin) for _ in range(2))
            return f"{choose.choice('ab')}[{', '.join(f'{it}:{it - 2 * margin or None}' for it in starts)}]"

        lines.append(f"{window()} = 0.3 * ({window()} - {window()}) + 0.4 * {window()}")
        edges = "a[0] = a[2]", "b[-1] = a[-3] + step", "a[:, -1] = b[:, 0]", "b *= 0.5", "a[1] = b[0]"
        lines += choose.sample(edges, choose.randint(0, 2))
    body = "".join(f"        {it}\n" for it in lines)
    return f"def stencil(steps, a):\n    b = 1 - a\n    for step in range(steps):\n{body}    return b\n"


@pytest.mark.parametrize("seed", range(8))
def test_random_stencils(seed, tmp_path):
    (path := tmp_path / "stencil.py").write_text(_random_stencil(seed))
    exec(compile(path.read_text(), path, "exec"), scope := {})
    cases = [(steps, RANDOM.random((rows, 230))) for steps, rows in ((23, 411), (6, 300))]
    assert is_tiled(assert_same_bits(scope["stencil"], *cases))
