"""Conversions between element types."""

from __future__ import annotations

from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.small_types import converted, decoded
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.graph import Value


@operator("Cast")
def cast(x: Value | Coded, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value | Coded:
    return converted(decoded(x), dtype_of(to, "the result"), saturate=bool(saturate), round_mode=round_mode)


@operator("CastLike")
def cast_like(x: Value | Coded, like: Value | Coded, *, saturate: int = 1, round_mode: str = "up") -> Value | Coded:
    return converted(decoded(x), like.dtype, saturate=bool(saturate), round_mode=round_mode)
