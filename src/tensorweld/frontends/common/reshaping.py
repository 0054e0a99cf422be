"""Reshaping to the contents of a tensor, in which 0 and -1 stand for other sizes."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.frontends.common.operands import with_fixed_shape
from tensorweld.ir import limits
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.library.contents import as_sizes, contents, from_sizes
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_prod, reduce_sum


def reshaped(x: Value, shape: Value, *, zero_copies: bool) -> Value:
    """A size of -1 is inferred. With `zero_copies`, a size of 0 is the input's."""
    builder, shape = current_builder(), with_fixed_shape(views.flatten(shape))
    limits.RANK.enforce(count := builder.pin(shape.shape[0]))
    for_zero = (*(x.shape if zero_copies else ()), *(0,) * count)[:count]
    known = contents(shape)
    if known is None:
        return views.reshape_to(x, as_sizes(_resolved_shape(x, shape, for_zero)))
    sizes = []
    for axis, (size, copied) in enumerate(zip(known, for_zero)):
        may_be_inferred_later = not (builder.is_known_on_entry(size) or at_least(size, 0).truth())
        if copied == size or (copied == 0 and not may_be_inferred_later):
            sizes.append(size)
        elif builder.is_known_on_entry(size):
            sizes.append(copied if builder.decide(equal(size, 0), likely=False) else size)
        else:
            sizes += as_sizes(views.narrow(_resolved_shape(x, shape, for_zero), 0, axis, 1))
    return views.reshape_to(x, sizes)


def _resolved_shape(x: Value, shape: Value, for_zero: Sequence[Size]) -> Value:
    """Replaces 0 and a sole -1 while the program runs. Several -1 stay, for the reshape to refuse."""
    shape = select(logic.equal(shape, 0), from_sizes(for_zero), shape)
    inferred = arithmetic.truncating_divide(from_size(product(x.shape)), reduce_prod(abs(shape), axes=[0]))
    is_open = logic.equal(shape, -1)
    is_sole = logic.equal(reduce_sum(astype(is_open, shape.dtype), axes=[0]), 1)
    return select(is_open & is_sole, inferred, shape)
