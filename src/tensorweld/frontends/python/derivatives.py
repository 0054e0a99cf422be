"""`tw.grad` and its kin: the boundary between nested Python values and `passes/autodiff.py`.

Inside a trace, a derivative is more nodes of that trace. Outside, it is traced alone and run at once.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import optree

from tensorweld.compiler.arguments import is_array
from tensorweld.frontends.python.functions.registry import as_stand_ins, in_a_trace
from tensorweld.frontends.python.lifting import active_builder, active_trace, as_operand, as_sparse, as_tracer
from tensorweld.frontends.python.row_sparse import FIELDS, RowSparse
from tensorweld.frontends.python.stand_in import StandIn
from tensorweld.frontends.python.trace import user_location
from tensorweld.frontends.python.tracer import Tracer
from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.errors import ArgumentError, DTypeError, ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ops import markers
from tensorweld.ops.creation import full_like
from tensorweld.ops.sparse import is_sparse
from tensorweld.passes import autodiff

Function = Callable[..., Any]


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, StandIn | RowSparse | int | float | complex) or is_array(leaf)


class _Arrays:
    """The leaves of some nested arrays as graph values, and the way back."""

    def __init__(self, nested: Any, names: Sequence[str]) -> None:
        """`nested` has an entry for each name."""
        accessors, leaves, self.tree = optree.tree_flatten_with_accessor(nested)
        self.names = [names[each.path[0]] + each[1:].codify("") for each in accessors]
        self.values: list[Value] = []
        self._kinds: list[dict[str, bool]] = []
        for name, leaf in zip(self.names, leaves):
            if not _is_numeric(leaf):
                raise DTypeError(f"expected {name} to be an array or a number, got {type(leaf).__name__}")
            if isinstance(leaf, RowSparse):
                self.values.append(as_sparse(leaf))
                self._kinds.append({})
            else:
                tracer = as_tracer(leaf)
                self.values.append(tracer.value)
                self._kinds.append({"is_weak": as_operand(leaf).is_weak, "is_scalar": tracer.is_scalar})

    def like(self, values: Sequence[Value]) -> Any:
        """Other values in the same nesting. Each has its own storage, so a write to it reaches nothing else."""
        trace = active_trace()
        return self.tree.unflatten(
            as_stand_ins(trace, value) if is_sparse(value) else Tracer(trace, value, lens=None, **kind)
            for value, kind in zip(values, self._kinds)
        )


def _argument_names(function: Function, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Builtins have no signature.
        return [f"arg{position}" for position in range(count)]
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return names + [f"arg{position}" for position in range(len(names), count)]


def _watched(primals: Sequence[Any], names: Sequence[str]) -> _Arrays:
    inputs = _Arrays(tuple(primals), names)
    for name, value in zip(inputs.names, inputs.values):
        if is_sparse(value):
            raise DTypeError(f"cannot differentiate with respect to {name}, a RowSparse; pass its values or to_dense()")
        if not is_a(value.dtype, Category.INEXACT):
            raise DTypeError(
                f"cannot differentiate with respect to {name}, which is {value.dtype}; only floats and complex "
                "numbers have derivatives, so cast it or leave it out of the differentiated arguments"
            )
    inputs.values = [markers.watch(value) for value in inputs.values]
    return inputs


def _call(function: Function, inputs: _Arrays, has_aux: bool) -> tuple[Any, Any]:
    """The function's result, and its auxiliary data or None."""
    with active_trace().differentiating(inputs.values):
        returned = function(*inputs.like(inputs.values))
    if not has_aux:
        return returned, None
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ArgumentError(f"with has_aux, expected a pair (result, aux), got {_described(returned)}")
    return returned[0], returned[1]


def _described(item: Any) -> str:
    if isinstance(item, tuple | list | dict):
        return f"a {type(item).__name__} of {len(item)}"
    return "an array" if isinstance(item, Tracer) else repr(item)


def _as_loss(returned: Any) -> Value:
    if not _is_numeric(returned):
        advice = "; pass has_aux=True to return more" if isinstance(returned, tuple | list) else ""
        raise ArgumentError(f"expected the function to return a scalar loss, got {_described(returned)}{advice}")
    loss = as_operand(returned).value
    if loss.rank:
        shape = active_builder().with_hints(loss.shape)
        raise ShapeError(f"expected a scalar loss, got shape {shape}; sum it, or use tw.vjp")
    if not is_a(loss.dtype, Category.FLOAT):
        advice = "; take its abs or its real part" if is_a(loss.dtype, Category.COMPLEX) else ""
        raise DTypeError(f"expected a real floating-point loss, got {loss.dtype}{advice}")
    return loss


def _positions(argnums: Sequence[int], count: int) -> list[int]:
    if beyond := [each for each in argnums if not -count <= each < count]:
        raise ArgumentError(f"argnums lists {beyond[0]}, but the call has {count} positional arguments")
    positions = [each % count for each in argnums]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"argnums lists an argument twice: {tuple(argnums)}")
    return positions


def value_and_grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but gives `(loss, gradient)`, or with `has_aux`, `((loss, aux), gradient)`."""
    numbers = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not callable(function):
        raise ArgumentError(f"expected a function to differentiate, got {type(function).__name__}", user_location())
    if not all(type(each) is int for each in numbers):
        raise ArgumentError(f"expected argnums to be an int or a tuple of ints, got {argnums!r}", user_location())

    @functools.wraps(function, updated=())
    @in_a_trace
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        positions, names = _positions(numbers, len(args)), _argument_names(function, len(args))

        def of_chosen(*chosen: Any) -> Any:
            replaced = dict(zip(positions, chosen))
            return function(*(replaced.get(position, each) for position, each in enumerate(args)), **kwargs)

        inputs = _watched([args[each] for each in positions], [names[each] for each in positions])
        returned, aux = _call(of_chosen, inputs, has_aux)
        loss = _as_loss(returned)
        gradients = inputs.like(autodiff.pullback([loss], [full_like(loss, 1)], inputs.values))
        return (returned, aux) if has_aux else returned, gradients if isinstance(argnums, Sequence) else gradients[0]

    return differentiated


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns a real scalar, nested like the argument that it is for.

    argnums  the position of that argument, or a tuple of positions for a tuple of gradients
    has_aux  whether the function returns `(loss, aux)`; the result is then `(gradient, aux)`
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        returned, gradients = both(*args, **kwargs)
        return (gradients, returned[1]) if has_aux else gradients

    return gradient_of


def stop_gradient(x: Any) -> Any:
    """The same array, or nested arrays, as constants to every derivative."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Tracer):
            return leaf
        with leaf.origin.at_user_line():
            value = markers.stop_gradient(leaf.value)
        return Tracer(leaf.origin, value, is_weak=leaf.is_weak, is_scalar=leaf.is_scalar)

    return optree.tree_map(stopped, x, namespace=FIELDS)
