"""`tw.custom_vjp` and `tw.checkpoint`. Each only calls its function, unless a derivative is being traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.derivatives import require_callable, transforming
from tensorweld.frontends.numpy.flow.items import MISSING
from tensorweld.frontends.numpy.functions.registry import in_a_trace
from tensorweld.frontends.numpy.lifting import active_trace, as_value
from tensorweld.frontends.numpy.nested import NestedArrays, drawn, fitted, is_numeric
from tensorweld.frontends.numpy.parameters import positional_names, signature_of
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.creation import full_like
from tensorweld.ops.markers import watch
from tensorweld.ops.sparse import is_sparse
from tensorweld.passes.annotating import checkpointed, with_pullback
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import ArgumentError

Function = Callable[..., Any]


def _is_differentiable(value: Value) -> bool:
    return is_a(value.dtype, Category.INEXACT) and not is_sparse(value)


def _has_gradient(leaf: Any) -> bool:
    return is_numeric(leaf) and not isinstance(leaf, RowSparse) and _is_differentiable(as_value(leaf))


def _when_differentiated(function: Function, instead: Function) -> Function:
    @transforming(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (trace := current_trace()) is None:
            return function(*args, **kwargs)
        if not trace.sweeps:
            return trace.transformed(function, *args, **kwargs)
        return in_a_trace(instead)(*args, **kwargs)

    return wrapper


def checkpoint(function: Function) -> Function:
    """The same function. A backward pass runs it again, instead of keeping the values from inside it."""
    require_callable(function)

    def marked(*args: Any, **kwargs: Any) -> Any:
        trace = active_trace()
        earlier = set(trace.builder.nodes)
        result = trace.transformed(function, *args, **kwargs)
        nested: Any = (result, args, kwargs)  # What it writes to an argument is a result too.
        storages = dict.fromkeys(each.storage for each in optree.tree_leaves(nested) if isinstance(each, Tracer))
        own = set(trace.region.nodes) - earlier
        fresh = [each for each in storages if each.contents.node in own and _is_differentiable(each.contents)]
        for storage, value in zip(fresh, checkpointed([each.contents for each in fresh], earlier) if fresh else ()):
            storage.put(value)
        return result

    return _when_differentiated(function, marked)


def custom_vjp(function: Function, nondiff_argnums: Sequence[int] = ()) -> Function:
    """The same function, with the derivative that its `defvjp(forward, backward)` gives it.

    forward   takes the function's arguments, and returns `(result, residuals)`
    backward  takes the arguments at `nondiff_argnums`, the residuals and the result's cotangent, and returns a tuple
              with a gradient, or None, for each other argument
    """
    require_callable(function)
    if not isinstance(nondiff_argnums, Sequence) or not all(type(at) is int and at >= 0 for at in nondiff_argnums):
        raise ArgumentError(f"expected nondiff_argnums to list positions, got {nondiff_argnums!r}", user_location())
    name, rules = getattr(function, "__name__", "the function"), list[Function]()

    def defvjp(forward: Function, backward: Function) -> None:
        if rules:  # A program that was compiled with the old ones would keep them.
            raise ArgumentError(f"{name} has its derivative already; call tw.custom_vjp again", user_location())
        for each in (forward, backward):
            require_callable(each)
        rules.extend((forward, backward))

    def by_its_rules(*args: Any, **kwargs: Any) -> Any:
        if not rules:
            raise ArgumentError(f"{name} has no derivative yet; call its defvjp(forward, backward)")
        with active_trace().sweeping(-1):  # So the rules may call the function itself.
            return _call_with_rules(function, _positional(function, args, kwargs), sorted(nondiff_argnums), *rules)

    wrapper = _when_differentiated(function, by_its_rules)
    vars(wrapper)["defvjp"] = defvjp
    return wrapper


def _positional(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """With the defaults, since the backward function has a gradient for each parameter."""
    is_built_in = isinstance(function, np.ufunc | BuiltinFunctionType)
    try:
        bound = signature_of((lambda *_: None) if is_built_in else function).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(str(error)) from None
    bound.apply_defaults()
    if named := [each for each in kwargs if each in bound.kwargs]:
        raise ArgumentError(f"a tw.custom_vjp function cannot take the keyword-only {', '.join(named)}")
    if not any(each is MISSING for each in bound.args):
        return list(bound.args)
    defaults = function.defaults()[0]  # type: ignore[attr-defined]  # The trace has made the function.
    return [defaults[at - len(bound.args)] if each is MISSING else each for at, each in enumerate(bound.args)]


def _watched(leaf: Any, inputs: list[Value | None]) -> Any:
    """Notes the value that the leaf's gradient is for, if it has one."""
    if not _has_gradient(leaf):
        inputs.append(None)
        return leaf
    nested = NestedArrays([leaf], [""])
    inputs.append(value := watch(nested.values[0]))
    return nested.like([value])[0]


def _call_with_rules(
    function: Function, args: list[Any], fixed: Sequence[int], forward: Function, backward: Function
) -> Any:
    trace, names = active_trace(), positional_names(function, len(args))
    if fixed and fixed[-1] >= len(args):
        raise ArgumentError(f"nondiff_argnums lists {fixed[-1]}, but the call has {len(args)} arguments")
    inputs: dict[int, list[Value | None]] = {at: [] for at in range(len(args)) if at not in fixed}
    for at, found in inputs.items():
        args[at] = optree.tree_map(lambda leaf, found=found: _watched(leaf, found), args[at])
    earlier = set(trace.builder.nodes)
    returned = trace.transformed(forward, *args)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ArgumentError("expected the forward function of a tw.custom_vjp to return a pair (result, residuals)")
    outputs = NestedArrays(returned[:1], ["result"])

    def among_outputs(values: Sequence[Value], other: Callable[[Any], Any]) -> Any:
        given = iter(values)
        (nested,) = outputs.like([next(given) if _is_differentiable(each) else each for each in outputs.values])
        return optree.tree_map(lambda new, old: new if _has_gradient(old) else other(old), nested, returned[0])

    def pullback(cotangents: Sequence[Value]) -> list[Value]:
        cotangent = among_outputs(cotangents, lambda leaf: leaf * 0)
        gradients = trace.transformed(backward, *(args[at] for at in fixed), returned[1], cotangent)
        if not isinstance(gradients, tuple | list) or len(gradients) != len(inputs):
            raise ArgumentError(
                f"expected the backward function of a tw.custom_vjp to return a tuple of {len(inputs)}, "
                f"with a gradient or None for each of {', '.join(names[at] for at in inputs)}"
            )
        pairs = zip(inputs.items(), gradients)
        return [each for (at, own), given in pairs for each in _gradients_of(names[at], args[at], own, given)]

    moving = list(filter(_is_differentiable, outputs.values))
    watched = [each for own in inputs.values() for each in own if each is not None]
    return among_outputs(with_pullback(moving, watched, earlier, pullback) if moving else [], lambda each: each)


def _gradients_of(name: str, argument: Any, inputs: Sequence[Value | None], given: Any) -> list[Value]:
    """None stands for zeros, in place of any part of the argument."""
    leaves, tree = optree.tree_flatten(argument, none_is_leaf=True)
    try:
        spread = optree.broadcast_prefix(given, argument, none_is_leaf=True)
    except ValueError:
        nesting = drawn(optree.tree_structure(given))
        raise ArgumentError(f"expected the gradient of {name} nested as {drawn(tree)}, got {nesting}") from None
    gradients = (gradient for leaf, gradient in zip(leaves, spread) if leaf is not None)
    return [
        full_like(value, 0) if gradient is None else fitted(f"the gradient of {name}", gradient, value)
        for value, gradient in zip(inputs, gradients)
        if value is not None
    ]
