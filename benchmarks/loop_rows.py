"""The rows for `programs/with_loops.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.rows import Kernel


@dataclass(frozen=True, kw_only=True)
class Looping(Kernel):
    """Its arguments have structure, as a graph does, so `_ARGUMENTS` makes them."""

    def draw_inputs(self) -> dict[str, Any]:
        return dict(enumerate(_ARGUMENTS[self.program][1](np.random.default_rng(0))))

    def function(self, programs: ModuleType) -> Callable[..., Any]:
        from benchmarks.programs import with_loops

        return getattr(with_loops, self.program)

    def footprint(self, output: Any) -> int:
        return sum(np.asarray(each).nbytes for each in [*self.draw_inputs().values(), output])


def _sparse_rows(r, count, most):
    starts = np.concatenate([[0], np.cumsum(r.integers(1, most, count))])
    return starts, r.integers(0, count, starts[-1])


def _sparse_system(r):
    starts, columns = _sparse_rows(r, 50_000, 40)
    return starts, columns, r.random(len(columns)), r.random(50_000)


def _positive_definite(r, side):
    return (root := r.random((side, side)) - 0.5) @ root.T + np.eye(side)


def _tracking(r):
    motion = np.eye(4) + 0.1 * np.eye(4, k=2)
    return r.random((5000, 2)), motion, np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2)


def _clusters(r):
    points = r.normal(size=(20_000, 8)) + 3 * r.integers(0, 2, (20_000, 8))
    return points, points[:8].copy(), 10


_ARGUMENTS = {
    "edit_distance": ("edit distance 1000x1000", lambda r: (r.integers(0, 4, 1000), r.integers(0, 4, 1000))),
    "knapsack": ("knapsack 200x5000", lambda r: (r.integers(1, 200, 200), r.random(200), 5000)),
    "breadth_first": ("breadth-first search of 100,000 nodes", lambda r: _sparse_rows(r, 100_000, 10)),
    "components": ("union-find on 200,000 edges", lambda r: (200_000, *r.integers(0, 200_000, (2, 200_000)))),
    "sparse_product": ("sparse rows times a vector, 50,000", _sparse_system),
    "biquad": ("biquad filter of 500,000", lambda r: (r.random(500_000), 0.2, 0.4, 0.2, -0.4, 0.2)),
    "tridiagonal": ("tridiagonal solve of 200,000", lambda r: tuple(r.random((4, 200_000)) + np.c_[[0, 3, 0, 0]])),
    "gravity": ("gravity among 1000", lambda r: tuple(r.random((4, 1000)))),
    "mandelbrot": ("Mandelbrot set 200x300", lambda _: (np.linspace(-2, 1, 300), np.linspace(-1, 1, 200), 100)),
    "binary_search": ("100,000 binary searches", lambda r: (np.sort(r.random(10_000)), r.random(100_000))),
    "conjugate_gradients": (
        "conjugate gradients 300, 40 steps",
        lambda r: (_positive_definite(r, 300), r.random(300), 40),
    ),
    "lu_in_place": ("LU by rank-one updates 300", lambda r: (_positive_definite(r, 300),)),
    "heat": ("heat equation 500x500, 50 steps", lambda r: (r.random((500, 500)), 50)),
    "wave": ("wave equation 2000, 2000 steps", lambda r: (r.random(2000), 2000)),
    "k_means": ("k-means 20,000x8, 10 steps", _clusters),
    "kalman": ("4x4 Kalman filter, 5000 steps", _tracking),
    "runge_kutta": ("Runge-Kutta on a 3-vector, 20,000 steps", lambda _: (np.ones(3), 0.01, 20_000)),
    "welch": ("Welch spectrum of 500,000", lambda r: (r.random(500_000), np.hanning(512), 256)),
    "periodogram": ("periodogram 2000x500", lambda r: (100 * r.random(2000), r.random(2000), r.random(500))),
    "logistic_regression": (
        "logistic regression 5000x30, 100 steps",
        lambda r: (r.normal(size=(5000, 30)), r.integers(0, 2, 5000) * 1.0, 100),
    ),
}

_ROWS = [Looping(name=name, inputs={}, program=program) for program, (name, _) in _ARGUMENTS.items()]
SCALAR_LOOP_ROWS, ARRAY_LOOP_ROWS = _ROWS[:10], _ROWS[10:]
