"""Nested arrays as a flat list of graph values, with a name for each, and the way back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import optree

from tensorweld.frontends.common.operands import shaped
from tensorweld.frontends.numpy.functions.registry import as_stand_ins
from tensorweld.frontends.numpy.lifting import active_trace, as_operand, as_sparse, as_tracer
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.stand_in import StandIn
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.sparse import is_sparse
from tensorweld.runtime.arguments import is_array
from tensorweld.support.errors import ArgumentError, DTypeError


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, StandIn | RowSparse | int | float | complex) or is_array(leaf)


def _lifted(name: str, leaf: Any) -> tuple[Value, dict[str, Any]]:
    """The leaf's value, and what kind of `Tracer` stands for it."""
    if not is_numeric(leaf):
        raise DTypeError(f"expected {name} to be an array or a number, got {type(leaf).__name__}")
    if isinstance(leaf, RowSparse):
        return as_sparse(leaf), {}
    tracer = as_tracer(leaf)
    is_weak = tracer.is_scalar and as_operand(leaf).is_weak
    return tracer.value, {"is_weak": is_weak, "is_scalar": tracer.is_scalar, "is_row_major": tracer.is_row_major}


class NestedArrays:
    """A tuple of nested arrays, with a name for each entry. A `RowSparse` is one array."""

    def __init__(self, entries: Sequence[Any], names: Sequence[str]) -> None:
        nested: Any = tuple(entries)
        accessors, leaves, self._tree = optree.tree_flatten_with_accessor(nested)
        self.names = [each[1:].codify(names[each.path[0]]) for each in accessors]
        lifted = list(map(_lifted, self.names, leaves))
        self.values = [value for value, _ in lifted]
        self._kinds = [kind for _, kind in lifted]

    def like(self, values: Sequence[Value]) -> Any:
        """Other values in the same nesting. Each has its own storage, so a write to it reaches nothing else."""
        trace = active_trace()
        return self._tree.unflatten(
            as_stand_ins(trace, value) if is_sparse(value) else Tracer(trace, value, **kind)
            for value, kind in zip(values, self._kinds)
        )

    def arrays(self, values: Sequence[Value]) -> Any:
        """Like `like`, for values of other ranks."""
        return self._tree.unflatten(as_stand_ins(active_trace(), list(values)))

    def matching(self, entries: Sequence[Any], what: str) -> list[Value]:
        """The values of other entries, which must have these ones' nesting, shapes and dtypes."""
        nested: Any = tuple(entries)
        leaves, tree = optree.tree_flatten(nested)
        if tree != self._tree:
            wanted, given = (", ".join(map(drawn, each.children())) for each in (self._tree, tree))
            raise ArgumentError(f"expected {what}s nested as {wanted}, got {given}")
        subjects = [f"the {what} of {name}" for name in self.names]
        return list(map(fitted, subjects, leaves, self.values))


def drawn(tree: optree.PyTreeSpec) -> str:
    return str(tree).removeprefix("PyTreeSpec(").removesuffix(")")


def fitted(subject: str, leaf: Any, model: Value) -> Value:
    """A Python number takes the model's dtype."""
    if not is_numeric(leaf):
        raise DTypeError(f"expected {subject} to be an array or a number, got {type(leaf).__name__}")
    operand = as_operand(leaf)
    value = convert(operand, model.dtype) if operand.is_weak else operand.value
    if value.dtype != model.dtype:
        raise DTypeError(f"expected {subject} to be {model.dtype}, got {value.dtype}")
    return shaped(subject, value, *model.shape)
