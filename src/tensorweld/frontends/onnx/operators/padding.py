"""Padding, which also crops where an amount is negative."""

from __future__ import annotations

from tensorweld.frontends.common.operands import Integers, as_scalar, choose, known_integers, sizes_of
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.library import padding
from tensorweld.ops import views
from tensorweld.ops.creation import full
from tensorweld.support.errors import ShapeError

_MODES = {mode: mode for mode in ("constant", "edge", "reflect", "wrap")}


@operator("Pad")
def pad(
    x: Value,
    pads: Integers,
    constant_value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
    value: float = 0,
) -> Value:
    mode, amounts = choose("mode", mode, _MODES), sizes_of(pads, "pad")
    chosen = range(x.rank) if axes is None else views.normalize_axes(known_integers(axes, "axes"), x.rank)
    if len(amounts) != 2 * len(chosen):
        raise ShapeError(f"expected two pads for each of {len(chosen)} axes, got {len(amounts)}")
    fill = full((), value if constant_value is None else as_scalar(constant_value), x.dtype)
    return padding.pad(x, dict(zip(chosen, zip(amounts, amounts[len(chosen) :]))), mode, fill)
