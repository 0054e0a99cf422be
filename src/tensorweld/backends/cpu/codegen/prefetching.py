"""Asks for rows ahead of time where the hardware cannot guess them: down a strip of columns, or by index."""

from __future__ import annotations

from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.llvm.scalar_functions import memory_type
from tensorweld.ir.kernel.loops import Loop, accesses, expressions, extent
from tensorweld.ir.kernel.scalar import Branch, Checked, Load, Substitution, subexpressions
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol, free

_ROWS_AHEAD = 6
_MOST_LINES = 8  # The hardware follows a longer stretch by itself, and more requests would only queue.


def prefetch_rows(scope: Scope, loop: Loop) -> None:
    """For one step of an innermost loop, whose axes all run over their whole extents."""
    lanes = scope.lanes
    if lanes is None or any(isinstance(expr, Branch) for expr in expressions(loop)):
        return
    bound = (axis for axis in reversed(scope.values) if isinstance(axis, Symbol) and axis.extent is not None)
    # Only the nearest loop counts: a row that an outer one picks is reused, and soon in cache anyway.
    row = next((axis for axis in bound if axis is not lanes.axis), None)
    for buffer, offset in dict.fromkeys((access.buffer, access.offset) for access in accesses(loop.body)):
        unchecked = _without_checks(offset)
        is_guessed = not list(subexpressions(offset)) and lanes.axis is loop.axes[-1]
        is_row = row in free(offset) and lanes.stride(offset) == 1 and buffer not in lanes.moving
        if row is None or not is_row or is_guessed or unchecked is None:
            continue
        ahead = symbolic.minimum(row + _ROWS_AHEAD, extent(row) - 1)
        start, element = scope.first_index(Substitution({row: ahead})(unchecked)), memory_type(buffer.dtype)
        for lane in range(0, lanes.count, CACHE_LINE // element.bytes)[:_MOST_LINES]:
            scope.fn.prefetch(scope.values[buffer].offset(start + lane, element), locality=2)


def _without_checks(offset: Size) -> Size | None:
    """The offset, if it is safe to compute for any row: its indices are loaded directly. It may be out of range."""
    plain: Size = Substitution({each: each.index for each in subexpressions(offset) if isinstance(each, Checked)})(
        offset
    )
    is_safe = all(isinstance(each, Load) and not list(subexpressions(each.offset)) for each in subexpressions(plain))
    return plain if is_safe else None
