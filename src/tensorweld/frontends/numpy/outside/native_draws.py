"""Draws of one number inside a loop, by the C functions that NumPy's own methods call. A nest calls those directly."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow.items import Handle, HandleMethod
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.functions.failing import fail_if
from tensorweld.frontends.numpy.lifting import as_value, is_python_int
from tensorweld.frontends.numpy.outside.effects import number_from, world
from tensorweld.frontends.numpy.outside.inputs import Label
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Array, DType, float64, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.types import TensorType
from tensorweld.library.generators import address_of
from tensorweld.ops.creation import number
from tensorweld.ops.effects import call_python
from tensorweld.ops.elementwise import astype
from tensorweld.ops.logic import bitwise_not, equal, right_shift
from tensorweld.support.errors import ArgumentError, IntegerOverflowError

# Each method's C function, and the defaults of its parameters.
_UNIFORM = {"uniform": ("random_uniform", {"low": 0.0, "high": 1.0})}
_REAL: dict[type, dict[str, tuple[str, dict[str, float]]]] = {
    np.random.Generator: _UNIFORM
    | {
        "random": ("random_standard_uniform", {}),
        "standard_normal": ("random_standard_normal", {}),
        "standard_exponential": ("random_standard_exponential", {}),
        "normal": ("random_normal", {"loc": 0.0, "scale": 1.0}),
        "exponential": ("random_exponential", {"scale": 1.0}),
        "laplace": ("random_laplace", {"loc": 0.0, "scale": 1.0}),
        "lognormal": ("random_lognormal", {"mean": 0.0, "sigma": 1.0}),
    },
    np.random.RandomState: _UNIFORM
    | dict.fromkeys(("rand", "random", "random_sample"), ("random_standard_uniform", {})),
}
_WHOLE: dict[type, str] = {np.random.Generator: "integers", np.random.RandomState: "randint"}
_BOUNDED = "random_bounded_uint64"
# A call holds the lock of each generator that it draws from in this way, and may draw through Python meanwhile.
_HAS_REENTRANT_LOCKS = isinstance(np.random.PCG64(0).lock, type(threading.RLock()))


def bit_generator_of(generator: Any) -> Any:
    return generator._bit_generator


def state_address(generator: Any) -> int:
    return bit_generator_of(generator).ctypes.bit_generator.value  # type: ignore[no-any-return]


def _state(handle: Handle) -> Value:
    if handle.source is None:
        return handle.address  # type: ignore[no-any-return]
    world().locked[handle.slot] = None
    return as_value(world().lift(handle.source.then("{1}({0})", state_address), Label("the generator", is_own=True)))


def _through_ctypes(name: str, dtype: DType, arrays: list[Array]) -> Sequence[Array]:
    kinds = [np.ctypeslib.as_ctypes_type(each) for each in (dtype, *(each.dtype for each in arrays))]
    return [np.array(ctypes.CFUNCTYPE(*kinds)(address_of(name))(*(each.item() for each in arrays)), dtype)]


def _drawn(method: HandleMethod, name: str, dtype: DType, *operands: Value) -> Value:
    python_trace().write_count += 1
    python_trace().effect_count += 1
    host, label = (
        world().number_of(partial(_through_ctypes, name, dtype)),
        f"{method.handle.kind.__name__}.{method.name}",
    )
    return call_python(host, label, [_state(method.handle), *operands], [TensorType(dtype, ())], name)[0]


def _is_number(item: Any, kinds: str) -> bool:
    is_scalar = type(item) is float or (type(item) is Tracer and item.is_scalar)
    return (is_python_int(item) or is_scalar) and as_value(item).dtype.kind in kinds


def _has_a_minus(value: Value) -> Value:
    """NumPy refuses -0.0 too."""
    return (value < 0) | (1 / value < 0)


def draw(method: HandleMethod, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """None if it has to be a call of the method itself."""
    trace, kind = python_trace(), method.handle.kind
    has_state = method.handle.address is not None if method.handle.source is None else _HAS_REENTRANT_LOCKS
    if not trace.loops or not has_state or not address_of(_BOUNDED):
        return None
    if (
        method.name == _WHOLE.get(kind)
        and len(args) in (1, 2)
        and not kwargs
        and all(_is_number(it, "i") for it in args)
    ):
        return _whole(method, *(astype(as_value(each), int64) for each in (0, *args)[-2:]))
    name, defaults = _REAL.get(kind, {}).get(method.name, ("", {}))
    given = defaults | dict(zip(defaults, args)) | kwargs
    if (
        not name
        or len(args) > len(defaults)
        or given.keys() != defaults.keys()
        or not kwargs.keys().isdisjoint(list(defaults)[: len(args)])
    ):
        return None
    if not all(_is_number(each, "if") for each in given.values()):
        return None
    values = {key: astype(as_value(each), float64) for key, each in given.items()}
    if "high" in values:
        values["high"] = width = values["high"] - values["low"]
        fail_if(bitwise_not(equal(width - width, 0)), IntegerOverflowError, "high - low range exceeds valid bounds")
        if kind is np.random.Generator:
            fail_if(_has_a_minus(width), ArgumentError, "high - low < 0")
    for key in values.keys() & {"scale", "sigma"}:
        fail_if(_has_a_minus(values[key]), ArgumentError, f"{key} < 0")
    return number_from(_drawn(method, name, float64, *values.values()))


def _whole(method: HandleMethod, low: Value, high: Value) -> Any:
    """`RandomState` draws within a mask until a number fits, and `Generator` multiplies."""
    fail_if(high <= low, ArgumentError, "low >= high")
    is_masked = method.handle.kind is np.random.RandomState
    mask = span = high - 1 - low
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= right_shift(mask, shift)
    value = _drawn(method, _BOUNDED, int64, low, span, mask, number(is_masked, int64))
    return number_from(value) if is_masked else Tracer(python_trace(), value, is_scalar=True)
