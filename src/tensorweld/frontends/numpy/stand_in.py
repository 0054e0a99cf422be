"""What traced arrays and traced ints share: they hand operators and `np.*` calls to one table."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Complex, Number
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.trace import Trace, current_trace
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import UnsupportedError

# From an `np.*` function, an `operator.*` function or an `np.ndarray` method to what runs in its place.
# The modules under `functions` fill it.
OVERRIDES: dict[Any, Callable[..., Any]] = {}

# Each is shown a function that has no override yet, and may define one.
ON_DEMAND: list[Callable[[Any], None]] = []

CALLBACK_ADVICE = "to call it in Python on purpose, write tw.callback(f, like, *args)"

_OPERAND_TYPES = (int, float, complex, np.ndarray, np.generic, list, tuple, range)


def has_override(function: Any) -> bool:
    for adopt in ON_DEMAND:
        if function not in OVERRIDES:
            adopt(function)
    return function in OVERRIDES


def override_of(function: Any) -> Callable[..., Any]:
    if has_override(function):
        return OVERRIDES[function]
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        name = f"np.{owner.__name__}.{function.__name__}"
    elif function.__name__ in vars(np) and function is vars(np)[function.__name__]:  # NumPy 2.1 names no module.
        name = f"np.{function.__name__}"
    else:
        module = getattr(function, "__module__", None) or "the ufunc"
        name = f"{module}.{function.__name__}".replace("numpy.", "np.").replace("ufunc.", "ufunc ")
    error = UnsupportedError(f"{name} is not supported on traced values; {CALLBACK_ADVICE}", user_location())
    if trace := current_trace():
        trace.last_refusal = error
    raise error


def forward(function: Any) -> Callable[..., Any]:
    """A method that calls the function's override, with `self` first."""
    return lambda *args, **kwargs: override_of(function)(*args, **kwargs)


def binary(function: Any, *, swap: bool = False) -> Callable[[Any, Any], Any]:
    # A RowSparse has operators of its own, but with those `x -= sparse` would only bind the name anew.
    types = (*_OPERAND_TYPES, RowSparse) if function in (operator.iadd, operator.isub) else _OPERAND_TYPES

    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, (StandIn, *types)):
            if isinstance(other, Number) and not isinstance(other, Complex):  # A Decimal, which needs our value.
                return function(other, self.concrete()) if swap else function(self.concrete(), other)
            return NotImplemented
        return OVERRIDES[function](other, self) if swap else OVERRIDES[function](self, other)

    return method


def _both_ways(function: Any) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return binary(function), binary(function, swap=True)


class StandIn:
    """Subclasses answer `isinstance` as what they stand for, so test for them before int or ndarray."""

    __slots__ = ("origin",)
    origin: Trace  # ndarray has a method called `trace`.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if RowSparse in map(type, inputs):
            return NotImplemented  # NumPy then asks that operand.
        return override_of(ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return override_of(function)(*args, **kwargs)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __le__, __gt__, __ge__ = map(binary, (operator.lt, operator.le, operator.gt, operator.ge))
    __neg__, __pos__ = forward(operator.neg), forward(operator.pos)
    __abs__, __invert__ = forward(operator.abs), forward(operator.invert)

    def __eq__(self, other: object) -> Any:
        return self._compare(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compare(operator.ne, other)

    def _compare(self, function: Any, other: object) -> Any:
        if isinstance(self, np.ndarray) and (other is None or isinstance(other, str)):
            return np.full_like(self, function is operator.ne, bool)
        return binary(function)(self, other)


def holds_stand_in(item: Any) -> bool:
    if isinstance(item, StandIn):
        return True
    return isinstance(item, list | tuple) and any(map(holds_stand_in, item))
