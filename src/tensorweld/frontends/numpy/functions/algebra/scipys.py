"""`scipy.fft` and the common part of `scipy.linalg`, which are recognised once the user has imported them.

Unlike `np.linalg`, SciPy stays in single precision. Its `overwrite_*` options only permit a write, so none happens.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.algebra import fft
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import Axes, as_value
from tensorweld.frontends.numpy.stand_in import CALLBACK_ADVICE, ON_DEMAND, OVERRIDES
from tensorweld.ir.dtypes import float32, int32, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import require_none
from tensorweld.library.matrices import powers, solving
from tensorweld.library.matrices.checks import raise_if_any, square
from tensorweld.library.matrices.solving import Factored
from tensorweld.ops import logic, views
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.linalg.matrices import adjoint, diagonal_of, lower_triangle, transposed, upper_triangle
from tensorweld.support.errors import ArgumentError, UnsupportedError

_TURNS: dict[Any, int] = {0: 0, "N": 0, 1: 1, "T": 1, 2: 2, "C": 2}


def _operands(*arrays: Value, check_finite: bool) -> list[Value]:
    for each in arrays if check_finite else ():
        require_none(~logic.isfinite(each), ArgumentError, "array must not contain infs or NaNs")
    dtype = np.result_type(float32, *(widened(each).dtype for each in arrays))
    return [astype(each, dtype) for each in arrays]


def _turn(trans: Any) -> int:
    if trans not in _TURNS:
        raise ArgumentError(f"expected trans to be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
    return _TURNS[trans]


def _require_general(name: str, assume_a: Any) -> None:
    if assume_a not in (None, "gen", "general"):
        raise UnsupportedError(f"scipy.linalg.{name} does not support assume_a={assume_a!r}; {CALLBACK_ADVICE}")


def solve(
    a: Value,
    b: Value,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Value:
    a, b = _operands(a, b, check_finite=check_finite)
    if assume_a in ("pos", "positive definite") and not transposed:
        return solving.solve_with_cholesky(cholesky(a, lower, check_finite=False), b, upper=not lower)
    _require_general("solve", assume_a)
    return Factored.of(square(a)).checked().solve(b, transposes=transposed)


def inv(a: Value, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: Any = None) -> Value:
    _require_general("inv", assume_a)
    return solving.inverse(*_operands(a, check_finite=check_finite))


def solve_triangular(
    a: Value,
    b: Value,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    (a, b), turn = _operands(a, b, check_finite=check_finite), _turn(trans)
    if not unit_diagonal:
        raise_if_any(logic.equal(diagonal_of(square(a)), 0), "singular matrix: its diagonal has a zero")
    turned = (adjoint if turn == 2 else transposed)(square(a)) if turn else a
    return solving.solve_triangular(turned, b, lower=lower != bool(turn), unit=unit_diagonal)


def cholesky(a: Value, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    factor, failures = solving.cholesky(*_operands(a, check_finite=check_finite), upper=not lower)
    raise_if_any(failures, "the array is not positive definite")
    return factor


def cho_factor(a: Value, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The other triangle stays as it was."""
    factor = cholesky(a, lower, check_finite=check_finite)
    other = (upper_triangle if lower else lower_triangle)(square(astype(a, factor.dtype)), strictly=True)
    return factor + other, lower


def cho_solve(c_and_lower: Any, b: Value, overwrite_b: bool = False, check_finite: bool = True) -> Value:
    factor, lower = c_and_lower
    return solving.solve_with_cholesky(*_operands(as_value(factor), b, check_finite=check_finite), upper=not lower)


def lu_factor(a: Value, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Value, Value]:
    factored = Factored.of(*_operands(a, check_finite=check_finite))
    return factored.factors, astype(factored.pivots, int32)


def lu_solve(lu_and_piv: Any, b: Value, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True) -> Value:
    (factors, pivots), turn = map(as_value, lu_and_piv), _turn(trans)
    factors, b = _operands(factors, *_operands(b, check_finite=check_finite), check_finite=False)
    return solving.solve_with_lu(factors, astype(pivots, int64), b, transposes=turn > 0, conjugates=turn == 2)


def expm(A: Value) -> Value:
    return powers.matrix_exponential(*_operands(A, check_finite=False))


LINALG = cho_factor, cho_solve, cholesky, expm, inv, lu_factor, lu_solve, solve, solve_triangular


def _transforms(name: str, transform: fft.Transform) -> Iterator[tuple[str, Callable[..., Any]]]:
    def along_one(
        x: Value,
        n: Size | None = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Value:
        return transform(widened(x), [n], (axis,), norm)

    def over_several(default_axes: Axes | None) -> Callable[..., Value]:
        def function(
            x: Value,
            s: Any = None,
            axes: Any = default_axes,
            norm: Any = None,
            overwrite_x: bool = False,
            workers: Any = None,
        ) -> Value:
            lengths, listed = fft.lengths_and_axes(x, s, axes)
            return transform(widened(x), lengths, views.normalize_axes(listed, x.rank), norm)

        return function

    yield from ((name, along_one), (f"{name}2", over_several((-2, -1))), (f"{name}n", over_several(None)))


def _adopt(_: Any) -> None:
    linalg, transforms = sys.modules.get("scipy.linalg"), sys.modules.get("scipy.fft")
    if linalg and hasattr(linalg, "expm") and linalg.expm not in OVERRIDES:
        for function in LINALG:
            array_function(getattr(linalg, function.__name__))(function)
    if transforms and hasattr(transforms, "fftshift") and transforms.fft not in OVERRIDES:
        for name, defined in (each for pair in fft.TRANSFORMS.items() for each in _transforms(*pair)):
            array_function(getattr(transforms, name), name=name)(defined)
        for name in ("fftfreq", "fftshift", "ifftshift", "rfftfreq"):
            OVERRIDES[getattr(transforms, name)] = getattr(fft, name)


ON_DEMAND.append(_adopt)
