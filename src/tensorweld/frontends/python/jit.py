"""`tw.jit`: the boundary between a Python call and a graph's flat parameters and results."""

from __future__ import annotations

import functools
import inspect
import types
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np
import optree

from tensorweld.compiler import reports
from tensorweld.compiler.arguments import as_array, is_array
from tensorweld.compiler.dispatch import Dispatcher, Traced
from tensorweld.compiler.options import Options
from tensorweld.frontends.python.trace import Trace, current_trace, user_location
from tensorweld.frontends.python.tracer import TracedInt, Tracer
from tensorweld.frontends.shapes import ShapePins, ShapesArgument
from tensorweld.ir.dtypes import Array, as_dtype, float64, int64
from tensorweld.ir.errors import ArgumentError, TensorweldError, TracingError
from tensorweld.ir.graph import Value
from tensorweld.ir.types import TensorType
from tensorweld.ops.creation import from_size
from tensorweld.ops.views import conform

_INT64_RANGE = range(-(2**63), 2**63)
_RUN_TIME_TYPES = frozenset([np.ndarray, float])


class RetraceWarning(UserWarning):
    """A function keeps being traced again, because Python needs a value that keeps changing."""


class CompiledFunction:
    """What `tw.jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        donate: Iterable[int | str],
        shapes: ShapesArgument,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._donate = (donate,) if isinstance(donate, int | str) else tuple(donate)
        self._shapes = shapes
        self._dispatcher = Dispatcher(self._trace, options)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @property
    def compile_count(self) -> int:
        """How many times the function has been traced and compiled."""
        return self._dispatcher.compile_count

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current_trace() is not None:
            return self._function(*args, **kwargs)
        try:
            if not kwargs and _RUN_TIME_TYPES.issuperset(map(type, args)):
                return self._dispatcher.call(None, args)
            return self._dispatcher.call(*_flatten(args, kwargs))
        except TensorweldError as error:
            error.location = error.location or user_location()
            raise

    def explain(self, *args: Any, **kwargs: Any) -> reports.Explanation:
        """The kernels for these arguments, without running them, or else those of the latest call."""
        if args or kwargs:
            self._dispatcher.prepare(*_flatten(args, kwargs))
        if self._dispatcher.latest is None:
            raise ArgumentError(f"{self._name} has not been called yet; pass example arguments to explain()")
        return reports.explain(self._dispatcher.latest)

    def profile(self, *args: Any, **kwargs: Any) -> reports.Profile:
        """Times each kernel on these arguments. Donated arrays are left as they are."""
        return reports.profile(*self._dispatcher.prepare(*_flatten(args, kwargs)))

    def _trace(self, structure: Any, arguments: Sequence[Any], earlier: Sequence[Traced]) -> Traced:
        tree, statics = structure or (optree.tree_structure((tuple(arguments), {})), ())
        static_leaves = {position: leaf for position, leaf, _ in statics}
        remaining = iter(arguments)
        trace = Trace()
        pins = ShapePins(self._shapes, trace.builder)
        slots = self._argument_slots(*tree.unflatten(range(tree.num_leaves)))
        leaves = []
        for position, (_, slot, *path) in enumerate(tree.paths()):
            name, is_donated = slots[slot]
            name += "".join(f".{step}" for step in path)
            is_static = position in static_leaves
            leaves.append(
                static_leaves[position]
                if is_static
                else _stand_in(trace, pins, name, next(remaining), is_donated)
            )
        pins.require_all_used()
        args, kwargs = tree.unflatten(leaves)
        donations = [(leaf, leaf.value) for leaf in leaves if isinstance(leaf, Tracer) and leaf.is_donated]
        with trace.active():
            returned, result_tree = optree.tree_flatten(self._function(*args, **kwargs))
            with trace.at_user_line():
                traced = _finish_trace(self._name, trace, returned, result_tree, donations)
        if len(earlier) == 2 and trace.pinned_at:
            warnings.warn(
                f"{trace.pinned_at[0]}: Python needs the value of a size or number here, so {self._name} is "
                "compiled again whenever it changes. x.shape[0] for len(x), tw.zeros, tw.arange and tw.where "
                "for np.zeros, range and if, and tw.sqrt for math.sqrt all stay symbolic.",
                RetraceWarning,
                stacklevel=5,
            )
        return traced

    def _argument_slots(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[int | str, tuple[str, bool]]:
        """For each position and keyword of a call: the parameter's name, and whether it is donated."""
        try:
            parameters = inspect.signature(self._function).parameters.values()
        except ValueError:  # Builtins have no signature.
            parameters = {}.values()
        names = [
            each.name
            for each in parameters
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]
        names += [f"arg{position}" for position in range(len(names), len(args))]
        known = {*names, *range(len(names)), *kwargs, *(each.name for each in parameters)}
        if unknown := [each for each in self._donate if each not in known]:
            raise ArgumentError(f"donate lists {unknown[0]!r}, but the arguments of {self._name} are {names}")
        donated = {names[each] if isinstance(each, int) else each for each in self._donate}
        slots: dict[int | str, str] = {**dict(enumerate(names)), **{keyword: keyword for keyword in kwargs}}
        return {slot: (name, name in donated) for slot, name in slots.items()}


def _flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, list[Any]]:
    """Splits a call into what is compiled in, and the arrays and numbers that are passed at run time."""
    leaves, tree = optree.tree_flatten((args, kwargs))
    arguments, statics = [], []
    for position, leaf in enumerate(leaves):
        if type(leaf) in _RUN_TIME_TYPES or (type(leaf) is int and leaf in _INT64_RANGE):
            arguments.append(leaf)
        elif not isinstance(leaf, type | str) and is_array(leaf):
            arguments.append(as_array(leaf))
        elif isinstance(leaf, Hashable):
            # 1, True and 1+0j are equal, and so are zeros of either sign.
            statics.append((position, leaf, repr(leaf) if isinstance(leaf, complex) else type(leaf)))
        else:
            raise ArgumentError(
                f"expected arrays, numbers or hashable constants, got a {type(leaf).__name__}"
            )
    is_flat = not statics and not kwargs and len(leaves) == len(args) and tree.child(0).is_one_level()
    return None if is_flat else (tree, tuple(statics)), arguments


def _stand_in(
    trace: Trace, pins: ShapePins, name: str, argument: Any, is_donated: bool
) -> Tracer | TracedInt:
    builder = trace.builder
    if type(argument) is int:
        source = builder.parameter(name, TensorType(int64, ()))
        return TracedInt(trace, builder.define_size(source, name, hint=argument, lower=None))
    if type(argument) is float:
        value = builder.parameter(name, TensorType(float64, ()))
        trace.float_arguments[value] = argument
        return Tracer(trace, value, is_weak=True)
    shape = pins.shape(name, (None,) * argument.ndim, argument.shape)
    value = builder.parameter(name, TensorType(as_dtype(argument.dtype), shape))
    return Tracer(trace, value, argument=name, is_donated=is_donated)


def _finish_trace(
    name: str,
    trace: Trace,
    returned: list[Any],
    tree: optree.PyTreeSpec,
    donations: list[tuple[Tracer, Value]],
) -> Traced:
    builder = trace.builder
    results: list[Value] = []
    arrays: dict[int, Any] = {}  # The results that a donated array may pair with, and their leaves.
    converters: list[Callable[[tuple[Array, ...]], Any]] = []
    for leaf in returned:
        if isinstance(leaf, Tracer | TracedInt) and leaf.trace is not trace:
            raise TracingError("a traced value was returned outside the call that made it")
        if isinstance(leaf, TracedInt) or (isinstance(leaf, Tracer) and leaf.is_weak):
            converters.append(lambda outputs, at=len(results): outputs[at].item())  # type: ignore[misc]
            results.append(from_size(builder, leaf.size) if isinstance(leaf, TracedInt) else leaf.value)
        elif isinstance(leaf, Tracer | np.ndarray):
            converters.append(lambda outputs, at=len(results): _scalar_if_rank_0(outputs[at], at in donated))  # type: ignore[misc]
            arrays[len(results)] = leaf
            results.append(leaf.value if isinstance(leaf, Tracer) else trace.constant(leaf))
        else:
            converters.append(lambda outputs, constant=leaf: constant)  # type: ignore[misc]
    donated = _pair_donations(donations, arrays, results)
    graph = builder.finish(results)

    def finish(outputs: tuple[Array, ...]) -> Any:
        return tree.unflatten([convert(outputs) for convert in converters])

    is_one_array = tree.is_leaf() and 0 in arrays and results[0].rank > 0
    pinned = {graph.params.index(param): trace.float_arguments[param] for param in trace.pinned_floats}
    return Traced(
        name,
        graph,
        (lambda outputs: outputs[0]) if is_one_array else finish,
        donated,
        pinned,
        tuple(trace.notes),
    )


def _scalar_if_rank_0(array: Array, is_donated: bool) -> Any:
    return array if array.ndim or is_donated else array[()]


def _pair_donations(
    donations: list[tuple[Tracer, Value]], arrays: dict[int, Any], results: list[Value]
) -> dict[int, int]:
    """Maps results to the parameters that they overwrite, adding a result for an array that was only written."""
    donated: dict[int, int] = {}
    # An array that the function wrote to must end up as NumPy would leave it, so those go first.
    for tracer, param in sorted(donations, key=lambda donation: donation[0].value is donation[1]):
        builder = param.builder
        unpaired = [position for position in arrays if position not in donated]
        if tracer.value is not param:
            position = next((each for each in unpaired if arrays[each] is tracer), len(results))
            results[position : position + 1] = [tracer.value]
        else:
            wanted = builder.with_hints(builder.current_type(param))
            fitting = [each for each in unpaired if builder.with_hints(results[each].type) == wanted]
            if not fitting:
                continue
            # Sizes that are equal only in this call would need a guard, so a certain match is better.
            position = next((each for each in fitting if results[each].shape == param.shape), fitting[0])
        results[position] = conform(results[position], param.shape, f"the result no longer fits {param.name}")
        donated[position] = builder.graph.params.index(param)
    return donated


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    device: str = ...,
    donate: Iterable[int | str] = ...,
    shapes: ShapesArgument = ...,
    threads: int | None = ...,
) -> CompiledFunction: ...
@overload
def jit(
    *,
    device: str = ...,
    donate: Iterable[int | str] = ...,
    shapes: ShapesArgument = ...,
    threads: int | None = ...,
) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: str = "cpu",
    donate: Iterable[int | str] = (),
    shapes: ShapesArgument = None,
    threads: int | None = None,
) -> Any:
    """Compiles a NumPy function on its first call, for all sizes. Works as `@jit` and as `@jit(...)`.

    donate   the arguments, by name or position, whose arrays may be overwritten with results
    shapes   sizes that are known, or names for them: `{"x": ("batch", 768)}`
    threads  how many threads kernels use; by default `TENSORWELD_THREADS`, or the cores available
    """
    options = Options(device, threads)
    if function is None:
        return lambda decorated: CompiledFunction(decorated, options, donate, shapes)
    return CompiledFunction(function, options, donate, shapes)
