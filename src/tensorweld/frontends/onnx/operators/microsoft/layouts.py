"""Convolutions and pools in the layouts that ONNX Runtime's highest level of optimisation writes into a model.

A *blocked* image still has the shape `[N, C, H, W]`, but its elements lie as `[N, C / B, H, W, B]`. The file does not
say what `B` is: ONNX Runtime takes the floats in a vector of the machine that it runs on, and so does this.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.onnx.operators.microsoft.domain import microsoft, require_rank
from tensorweld.frontends.onnx.operators.microsoft.fused import fused_conv
from tensorweld.frontends.onnx.schemas import Operator
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library.padding import pad_axis
from tensorweld.ops import views
from tensorweld.ops.creation import from_array
from tensorweld.support.errors import ShapeError, UnsupportedError
from tensorweld.system.cores import processor_features

blocked_operator = partial(operator, domain="com.microsoft.nchwc")
_OPSET = 19


def _standard(name: str, *inputs: Value | None, **attributes: Any) -> Value:
    """The first output of one of the standard's operators, with its defaults."""
    result = Operator("", name, _OPSET).call(inputs, attributes)
    return result if isinstance(result, Value) else result[0]


@microsoft("QLinearConv")
def quantised_conv(x: Value, *others: Value | None, channels_last: int = 0, **window: Any) -> Value:
    axis = -1 if channels_last else 1
    return views.move_axis(_standard("QLinearConv", views.move_axis(x, axis, 1), *others, **window), 1, axis)


@microsoft("NhwcMaxPool")
def max_pool_with_channels_last(x: Value, **window: Any) -> Value:
    return views.move_axis(_standard("MaxPool", views.move_axis(x, -1, 1), **window), 1, -1)


def _block() -> int:
    if "sse2" not in (features := processor_features()):
        raise UnsupportedError("a model with blocked channels runs only on x86; save it with ORT_ENABLE_EXTENDED")
    return 16 if "avx512f" in features else 8


def _regrouped(x: Value, shape: tuple[Any, ...], order: tuple[int, ...]) -> Value:
    require_rank("a blocked tensor", x, 4)
    return views.reshape(views.transpose(views.reshape_to(x, shape), order=order), shape=x.shape)


def _plain(x: Value) -> Value:
    return _regrouped(x, (x.shape[0], x.shape[1] // _block(), *x.shape[2:], _block()), (0, 1, 4, 2, 3))


def _blocked(x: Value) -> Value:
    return _regrouped(x, (x.shape[0], x.shape[1] // _block(), _block(), *x.shape[2:]), (0, 1, 3, 4, 2))


@blocked_operator("ReorderInput")
def reorder_input(x: Value, *, channels_last: int = 0) -> Value:
    x = views.move_axis(x, -1, 1) if channels_last else x
    return _blocked(pad_axis(x, 1, 0, -current_builder().pin(x.shape[1]) % _block()))


@blocked_operator("ReorderOutput")
def reorder_output(x: Value, *, channels: int, channels_last: int = 0) -> Value:
    current_builder().require(at_least(x.shape[1], channels), ShapeError, "expected ", channels, " channels or more")
    return views.move_axis(views.narrow(_plain(x), 1, 0, max(channels, 0)), 1, -1 if channels_last else 1)


@blocked_operator("Conv")
def conv(x: Value, weight: Value, bias: Value | None = None, residual: Value | None = None, **rest: Any) -> Value:
    """With fewer channels in a group than in a block, only the filters are blocked. A first layer's image is not."""
    require_rank("the weights", weight, 4)
    (filters, channels, *window), block = map(current_builder().pin, weight.shape), _block()
    if channels < block:
        weight = _regrouped(weight, (filters // block, channels, *window, block), (0, 4, 1, 2, 3))
    else:
        weight = _regrouped(weight, (filters // block, channels // block, *window, block, block), (0, 5, 1, 4, 2, 3))
    x = x if channels < block and rest.get("group", 1) == 1 else _plain(x)
    return _blocked(fused_conv(x, weight, bias, None if residual is None else _plain(residual), **rest))


def _pool(name: str) -> None:
    blocked_operator(name)(lambda x, **window: _blocked(_standard(name, _plain(x), **window)))


for _name in ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"):
    _pool(_name)


@blocked_operator("Upsample")
def upsample(x: Value, *, scales: tuple[int, ...], **manner: Any) -> Value:
    manner = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"} | manner
    return _blocked(_standard("Resize", _plain(x), None, from_array(np.array(scales, float32)), **manner))
