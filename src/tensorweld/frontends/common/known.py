"""Finds the values that decide a program's structure, such as axes and the conditions of branches.

Whatever such a value depends on is fixed: a size by a guard, and a small input by importing the model again
with that input as a constant. A call with other sizes or values then compiles another program.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tensorweld.backends.reference.interpreter import Interpreter
from tensorweld.ir import limits
from tensorweld.ir.dtypes import Array, bool_
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.checks import define_size
from tensorweld.ir.graph.nodes import Node, Op, Value, sizes_in
from tensorweld.ir.shapes import conditions
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.library.contents import contents
from tensorweld.library.guards import decided
from tensorweld.ops import logic, views
from tensorweld.ops.elementwise import cast
from tensorweld.runtime.models.demands import RANDOM_STATE, NeedsValues
from tensorweld.support.errors import ShapeError, TensorweldError, TracingError, UnsupportedError

_MOST_PINNED_ELEMENTS = 64
_COMPARISONS: dict[Op | None, Callable[[Size, Size], conditions.Condition]] = {
    logic.equal: conditions.equal,
    logic.not_equal: lambda left, right: ~conditions.equal(left, right),
    logic.less: conditions.less,
    logic.less_equal: lambda left, right: conditions.at_least(right, left),
}
_CONNECTIVES = (logic.bitwise_not, logic.bitwise_and, logic.bitwise_or, logic.bitwise_xor)


@dataclass
class Origin:
    """All that a value is computed from. The nodes are in an order in which they can run."""

    nodes: dict[Node, None] = field(default_factory=dict)
    sizes: set[Symbol] = field(default_factory=set)
    inputs: set[Value] = field(default_factory=set)


def origin_of(x: Value) -> Origin | None:
    """None if `x` depends on more than constants, sizes and inputs that are small enough to pin."""
    builder, origin = current_builder(), Origin()
    definitions = {node.attributes["symbol"]: node for node in builder.nodes if node.op is define_size}
    pending: list[Value | Node] = [x]  # Not recursion, since a chain may be thousands of nodes long.
    opened: set[Node] = set()
    while pending:
        item = pending.pop()
        node = item.node if isinstance(item, Value) else item
        if node is None:
            assert isinstance(item, Value)
            if item not in builder.graph.params or item.name == RANDOM_STATE or item.rank > 1:
                return None
            origin.inputs.add(item)
        elif node in opened:
            origin.nodes[node] = None
        elif node.regions or not (node.op.reference or node.op is define_size):
            return None
        else:
            opened.add(node)
            pending += [node, *node.operands]
            mentioned = (*node.attributes.values(), *(result.shape for result in node.results))
            for symbol in () if node.op is define_size else free(*sizes_in(mentioned)):
                if builder.is_known_on_entry(symbol):
                    origin.sizes.add(symbol)
                elif symbol in definitions:
                    pending.append(definitions[symbol])
                else:
                    return None
    for count in (builder.with_hints(each.type.element_count) for each in origin.inputs):
        if not isinstance(count, int):
            raise TracingError("whether an input is small enough to be pinned depends on the call")
        if count > _MOST_PINNED_ELEMENTS:
            return None
    return origin


def known_array(x: Value, name: str) -> Array:
    """The elements of `x`, now. `name` is a plural that says what they are."""
    origin = origin_of(x)
    if origin is None:
        raise UnsupportedError(
            f"{name} that depend on the model's input data are not supported, "
            f"unless they come from scalars or vectors of at most {_MOST_PINNED_ELEMENTS} elements"
        )
    if origin.inputs:
        raise NeedsValues({str(each.name) for each in origin.inputs})
    interpreter = Interpreter({}, {symbol: current_builder().pin(symbol) for symbol in origin.sizes})
    try:
        for node in origin.nodes:
            limits.EXPANDED_BYTES.enforce(sum(interpreter.concrete(each.type.byte_count) for each in node.results))
            interpreter.run_node(node)
    except TensorweldError:
        raise
    except (ValueError, IndexError) as error:  # The checks that would catch it wait for the program to run.
        raise ShapeError(f"cannot compute the {name}: {error}") from error
    return np.asarray(interpreter.values[x])


def decided_by_sizes(condition: Value) -> bool | None:
    """A condition that compares sizes. Only the answer is guarded, so that the sizes stay symbolic."""
    node = condition.node
    if (known := contents(condition)) is not None:
        (size,) = known.flat
        is_zero = decided(conditions.equal(size, 0))
        return None if is_zero is None else not is_zero
    if node is None or any(operand.type.element_count != 1 for operand in node.operands):
        return None
    if node.op in (views.reshape, views.broadcast) or (node.op is cast and condition.dtype == bool_):
        return decided_by_sizes(node.operands[0])
    if node.op in _CONNECTIVES and condition.dtype == bool_:
        answers = [decided_by_sizes(operand) for operand in node.operands]
        assert node.op.reference is not None
        return None if None in answers else bool(node.op.reference(*answers))
    if node.op in _COMPARISONS:
        left, right = map(contents, node.operands)
        if left is not None and right is not None:
            return decided(_COMPARISONS[node.op](left.item(), right.item()))
    return None
