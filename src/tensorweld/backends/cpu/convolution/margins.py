"""Where the window of a sum over a padded image meets the padding. Most windows do not, and need no tests."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import Accumulate, Loop, Order, expressions, extent
from tensorweld.ir.kernel.scalar import Branch, is_direct
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Symbol, minimum, stride, substitute


def padding_of(loop: Loop) -> tuple[Branch, Sequence[Size]] | None:
    """The branch between padding and image, and the margins, of which one is negative in the padding."""
    branches = [expr for expr in expressions(loop.body) if isinstance(expr, Branch)]
    is_plain = loop.order is Order.REDUCE and all(isinstance(each, Accumulate) for each in loop.body)
    if len(branches) != 1 or not is_plain or not loop.axes or not is_direct(boundary := branches[0].boundary):
        return None
    margins = boundary.arguments if isinstance(boundary, SizeFunction) and boundary.function == "min" else (boundary,)
    is_even = all(isinstance(stride(margin, axis), int) for margin in margins for axis in loop.axes)
    return (branches[0], margins) if is_even else None


def least_over(margin: Size, taps: Sequence[Symbol]) -> Size:
    is_falling = {tap: isinstance(slope := stride(margin, tap), int) and slope < 0 for tap in taps}
    return substitute(margin, {tap: extent(tap) - 1 if falls else 0 for tap, falls in is_falling.items()})


def interior_of(loop: Loop) -> tuple[Size, Loop] | None:
    """A size that is not negative where no tap meets the padding, and the loop for that case."""
    if (padding := padding_of(loop)) is None:
        return None
    branch, margins = padding
    return minimum(*(least_over(each, loop.axes) for each in margins)), substituted(loop, {branch: branch.above})
