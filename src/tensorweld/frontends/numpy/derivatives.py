"""`tw.grad` and its kin: the boundary between nested Python values and `passes/autodiff.py`.

Inside a trace, a derivative is more nodes of that trace. Outside, it is traced alone and run at once.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import optree

from tensorweld.frontends.numpy.functions.registry import in_a_trace
from tensorweld.frontends.numpy.lifting import active_trace, as_operand
from tensorweld.frontends.numpy.nested import NestedArrays, is_numeric
from tensorweld.frontends.numpy.parameters import positional_names
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops import markers
from tensorweld.ops.creation import full_like
from tensorweld.ops.sparse import is_sparse
from tensorweld.passes import autodiff
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError, TracingError

Function = Callable[..., Any]


def require_callable(function: Any) -> None:
    if not callable(function):
        raise ArgumentError(f"expected a function, got {type(function).__name__}", user_location())


def transforming(function: Function) -> Callable[[Function], Function]:
    """`functools.wraps`, with a mark that any argument may be given, since it is only passed on to the function."""

    def decorate(wrapper: Function) -> Function:
        vars(functools.update_wrapper(wrapper, function, updated=()))["transforms"] = True
        return wrapper

    return decorate


def _watched(primals: Sequence[Any], names: Sequence[str]) -> NestedArrays:
    inputs = NestedArrays(primals, names)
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


def _call(function: Function, inputs: NestedArrays, has_aux: bool) -> tuple[Any, Any]:
    """The function's result, and its auxiliary data or None."""
    with active_trace().differentiating(inputs.values):
        returned = active_trace().transformed(function, *inputs.like(inputs.values))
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
    if not is_numeric(returned):
        advice = "; pass has_aux=True to return more" if isinstance(returned, tuple | list) else ""
        raise ArgumentError(f"expected the function to return a scalar loss, got {_described(returned)}{advice}")
    loss = as_operand(returned).value
    if loss.rank:
        shape = current_builder().with_hints(loss.shape)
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
    require_callable(function)
    if not all(type(each) is int for each in numbers):
        raise ArgumentError(f"expected argnums to be an int or a tuple of ints, got {argnums!r}", user_location())

    @transforming(function)
    @in_a_trace
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        positions, names = _positions(numbers, len(args)), positional_names(function, len(args))

        def of_chosen(*chosen: Any) -> Any:
            replaced = dict(zip(positions, chosen))
            return active_trace().seen(function)(
                *(replaced.get(position, each) for position, each in enumerate(args)), **kwargs
            )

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

    @transforming(function)
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        returned, gradients = both(*args, **kwargs)
        return (gradients, returned[1]) if has_aux else gradients

    return gradient_of


def _traced_at(function: Function, primals: Sequence[Any], has_aux: bool) -> tuple[NestedArrays, NestedArrays, Any]:
    """The inputs, the outputs and the auxiliary data of one call."""
    require_callable(function)
    inputs = _watched(primals, positional_names(function, len(primals)))
    returned, aux = _call(function, inputs, has_aux)
    return inputs, NestedArrays([returned], ["result"]), aux


class _Pullback:
    """From a cotangent, nested like the function's result, to a tuple with a gradient for each primal."""

    def __init__(self, inputs: NestedArrays, outputs: NestedArrays, *, outlives_trace: bool) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._trace = active_trace()
        self._region = self._trace.region
        self._nodes = self._trace.builder.nodes if outlives_trace else None

    def __call__(self, cotangent: Any) -> Any:
        return in_a_trace(self._pull)(cotangent)

    def _pull(self, cotangent: Any) -> Any:
        inputs, outputs = self._inputs.values, copy.copy(self._outputs)
        if self._nodes is not None:
            copies = Copier(current_builder()).copy_nodes(self._nodes)
            inputs, outputs.values = ([copies[value] for value in each] for each in (inputs, outputs.values))
        elif active_trace() is not self._trace:
            raise TracingError("this pullback was made inside a traced call, and cannot be used outside it")
        self._trace.require_open(self._region)
        cotangents = outputs.matching([cotangent], "cotangent")
        return self._inputs.like(autodiff.pullback(outputs.values, cotangents, inputs))


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`(result, pullback)`, or with `has_aux`, `(result, pullback, aux)`.

    `pullback(cotangent)` gives a tuple: the gradient of `sum(real(result * conj(cotangent)))` for each primal.
    """
    is_eager = current_trace() is None

    @in_a_trace
    def forward() -> Any:
        inputs, outputs, aux = _traced_at(function, primals, has_aux)
        (result,), pullback = outputs.like(outputs.values), _Pullback(inputs, outputs, outlives_trace=is_eager)
        return (result, pullback, aux) if has_aux else (result, pullback)

    return forward()


def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`(result, tangent)`: how `function(*primals)` moves as the primals move along the tangents.

    With `has_aux`, the function returns `(result, aux)`, and this gives `(result, tangent, aux)`.
    """

    @in_a_trace
    def forward() -> Any:
        if not all(isinstance(each, tuple | list) for each in (primals, tangents)):
            raise ArgumentError("expected primals and tangents as tuples, with an entry for each argument")
        with active_trace().sweeping(1):  # It is the pullback of a pullback.
            inputs, outputs, aux = _traced_at(function, primals, has_aux)
        moved = autodiff.pushforward(outputs.values, inputs.values, inputs.matching(tangents, "tangent"))
        both = *outputs.like(outputs.values), *outputs.like(moved)
        return (*both, aux) if has_aux else both

    return forward()


def stop_gradient(x: Any) -> Any:
    """The same array, or nested arrays, as constants to every derivative."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Tracer):
            return leaf
        with leaf.origin.at_user_line():
            value = markers.stop_gradient(leaf.value)
        return Tracer(leaf.origin, value, is_weak=leaf.is_weak, is_scalar=leaf.is_scalar)

    return optree.tree_map(stopped, x, namespace=FIELDS)
