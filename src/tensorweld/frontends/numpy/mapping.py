"""`tw.vmap`: traces a function for one example, and has `passes/batching/` apply that to all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import optree

from tensorweld.frontends.numpy.derivatives import require_callable, transforming
from tensorweld.frontends.numpy.functions.registry import as_stand_ins, in_a_trace
from tensorweld.frontends.numpy.lifting import active_trace, as_int, as_value
from tensorweld.frontends.numpy.nested import NestedArrays, drawn, is_numeric
from tensorweld.frontends.numpy.parameters import positional_names
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.sparse import to_dense
from tensorweld.ops.views import conform, move_axis
from tensorweld.passes.batching.batcher import batched
from tensorweld.passes.batching.rules import repeated
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError

Function = Callable[..., Any]


def _axes_of(axes: Any, nested: Any, name: str) -> list[int | None]:
    """An axis or None for each leaf. `axes` is nested like a first part of `nested`."""
    leaves, tree = optree.tree_flatten(nested, none_is_leaf=True)
    try:
        spread = optree.broadcast_prefix(axes, nested, none_is_leaf=True)
    except ValueError:
        raise ArgumentError(f"expected {name} to fit the nesting {drawn(tree)}, got {axes!r}") from None
    return [None if axis is None else as_int(axis) for leaf, axis in zip(leaves, spread) if leaf is not None]


def _examples_first(name: str, leaf: Any, axis: int) -> Value:
    if not is_numeric(leaf):
        raise DTypeError(f"vmap cannot map {name}, which is a {type(leaf).__name__}; give it None in in_axes")
    if not -(value := as_value(leaf)).rank <= axis < value.rank:
        raise ShapeError(f"vmap cannot map axis {axis} of {name}, which has rank {value.rank}")
    return move_axis(value, axis, 0) if axis else value


def _mapped_leaves(function: Function, in_axes: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[int, Value]:
    """By their positions among the leaves of `(args, kwargs)`, with the mapped axis first."""
    nested: Any = (args, kwargs)
    axes = _axes_of(tuple(in_axes) if isinstance(in_axes, list) else in_axes, args, "in_axes")
    axes += _axes_of(0, kwargs, "in_axes")
    titles = [dict(enumerate(positional_names(function, len(args)))), {key: key for key in kwargs}]
    names = [each[2:].codify(titles[each.path[0]][each.path[1]]) for each in optree.tree_accessors(nested)]
    found = enumerate(zip(names, optree.tree_leaves(nested), axes))
    mapped = {at: _examples_first(name, leaf, axis) for at, (name, leaf, axis) in found if axis is not None}
    if not mapped:
        raise ArgumentError("vmap needs an array to map over, but in_axes gives no axis of any")
    first, count = names[min(mapped)], mapped[min(mapped)].shape[0]
    for at, value in mapped.items():
        message = (
            "vmap needs axes of equal sizes, got ",
            count,
            f" in {first} and ",
            value.shape[0],
            f" in {names[at]}",
        )
        mapped[at] = conform(value, (count, *value.shape[1:]), *message)
    return mapped


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """A function that applies this one to each slice of its arguments, and stacks the results.

    in_axes   the axis to slice, or None for what every call gets whole. A tuple has one for each positional argument,
              and may be nested as that is. Keyword arguments are sliced along axis 0.
    out_axes  likewise, the axis to stack along, or None for a result that is the same in every call
    """
    require_callable(function)

    @transforming(function)
    @in_a_trace
    def mapped(*args: Any, **kwargs: Any) -> Any:
        trace, stacks = active_trace(), _mapped_leaves(function, in_axes, args, kwargs)
        nested: Any = (args, kwargs)
        leaves, tree = optree.tree_flatten(nested)
        with trace.builder.region() as body:
            for at, stack in stacks.items():
                leaves[at] = as_stand_ins(
                    trace, trace.builder.parameter(None, TensorType(stack.dtype, stack.shape[1:]))
                )
            own: Any = tree.unflatten(leaves)
            outputs = NestedArrays([returned := trace.transformed(function, *own[0], **own[1])], ["result"])
            body.results = list(map(to_dense, outputs.values))
        results, count = [], stacks[min(stacks)].shape[0]
        axes = _axes_of(out_axes, returned, "out_axes")
        for name, axis, (value, varies) in zip(outputs.names, axes, batched(body, list(stacks.values()))):
            if axis is None and varies:
                raise ArgumentError(f"out_axes is None for {name}, but that depends on what is mapped")
            stack = value if varies or axis is None else repeated(value, count)
            if axis and not -stack.rank <= axis < stack.rank:
                raise ShapeError(f"vmap cannot stack {name} along axis {axis}, since that gives rank {stack.rank}")
            results.append(move_axis(stack, 0, axis) if axis else stack)
        return outputs.arrays(results)[0]

    return mapped
