"""`np.mgrid`, `np.ogrid`, `np.r_` and `np.c_`, which are indexed where other functions are called, and `np.indices`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.creation import arange, asarray, linspace, meshgrid
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_operand, is_sequence
from tensorweld.frontends.numpy.promotion import common_dtype
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.support.errors import UnsupportedError


def _line(bounds: slice) -> Any:
    """An imaginary step is a number of points."""
    start, step = 0 if bounds.start is None else bounds.start, 1 if bounds.step is None else bounds.step
    return (
        linspace(start, bounds.stop, int(abs(step))) if isinstance(step, complex) else arange(start, bounds.stop, step)
    )


def _grids(index: Any, *, is_sparse: bool) -> Any:
    if isinstance(index, slice):
        return _line(index)
    lines = list(map(_line, index))
    dtype = np.result_type(*(each.dtype for each in lines))
    grids = meshgrid(*(each.astype(dtype) for each in lines), indexing="ij", sparse=is_sparse)
    return grids if is_sparse else np.stack(grids)


def _pieces(index: Any) -> list[Any]:
    items = [
        _line(each) if isinstance(each, slice) else each for each in (index if isinstance(index, tuple) else (index,))
    ]
    if any(isinstance(each, str) for each in items):
        raise UnsupportedError("np.r_ and np.c_ are supported without a string; use np.concatenate")
    dtype = common_dtype(list(map(as_operand, items)))
    return [asarray(each if is_sequence(each) else [each], dtype) for each in items]


OVERRIDES[type(np.mgrid)] = array_function(name="mgrid")(lambda index: _grids(index, is_sparse=False))
OVERRIDES[type(np.ogrid)] = array_function(name="ogrid")(lambda index: _grids(index, is_sparse=True))
OVERRIDES[type(np.r_)] = array_function(name="r_")(lambda index: np.concatenate(_pieces(index)))
OVERRIDES[type(np.c_)] = array_function(name="c_")(lambda index: np.column_stack(_pieces(index)))


@array_function(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grids = meshgrid(*(arange(each, dtype=dtype) for each in dimensions), indexing="ij", sparse=sparse)
    return grids if sparse else np.stack(grids)
