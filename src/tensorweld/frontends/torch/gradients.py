"""PyTorch's backward ops, where our own ops already know their derivatives."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.markers import watch
from tensorweld.ops.views import conform
from tensorweld.passes.autodiff import pullback


def pulled_back(forward: Callable[[Value], Value], x: Value, gradient: Value) -> Value:
    """The gradient of `x`, from that of `forward(x)`. What it does not need of the forward pass is never computed."""
    watched = watch(widened(x))
    result = forward(watched)
    message = ("expected a gradient of shape ", result.shape, ", got ", gradient.shape)
    return pullback([result], [conform(astype(gradient, result.dtype), result.shape, *message)], [watched])[0]
