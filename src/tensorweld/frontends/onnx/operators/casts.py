"""Conversions between element types."""

from __future__ import annotations

from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.precision import kept_rounded
from tensorweld.frontends.onnx.quantised.small_types import converted, decoded
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.nodes import Value
from tensorweld.runtime.models.ports import STRING


@operator("Cast")
def cast(
    x: Value | Coded, *, to: int, cast_results: set[Value], saturate: int = 1, round_mode: str = "up"
) -> Value | Coded:
    if x.dtype == dtype_of(to, "the result") == STRING:
        return x
    return _cast(decoded(x), dtype_of(to, "the result"), cast_results, saturate, round_mode)


@operator("CastLike")
def cast_like(
    x: Value | Coded, like: Value | Coded, *, cast_results: set[Value], saturate: int = 1, round_mode: str = "up"
) -> Value | Coded:
    return _cast(decoded(x), like.dtype, cast_results, saturate, round_mode)


def _cast(x: Value, dtype: DType, cast_results: set[Value], saturate: int, round_mode: str) -> Value | Coded:
    """Two casts in a row are how a model asks for a rounding, and ONNX Runtime keeps it."""
    if x.dtype == dtype:
        return x
    source = kept_rounded(x) if x in cast_results else x
    result = converted(source, dtype, saturate=bool(saturate), round_mode=round_mode)
    if isinstance(result, Value):
        cast_results.add(result)
    return result
