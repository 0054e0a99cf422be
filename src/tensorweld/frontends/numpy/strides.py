"""Works out the strides that NumPy's array would have, on which it depends whether a reshape is a view."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import Condition, equal
from tensorweld.ir.shapes.symbolic import Size, product, symbol
from tensorweld.ir.shapes.types import Shape, row_major_strides, strides_in_order
from tensorweld.ops.views import assume, broadcast, reshape, strided_slice, transpose
from tensorweld.runtime.locations import user_location

Test = Callable[[Condition], bool]


def reshaped(shape: Shape, strides: Shape, wanted: Shape, holds: Test) -> Shape | None:
    """The strides of a view with another shape. Axes may be split, but merged only if they follow each other."""
    old = [(size, stride) for size, stride in zip(shape, strides) if not holds(equal(size, 1))]
    found: list[Size] = []
    run: Size = 1  # The length of the merged axes that are being split.
    taken: Size = 1
    step: Size = 1
    for size in reversed(wanted):
        while old and not holds(equal(size, 1)) and not holds(equal(run % (taken * size), 0)):
            length, stride = old.pop()
            if holds(equal(run, taken)):
                run, taken, step = length, 1, stride
            elif holds(equal(stride, step * run)):
                run *= length
            else:
                return None
        found.append(step * taken)
        taken *= size
    return tuple(reversed(found))


def strides_of(array: Tracer, holds: Test) -> Shape | None:
    """In elements. Where the layout of its storage is unknown, they are symbols that nothing is known of."""
    base, order = array.storage.contents, array.storage.order

    def of(value: Value) -> Shape | None:
        if value is base:
            if order is not None:
                return strides_in_order(base.shape, order)
            return tuple(symbol(f"$unknown{axis}", None) for axis in range(base.rank))
        node = value.node
        if node and node.op is array.part:
            return (inner := of(node.operands[0])) and tuple(2 * stride for stride in inner)
        if node is None or node.op not in (assume, broadcast, reshape, strided_slice, transpose):
            return None
        if (inner := of(source := node.operands[0])) is None or node.op is assume:
            return inner
        if node.op is reshape:
            return reshaped(source.shape, inner, value.shape, holds)
        if node.op is transpose:
            return tuple(inner[axis] for axis in node.attributes["order"])
        if node.op is broadcast:
            return tuple(stride if old == new else 0 for stride, old, new in zip(inner, source.shape, value.shape))
        return tuple(stride * step for stride, step in zip(inner, node.attributes["steps"]))

    return of(array.typed())


def axis_order(array: Tracer) -> tuple[int, ...] | None:
    """Its axes by falling stride, which is the order that NumPy gives to what is computed from it."""
    value, base = array.typed(), array.storage.contents
    axes = list(range(value.rank))
    if array.is_row_major or value.rank <= 1:
        return tuple(axes)
    places, is_reshaped = axes, False
    while value is not base and value.node and value.op in (assume, reshape, strided_slice, transpose, array.part):
        if value.op is transpose:
            if is_reshaped:
                return None
            places = [value.node.attributes["order"][each] for each in places]
        is_reshaped |= value.op is reshape
        value = value.node.operands[0]
    order = array.storage.order if value is base else None
    if is_reshaped and order == tuple(range(base.rank)):
        return tuple(sorted(axes, key=places.__getitem__))
    return None if order is None or is_reshaped else tuple(sorted(axes, key=lambda axis: order.index(places[axis])))


def order_of_result(rank: int, operands: Sequence[Tracer], *, is_elementwise: bool) -> tuple[int, ...] | None:
    orders = {axis_order(each) for each in operands if each.ndim > 1}
    if all(each is not None and list(each) == sorted(each) for each in orders):
        return tuple(range(rank))
    only = orders.pop() if is_elementwise and len(orders) == 1 else None
    return only if only and len(only) == rank else None


def is_provably(condition: Condition) -> bool:
    return bool(condition.truth())


def is_contiguous(array: Tracer, holds: Test = is_provably) -> bool:
    if array.is_row_major:
        return True
    shape, strides = array.typed().shape, strides_of(array, holds)
    axes = zip(shape, strides or (), row_major_strides(shape))
    return strides is not None and all(holds(equal(own, dense)) or holds(equal(size, 1)) for size, own, dense in axes)


def can_be_viewed(array: Tracer, shape: Sequence[Size], holds: Test = is_provably) -> bool:
    if array.is_row_major or array.ndim <= 1 or holds(equal(product(shape), 0)):
        return True
    strides = strides_of(array, holds)
    return strides is not None and reshaped(array.typed().shape, strides, tuple(shape), holds) is not None


def rearranged(
    array: Tracer,
    move: Callable[[Value], Value],
    is_view: Callable[[Tracer, Test], bool],
    *,
    is_row_major: bool = False,
) -> Tracer:
    """What NumPy makes as a view if the strides allow that, and else as a copy.

    Where that depends on the sizes, guards decide it, but only once a write has made it matter.
    """
    trace, lesson = array.origin, ("strides", user_location())
    holds = is_provably
    if lesson in trace.lessons and array.storage.order is not None:
        holds = trace.decide
    if is_view(array, holds):
        return array.viewed(move, is_row_major=is_row_major or is_contiguous(array))
    if holds is is_provably:
        made = array.possibly_viewed(move(array.value), lesson)
        made.is_row_major = is_row_major
        return made
    return Tracer(trace, move(array.value), is_row_major=True)
