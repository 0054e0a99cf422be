"""Padding."""

from __future__ import annotations

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Scalar
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.images.layout import channels_first, in_format
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import padding
from tensorweld.support.errors import ShapeError, UnsupportedError

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "edge": "edge", "circular": "wrap"}


def _pairs(paddings: Shape, count: int) -> list[tuple[Size, Size]]:
    if len(paddings) != 2 * count:
        raise ShapeError(f"expected two paddings for each of {count} axes, got {len(paddings)}")
    return list(zip(paddings[::2], paddings[1::2]))


def _pad_image(x: Value, pairs: list[tuple[Size, Size]], mode: str, fill: Scalar, data_format: str) -> Value:
    image, mode = channels_first(x, data_format, len(pairs) + 2), choose("mode", mode, _MODES)
    for amount in (each for pair in pairs for each in pair if mode != "constant"):
        # Paddle would repeat elements that it also crops.
        current_builder().require(
            at_least(amount, 0), UnsupportedError, "only constant padding may be negative, got ", amount
        )
    return in_format(padding.pad(image, dict(enumerate(pairs, 2)), mode, fill.to(x.dtype)), data_format)


@operator("pad")
def pad(x: Value, pad_value: Scalar, *, paddings: Shape) -> Value:
    return padding.pad(x, dict(enumerate(_pairs(paddings, x.rank))), "constant", pad_value.to(x.dtype))


@operator("pad2d")
def pad2d(x: Value, paddings: Shape, *, pad_value: Scalar, mode: str, data_format: str = "NCHW") -> Value:
    return _pad_image(x, _pairs(paddings, 2), mode, pad_value, data_format)


@operator("pad3d")
def pad3d(x: Value, paddings: Shape, *, pad_value: Scalar, mode: str, data_format: str = "NCDHW") -> Value:
    """Unlike in the other two, the paddings of the last axis come first."""
    return _pad_image(x, _pairs(paddings, 3)[::-1], mode, pad_value, data_format)


old("pad3d", pad_value="value")
