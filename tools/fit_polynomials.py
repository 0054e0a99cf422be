"""Fits the math library's polynomials by Remez exchange, and rewrites its `coefficients.py`.

Run it from anywhere as `python tools/fit_polynomials.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parent.parent / "src/tensorweld/backends/llvm/math/coefficients.py"
GRID_POINTS = 1000
mp.mp.dps = 70


@dataclass(frozen=True)
class Fit:
    """`weight` turns an error in the polynomial into the error in the final result that matters."""

    name: str
    formula: str
    function: Callable[[mp.mpf], mp.mpf]
    weight: Callable[[mp.mpf], mp.mpf]
    ranges: dict[int, tuple[float, float, int]]  # Float width: low end, high end, degree.


def odd_series(name: str, formula: str, function: Callable, ranges: dict, skip: tuple = (1,)) -> Fit:
    """Fits in z = x*x what is left of an odd function after its leading terms `skip`."""

    def over_x(z: mp.mpf) -> mp.mpf:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return Fit(
        name,
        formula,
        lambda z: (over_x(z) - mp.polyval(skip[::-1], z)) / z ** len(skip),
        lambda z: z ** len(skip) / over_x(z),
        {bits: (0, high * high, degree) for bits, (high, degree) in ranges.items()},
    )


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    a = 3 * t / (1 - t)
    return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a)


FITS = [
    Fit(
        "EXPM1",
        "exp(r) - 1 = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        {32: (-0.3467, 0.3467, 4), 64: (-0.3467, 0.3467, 10)},
    ),
    Fit(
        "EXP_SHORT",
        "exp(r) = 1 + r P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
        {32: (-0.3467, 0.3467, 4), 64: (-0.3467, 0.3467, 10)},
    ),
    Fit(
        "EXP2_SHORT",
        "2^r = 1 + r P(r)",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        {32: (-0.5, 0.5, 4)},
    ),
    Fit(
        "LOG1P",
        "log(1 + f) = f + f^2 P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
        {32: (-0.293, 0.4143, 7)},
    ),
    odd_series(
        "LOG_RATIO",
        "log((1 + s) / (1 - s)) = 2s + s^3 P(s^2)",
        lambda s: 2 * mp.atanh(s),
        {64: (0.1716, 6)},
        skip=(2,),
    ),
    odd_series(
        "LOG_RATIO_TAIL",
        "log((1 + s) / (1 - s)) = 2s + 2/3 s^3 + s^5 P(s^2)",
        lambda s: 2 * mp.atanh(s),
        {64: (0.1716, 7)},
        skip=(2, mp.mpf(2) / 3),
    ),
    # In float32 the quadrant of a large argument is a little off, so the remainder can pass pi/4.
    odd_series("SIN", "sin(r) = r + r^3 P(r^2)", mp.sin, {32: (0.8, 2), 64: (0.7855, 5)}),
    Fit(
        "COS",
        "cos(r) = 1 + r^2 P(r^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        {32: (0, 0.8**2, 2), 64: (0, 0.7855**2, 6)},
    ),
    odd_series("ATAN", "atan(t) = t + t^3 P(t^2)", mp.atan, {32: (1, 7), 64: (1, 19)}),
    odd_series("SINH", "sinh(a) = a + a^3 P(a^2)", mp.sinh, {32: (1, 2), 64: (1, 6)}),
    Fit(
        "LOG_ERFC",
        "log(1 - erf(a)) = a P(a) - a",
        lambda a: mp.log(mp.erfc(a)) / a + 1,
        lambda a: a * mp.erfc(a) / mp.erf(a),
        {32: (0, 4, 7), 64: (0, 6, 23)},
    ),
    Fit(
        "SCALED_ERFC",
        "(1 + 2a) exp(a^2) erfc(a) = 1 + t P(t - 1/2), where t = a / (a + 3)",
        lambda q: (scaled_erfc(q + 0.5) - 1) / (q + 0.5),
        lambda q: (q + 0.5) / scaled_erfc(q + 0.5),
        {32: (-0.5, 0.273, 8), 64: (-0.5, 0.402, 21)},
    ),
    Fit(
        "LOG2_NORMAL_TAIL",
        "log2(normal_cdf(-a)) = a P(a) - 1",
        lambda a: (mp.log(mp.ncdf(-a), 2) + 1) / a,
        lambda a: a * mp.ncdf(-a) * mp.ln2,
        {32: (0, 6, 7)},
    ),
]


def remez(fit: Fit, low: float, high: float, degree: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The coefficients, constant term first, with the least weighted error on a grid, and that error."""
    grid = [low + (high - low) * mp.sinpi((k + 0.5) / (2 * GRID_POINTS)) ** 2 for k in range(GRID_POINTS)]
    values = [fit.function(x) for x in grid]
    weights = [abs(fit.weight(x)) for x in grid]
    nodes = [int((k + 0.3) * GRID_POINTS / (degree + 2)) for k in range(degree + 2)]
    while True:
        rows = [
            [grid[node] ** power for power in range(degree + 1)] + [(-1) ** k / weights[node]]
            for k, node in enumerate(nodes)
        ]
        *coefficients, level = mp.lu_solve(rows, [values[node] for node in nodes])
        errors = [(mp.polyval(coefficients[::-1], x) - y) * w for x, y, w in zip(grid, values, weights)]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.001 * abs(level):
            return coefficients, max(sizes)
        runs = groupby(range(GRID_POINTS), key=lambda k: errors[k] > 0)
        nodes = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(nodes) > degree + 2:
            nodes.pop(0 if sizes[nodes[0]] < sizes[nodes[-1]] else -1)


def main() -> None:
    lines = ['"""Written by tools/fit_polynomials.py. Keys are float widths; the constant term comes first."""']
    for fit in FITS:
        lines += ["", f"# {fit.formula}", f"{fit.name} = {{"]
        for bits, (low, high, degree) in fit.ranges.items():
            coefficients, error = remez(fit, low, high, degree)
            rounded = np.array(coefficients, dtype=f"float{bits}")
            lines.append(f"    {bits}: (  # Error {float(error):.1e} on [{low:.4g}, {high:.4g}].")
            lines += [f"        {coefficient!s}," for coefficient in rounded]
            lines.append("    ),")
        lines.append("}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
