"""How a function over graph values becomes `tw.name`, and what runs in place of `np.name`.

    @array_function(np.flip)
    def flip(x: Value, axis: int) -> Value: ...

Annotations say how arguments are lifted; see `lifting.LIFTS`. Any of them may end in `| None`, and any other, such
as `Any`, leaves the argument as it came. The function returns values, tracers, sizes, or lists and tuples
of them. Outside `jit` it is traced alone and run at once by the reference device.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import optree

from tensorweld.backends.reference.interpreter import Interpreter
from tensorweld.frontends.common.binding import Binder
from tensorweld.frontends.numpy.lifting import LIFTS, as_value
from tensorweld.frontends.numpy.row_sparse import FIELDS, RowSparse
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.strides import order_of_result
from tensorweld.frontends.numpy.trace import Trace, current_trace
from tensorweld.frontends.numpy.tracer import Recipe, TracedInt, Tracer, traced_int
from tensorweld.frontends.numpy.writing import store
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Sym
from tensorweld.ops.creation import from_size
from tensorweld.ops.sparse import is_sparse, parts
from tensorweld.ops.views import conform
from tensorweld.passes.decompose import expand_composites
from tensorweld.support.errors import UnsupportedError

ArrayFunction = Callable[..., Any]


_NOT_GIVEN = vars(np)["_NoValue"]  # What NumPy's own wrappers pass on for a missing argument.

# NumPy lays their results out in ways of their own.
_OWN_LAYOUTS = "delete einsum histogram2d histogramdd indexing nanpercentile nanquantile percentile quantile".split()

# A later write would change which view they make, so it is the calls inside them that NumPy repeats.
_VIEWS_BY_CONTENTS = ("real_if_close", "trim_zeros")

_TAKING_A_DEVICE = "arange asarray astype empty eye fftfreq from_dlpack full linspace ones rfftfreq zeros".split()

# Keywords that any function takes, with the values for which they change nothing.
_NEUTRAL_KEYWORDS: dict[str, tuple[Any, ...]] = {
    "casting": ("same_kind",),
    "device": (None, "cpu"),
    "dtype": (None,),
    "like": (None,),
    "order": (None, "C"),
    "out": (None,),
    "subok": (True, False),
    "where": (True,),
}


def array_function(
    *replaced: Any, name: str | None = None, takes_out: bool = False
) -> Callable[[Callable[..., Any]], ArrayFunction]:
    """`replaced` are the NumPy functions that it overrides. With `takes_out`, their `out=` casts as a ufunc's does."""

    def decorate(implementation: Callable[..., Any]) -> ArrayFunction:
        title = name or implementation.__name__
        binder = Binder(implementation, LIFTS)

        def call(trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            is_outermost = trace.builder.location is None or isinstance(replaced[0] if replaced else None, np.ufunc)
            writes = "out" in kwargs or (bool(replaced) and _writes_itself(replaced[0], args, kwargs))
            with trace.at_user_line(), trace.writing_first() if writes else nullcontext():
                out = kwargs.pop("out", None) if replaced and "out" not in binder.parameters else None
                bound = _bind(title, binder, args, kwargs)
                result = as_stand_ins(trace, implementation(*bound.args, **bound.kwargs))
                if replaced and title not in _OWN_LAYOUTS:
                    _note_layout(
                        result, args, is_elementwise=isinstance(replaced[0], np.ufunc) and not replaced[0].signature
                    )
                if title not in _VIEWS_BY_CONTENTS:
                    _note_views(result, function, replaced[0] if replaced else function, args, kwargs)
                if replaced and is_outermost and not _writes_itself(replaced[0], args, kwargs):
                    trace.after_call(replaced[0], args, kwargs, result)
                if out is None:
                    return result
                target = out[0] if isinstance(out, tuple) else out
                if not takes_out:
                    _require_exact_fit(title, result, target)
                return store(title, result, target)

        @functools.wraps(implementation)
        def function(*args: Any, **kwargs: Any) -> Any:
            if (trace := current_trace()) is not None:
                return call(trace, args, kwargs)
            trace = Trace(copies_constants=False)
            with trace.active():
                return _run_now(trace, call(trace, args, kwargs))

        function.__name__ = function.__qualname__ = title
        vars(function)["__signature__"] = _public_signature(title, binder.signature, takes_out)
        OVERRIDES.update(dict.fromkeys(replaced, function))
        return function

    return decorate


def _writes_itself(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Such a call of a ufunc makes a plain one first, which is the one to check for errors."""
    return isinstance(function, np.ufunc) and (len(args) > function.nin or kwargs.get("out") is not None)


def _require_exact_fit(title: str, result: Any, out: Any) -> None:
    """NumPy's functions differ in what they make of an `out` with another dtype."""
    if type(result) is not Tracer or result.dtype != getattr(out, "dtype", None):
        raise UnsupportedError(f"{title} supports out= only with the dtype of its result; assign the result instead")
    shape = result.value.shape
    conform(as_value(out), shape, f"{title} needs out= of shape ", shape, ", got ", as_value(out).shape)


def _note_layout(result: Any, args: tuple[Any, ...], *, is_elementwise: bool) -> None:
    if type(result) is not Tracer or result.lens or result.is_scalar or result.storage.order or result.storage.links:
        return
    given = [each for item in args for each in (item if type(item) in (list, tuple) else (item,))]
    is_plain = all(each.flags.c_contiguous for each in given if type(each) is np.ndarray)
    if is_plain and not any(result is each or type(each) is Value for each in given):
        arrays = [each for each in given if type(each) is Tracer]
        result.storage.order = order = order_of_result(result.ndim, arrays, is_elementwise=is_elementwise)
        result.is_row_major = order == tuple(range(result.ndim))


def _note_views(result: Any, traced: Any, plain: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    arrays = [each for each in (*args, *kwargs.values()) if type(each) is Tracer]
    for index, view in enumerate(result) if type(result) in (list, tuple) else [(None, result)]:
        is_view = type(view) is Tracer and any(view.storage is each.storage for each in arrays)
        if is_view and not any(view is each for each in arrays):
            view.recipe = Recipe(traced, plain, index, args, kwargs)


def in_a_trace(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `array_function`, for one that runs the user's code, which may change an array after using it."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        trace = current_trace() or Trace()
        is_alone = trace is not current_trace()
        with trace.active(), trace.at_user_line():
            result = function(*args, **kwargs)
            return _run_now(trace, result) if is_alone else result

    return traced


def _public_signature(title: str, signature: inspect.Signature, takes_out: bool) -> inspect.Signature:
    """For `help`. The annotations describe what the implementation gets, not what users pass."""
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    keywords = ["out"] * takes_out + ["device"] * (
        title.removesuffix("_like") in _TAKING_A_DEVICE and "device" not in signature.parameters
    )
    return inspect.Signature(
        parameters + [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY, default=None) for each in keywords]
    )


def _is_neutral(keyword: str, argument: Any) -> bool:
    is_plain = type(argument) in (str, bool, type(None))
    return is_plain and argument in _NEUTRAL_KEYWORDS.get(keyword, ())


def _bind(name: str, binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
    """With NumPy's conventions for keywords."""
    parameters = binder.parameters
    kwargs = {keyword: argument for keyword, argument in kwargs.items() if argument is not _NOT_GIVEN}
    if not args and "a" in kwargs and "a" not in parameters:  # NumPy's usual name for the first array.
        args = (kwargs.pop("a"),)
    if not binder.names(inspect.Parameter.VAR_KEYWORD):
        for keyword in [keyword for keyword in kwargs if keyword not in parameters]:
            if not _is_neutral(keyword, kwargs.pop(keyword)):
                raise UnsupportedError(f"{name} does not support {keyword}=; it takes {', '.join(parameters)}")
    return binder.bind(name, args, kwargs)


def as_stand_ins(trace: Trace, result: Any) -> Any:
    def stand_in(leaf: Any) -> Any:
        if isinstance(leaf, Value) and is_sparse(leaf):
            return RowSparse.unchecked(*map(stand_in, (*parts(leaf), leaf.shape[0])))
        if isinstance(leaf, Value):
            return Tracer(trace, leaf, is_scalar=leaf.rank == 0)
        return traced_int(trace, leaf) if isinstance(leaf, Sym) else leaf

    return optree.tree_map(stand_in, result)


def _run_now(trace: Trace, result: Any) -> Any:
    leaves, tree = optree.tree_flatten(result, namespace=FIELDS)
    with trace.at_user_line() as builder:
        values = {
            position: leaf.value if isinstance(leaf, Tracer) else from_size(leaf.size)
            for position, leaf in enumerate(leaves)
            if isinstance(leaf, Tracer | TracedInt)
        }
        graph = expand_composites(builder.finish(list(values.values())))
        arrays = Interpreter({}, {}).run_region(graph)
    for position, array in zip(values, arrays):
        leaf = leaves[position]
        if isinstance(leaf, TracedInt) or leaf.is_weak:
            leaves[position] = array.item()
        elif leaf.is_scalar:
            leaves[position] = array[()]
        else:
            # A view of the caller's array stays one, as in NumPy.
            leaves[position] = array if leaf.storage.is_callers else np.array(array, order="C")
    return tree.unflatten(leaves)
