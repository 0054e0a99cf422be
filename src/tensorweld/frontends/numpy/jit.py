"""`tw.jit`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
import optree

from tensorweld.compiler.options import Options
from tensorweld.frontends.numpy.functions.arrays.creation import asarray
from tensorweld.frontends.numpy.lifting import active_trace
from tensorweld.frontends.numpy.outlines import CallOutline
from tensorweld.frontends.numpy.python.definitions import received_sources, sources_of
from tensorweld.frontends.numpy.retracing import Retraces
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.frontends.numpy.tracing import Request, trace_call
from tensorweld.runtime.function import CompiledFunction, Reader, TracedFunction
from tensorweld.runtime.saving.functions import save_traces
from tensorweld.runtime.shape_pins import ShapesArgument
from tensorweld.support.errors import TensorweldError


class _Tracing:
    """What `CompiledFunction` needs of this front end."""

    def __init__(self, function: Callable[..., Any], donate: tuple[int | str, ...], shapes: ShapesArgument) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self.current: Callable[[], object] = current_trace
        self._request = Request(function, self.name, donate, shapes)
        self._retraces = Retraces(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Tracing, (self.function, self._request.donate, self._request.shapes), sources_of(self.function)

    def __setstate__(self, sources: dict[str, str]) -> None:
        received_sources.update(sources)

    def of(self, function: Callable[..., Any]) -> _Tracing:
        return _Tracing(function, self._request.donate, self._request.shapes)

    def inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Inside another trace the function is part of that one, and still sees its arrays as traced."""
        call: Any = args, kwargs
        traced_args, traced_kwargs = optree.tree_map(
            lambda leaf: asarray(leaf) if type(leaf) is np.ndarray else leaf, call, namespace=FIELDS
        )
        return active_trace().seen(self.function)(*traced_args, **traced_kwargs)

    def trace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], earlier: Sequence[tuple[Reader, Any]]
    ) -> tuple[Reader, TracedFunction]:
        reader, traced = trace_call(self._request, args, kwargs)
        self._retraces.note(traced, earlier, args, kwargs)
        return reader, traced

    def save(self, path: str | os.PathLike[str], latest: Any, traces: Sequence[tuple[Reader, Any]]) -> None:
        """Each call is traced again, with all that is not an argument as it is now."""
        objects = next(reader.latest for reader, each in traces if each is latest)

        def traced(outline: CallOutline, *, is_general: bool = False) -> TracedFunction:
            request = replace(self._request, is_saving=True, is_general=is_general)
            return trace_call(request, *outline.like(latest.call, objects))[1]

        wanted = traced(latest.call)
        found = [
            wanted if each is latest else traced(each.call) for _, each in traces if each.call.kind == latest.call.kind
        ]
        # Nothing can be traced once it is saved, so a general graph goes along, for sizes that arrive as 1.
        with contextlib.suppress(TensorweldError):
            found.append(traced(latest.call, is_general=True))
        save_traces(path, [each for each in found if each.kind == wanted.kind], wanted.output_names)


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    device: str = ...,
    donate: Iterable[int | str] = ...,
    shapes: ShapesArgument = ...,
    threads: int | None = ...,
    tf32: bool = ...,
) -> CompiledFunction: ...
@overload
def jit(
    *,
    device: str = ...,
    donate: Iterable[int | str] = ...,
    shapes: ShapesArgument = ...,
    threads: int | None = ...,
    tf32: bool = ...,
) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: str = "cpu",
    donate: Iterable[int | str] = (),
    shapes: ShapesArgument = None,
    threads: int | None = None,
    tf32: bool = False,
) -> Any:
    """Compiles a NumPy function on its first call, for all sizes. Works as `@jit` and as `@jit(...)`.

    donate   the arguments, by name or position, whose arrays may be overwritten with results
    shapes   sizes that are known, or names for them: `{"x": ("batch", 768)}`
    threads  how many threads kernels use; by default `TENSORWELD_THREADS`, or the cores available
    tf32     whether a GPU may round the operands of float32 matrix products to 11 bits, for its tensor cores
    """
    options, donated = Options(device, threads, tf32), (donate,) if isinstance(donate, int | str) else tuple(donate)
    if function is None:
        return lambda decorated: CompiledFunction(_Tracing(decorated, donated, shapes), options)
    return CompiledFunction(_Tracing(function, donated, shapes), options)
