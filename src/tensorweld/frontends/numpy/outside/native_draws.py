"""Draws of one number inside a loop, by the C functions that NumPy's own methods call. A nest calls those directly."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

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
from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.creation import number
from tensorweld.ops.effects import call_python
from tensorweld.ops.elementwise import astype
from tensorweld.ops.logic import bitwise_not, equal, right_shift
from tensorweld.support.errors import ArgumentError, IntegerOverflowError
from tensorweld.system.generators import finder_of, state_address

_LONG = np.iinfo(np.long)  # What `RandomState` counts in. It has 32 bits on Windows.


class _Parameter(NamedTuple):
    """NumPy raises the message of the first of `refusals` that holds."""

    name: str
    default: float | None = None
    refusals: tuple[tuple[Callable[[Value], Value], str], ...] = ()
    dtype: DType = float64


def _has_a_minus(value: Value) -> Value:
    """NumPy refuses -0.0 too."""
    return (value < 0) | (1 / value < 0)


def _not_negative(name: str, default: float | None = None) -> _Parameter:
    return _Parameter(name, default, ((_has_a_minus, f"{name} < 0"),))


def _positive(name: str) -> _Parameter:
    return _Parameter(name, None, ((lambda value: value <= 0, f"{name} <= 0"),))


def _within(name: str, is_allowed: Callable[[Value], Value], message: str) -> _Parameter:
    return _Parameter(name, None, ((lambda value: bitwise_not(is_allowed(value)), message),))


def _rate(largest_count: int) -> _Parameter:
    most = largest_count - 10 * largest_count**0.5
    is_negative = lambda lam: bitwise_not(lam >= 0), "lam < 0 or lam is NaN"
    return _Parameter("lam", 1.0, (is_negative, (lambda lam: lam > most, "lam value too large")))


_PLACE, _SCALE = _Parameter("loc", 0.0), _not_negative("scale", 1.0)
_LOGARITHM = _Parameter("mean", 0.0), _not_negative("sigma", 1.0)
_TRIALS = _Parameter("n", None, ((lambda n: n < 0, "n < 0"),), int64)
_CHANCE = _within("p", lambda p: (p >= 0) & (p <= 1), "p < 0, p > 1 or p is NaN")

# Each method's parameters. Its C function is `random_` and its name, unless `_OTHER_FUNCTIONS` has another.
_SHARED: dict[str, tuple[_Parameter, ...]] = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential"), ()),
    **dict.fromkeys(("normal", "laplace", "gumbel", "logistic"), (_PLACE, _SCALE)),
    "uniform": (_Parameter("low", 0.0), _Parameter("high", 1.0)),
    "exponential": (_SCALE,),
    "lognormal": _LOGARITHM,
}
_PARAMETERS: dict[type, dict[str, tuple[_Parameter, ...]]] = {
    np.random.RandomState: _SHARED
    | dict.fromkeys(("rand", "randn", "random_sample"), ())
    | {"poisson": (_rate(_LONG.max),)},
    np.random.Generator: _SHARED
    | dict.fromkeys(("chisquare", "standard_t"), (_positive("df"),))
    | dict.fromkeys(("pareto", "power"), (_positive("a"),))
    | {
        "beta": (_positive("a"), _positive("b")),
        "binomial": (_TRIALS, _CHANCE),
        "f": (_positive("dfnum"), _positive("dfden")),
        "gamma": (_not_negative("shape"), _SCALE),
        "geometric": (_within("p", lambda p: (p > 0) & (p <= 1), "p <= 0, p > 1 or p contains NaNs"),),
        "logseries": (_within("p", lambda p: (p >= 0) & (p < 1), "p < 0, p >= 1 or p is NaN"),),
        "noncentral_chisquare": (_positive("df"), _not_negative("nonc")),
        "noncentral_f": (_positive("dfnum"), _positive("dfden"), _not_negative("nonc")),
        "poisson": (_rate(2**63 - 1),),
        "rayleigh": (_SCALE,),
        "standard_cauchy": (),
        "standard_gamma": (_not_negative("shape"),),
        "vonmises": (_Parameter("mu"), _not_negative("kappa")),
        "wald": (_positive("mean"), _positive("scale")),
        "weibull": (_not_negative("a"),),
        "zipf": (_within("a", lambda a: a > 1, "a <= 1 or a is NaN"),),
    },
}
# With the arguments that the method has no parameters for. Adding -0.0 changes nothing.
_OTHER_FUNCTIONS: dict[type, dict[str, tuple[Any, ...]]] = {
    np.random.Generator: {"random": ("random_standard_uniform",), "binomial": ("binomial",)},
    np.random.RandomState: {
        **dict.fromkeys(("rand", "random", "random_sample"), ("random_standard_uniform",)),
        **dict.fromkeys(("randn", "standard_normal"), ("legacy_normal", -0.0, 1.0)),
        **{name: (f"legacy_{name}",) for name in ("normal", "lognormal", "exponential")},
        "standard_exponential": ("legacy_exponential", 1.0),
    },
}
_COUNTS = "binomial", "geometric", "logseries", "poisson", "zipf"
_WHOLE: dict[type, str] = {np.random.Generator: "integers", np.random.RandomState: "randint"}
_BOUNDED = "random_bounded_uint64"
# A call holds the lock of each generator that it draws from in this way, and may draw through Python meanwhile.
_HAS_REENTRANT_LOCKS = isinstance(np.random.PCG64(0).lock, type(threading.RLock()))


def bit_generator_of(generator: Any) -> Any:
    return generator._bit_generator


def _state(handle: Handle) -> Value:
    if handle.source is None:
        return handle.address  # type: ignore[no-any-return]
    world().locked[handle.slot] = None
    return as_value(world().lift(handle.source.then("{1}({0})", state_address), Label("the generator", is_own=True)))


def _through_ctypes(function: LibraryFunction, dtype: DType, arrays: list[Array]) -> Sequence[Array]:
    kinds = [np.ctypeslib.as_ctypes_type(each) for each in (dtype, *(each.dtype for each in arrays))]
    call = ctypes.CFUNCTYPE(*kinds)(function.address)
    return [np.array(call(*(each.item() for each in arrays)), dtype)]


def _drawn(method: HandleMethod, name: str, dtype: DType, *operands: Value) -> Value:
    python_trace().write_count += 1
    python_trace().effect_count += 1
    native = "NumPy", name, str(finder_of(name))
    host = world().number_of(partial(_through_ctypes, LibraryFunction(*native), dtype))
    label = f"{method.handle.kind.__name__}.{method.name}"
    return call_python(host, label, [_state(method.handle), *operands], [TensorType(dtype, ())], native)[0]


def _is_number(item: Any, kinds: str) -> bool:
    is_scalar = type(item) is float or (type(item) is Tracer and item.is_scalar)
    return (is_python_int(item) or is_scalar) and as_value(item).dtype.kind in kinds


def _bound(parameters: Sequence[_Parameter], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Value] | None:
    """None unless the call gives just these, as numbers."""
    rest = parameters[len(args) :]
    given = [*args, *(kwargs.get(each.name, each.default) for each in rest)]
    if len(given) > len(parameters) or not kwargs.keys() <= {each.name for each in rest}:
        return None
    pairs = list(zip(given, parameters))
    if not all(_is_number(item, "i" + each.dtype.kind) for item, each in pairs):
        return None
    return [astype(as_value(item), each.dtype) for item, each in pairs]


def draw(method: HandleMethod, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """None if it has to be a call of the method itself."""
    trace, kind = python_trace(), method.handle.kind
    has_state = method.handle.address is not None if method.handle.source is None else _HAS_REENTRANT_LOCKS
    if not trace.loops or not has_state or not finder_of(_BOUNDED):
        return None
    if (
        method.name == _WHOLE.get(kind)
        and len(args) in (1, 2)
        and not kwargs
        and all(_is_number(it, "i") for it in args)
    ):
        return _whole(method, *(astype(as_value(each), int64) for each in (0, *args)[-2:]))
    parameters = _PARAMETERS.get(kind, {}).get(method.name)
    if parameters is None or (values := _bound(parameters, args, kwargs)) is None:
        return None
    name, *fixed = _OTHER_FUNCTIONS[kind].get(method.name, (f"random_{method.name}",))
    if not finder_of(name):
        return None
    if method.name == "uniform":
        values[1] = width = values[1] - values[0]
        fail_if(bitwise_not(equal(width - width, 0)), IntegerOverflowError, "high - low range exceeds valid bounds")
        if kind is np.random.Generator:
            fail_if(_has_a_minus(width), ArgumentError, "high - low < 0")
    for value, parameter in zip(values, parameters):
        for is_refused, message in parameter.refusals:
            fail_if(is_refused(value), ArgumentError, message)
    values += (number(each, float64) for each in fixed)
    return number_from(_drawn(method, name, int64 if method.name in _COUNTS else float64, *values))


def _whole(method: HandleMethod, low: Value, high: Value) -> Any:
    """`RandomState` draws within a mask until a number fits, and `Generator` multiplies."""
    is_masked = method.handle.kind is np.random.RandomState
    if is_masked and _LONG.bits < 64:
        fail_if(low < _LONG.min, ArgumentError, "low is out of bounds for int32")
        fail_if(high > _LONG.max + 1, ArgumentError, "high is out of bounds for int32")
    fail_if(high <= low, ArgumentError, "low >= high")
    mask = span = high - 1 - low
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= right_shift(mask, shift)
    value = _drawn(method, _BOUNDED, int64, low, span, mask, number(is_masked, int64))
    return number_from(value) if is_masked else Tracer(python_trace(), value, is_scalar=True)
