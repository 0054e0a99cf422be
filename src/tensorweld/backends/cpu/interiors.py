"""A quicker version of a sum over a padded window, for the many windows that lie wholly inside their image."""

from __future__ import annotations

from tensorweld.ir.loops import Accumulate, Loop, Order, expressions, extent
from tensorweld.ir.scalar import Branch, is_direct
from tensorweld.ir.symbolic import Call, Size, minimum, stride, substitute
from tensorweld.kernels.axes import substituted


def interior_of(loop: Loop) -> tuple[Size, Loop] | None:
    """A size that is not negative where no tap meets the padding, and the loop for that case."""
    branches = [expr for expr in expressions(loop.body) if isinstance(expr, Branch)]
    is_plain = loop.order is Order.REDUCE and all(isinstance(each, Accumulate) for each in loop.body)
    if len(branches) != 1 or not is_plain or not loop.axes:
        return None
    boundary = branches[0].boundary
    if not is_direct(boundary):
        return None
    margins = []
    for margin in boundary.arguments if isinstance(boundary, Call) and boundary.function == "min" else (boundary,):
        slopes = [slope for axis in loop.axes if isinstance(slope := stride(margin, axis), int)]
        if len(slopes) < len(loop.axes):
            return None
        worst = {axis: extent(axis) - 1 if slope < 0 else 0 for axis, slope in zip(loop.axes, slopes)}
        margins.append(substitute(margin, worst))
    return minimum(*margins), substituted(loop, {branches[0]: branches[0].above})
