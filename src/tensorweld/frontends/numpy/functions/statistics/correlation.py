"""Covariances and correlation coefficients."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.failing import fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_tracer, as_value
from tensorweld.frontends.numpy.promotion import in_common_dtype
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import DType, float64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise.complex_parts import on_each_part
from tensorweld.library.elementwise.extremes import clip
from tensorweld.library.statistics import hermitian_product
from tensorweld.ops.arithmetic import rint
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.logic import isfinite, not_equal
from tensorweld.ops.markers import stop_gradient
from tensorweld.ops.views import conform
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError


def _variables(name: str, x: Tracer, dtype: DType, rowvar: bool) -> Any:
    """One in each row."""
    if x.ndim > 2:
        raise ShapeError(f"{name} has more than 2 dimensions")
    rows = np.atleast_2d(x).astype(dtype)
    return rows if rowvar or x.ndim < 2 else rows.T


def _weights(name: str, weights: Value, count: Size) -> Tracer:
    vector = astype(conform(weights, (count,), "expected ", count, f" {name}, got shape ", weights.shape), float64)
    if name == "fweights":
        fail_if(not_equal(vector, rint(vector)), DTypeError, "fweights must be whole numbers")
    fail_if(vector < 0, ArgumentError, f"{name} cannot be negative")
    return as_tracer(vector)


@array_function(np.cov)
def cov(
    m: Tracer,
    y: Tracer | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Size | None = None,
    fweights: Value | None = None,
    aweights: Value | None = None,
    *,
    dtype: DType | None = None,
) -> Any:
    """One variable gives a 0-d array, so whether there is one becomes a guard."""
    given = {"m": m} if y is None else {"m": m, "y": y}
    dtype = dtype or np.result_type(float64, *(each.dtype for each in given.values()))
    rows = np.concatenate([_variables(name, each, dtype, rowvar) for name, each in given.items()])
    count, lost = as_value(rows).shape[1], as_tracer(from_size(int(not bias) if ddof is None else ddof))
    named = {"fweights": fweights, "aweights": aweights}
    factors = {name: _weights(name, each, count) for name, each in named.items() if each is not None}
    if factors:
        weights = reduce(operator.mul, factors.values())
        centred = (rows - np.average(rows, 1, weights, keepdims=True)).astype(dtype)
        weighted, total = centred * weights, weights.sum()
        freedom = total - (lost if aweights is None else lost * np.sum(weights * factors["aweights"]) / total)
    else:
        weighted = centred = rows - rows.mean(1, keepdims=True)
        freedom = rows.shape[1] - lost
    products = as_tracer(hermitian_product(*in_common_dtype(centred, weighted)))
    return np.squeeze((products * np.divide(1, np.maximum(freedom, 0))).astype(products.dtype))


@array_function(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Value:
    covariances = cov(x, y, rowvar, dtype=dtype)
    if covariances.ndim == 0:
        return as_value(covariances / covariances)
    spreads = np.sqrt(np.diagonal(covariances).real)
    return on_each_part(as_value(covariances / spreads[:, None] / spreads), _within_one)


def _within_one(x: Value) -> Value:
    """Only rounding takes a coefficient beyond, so the slope is kept whole at the ends."""
    return x + stop_gradient(select(isfinite(x), clip(x, -1, 1) - x, 0))
