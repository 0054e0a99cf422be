"""Draws from NumPy's and Python's own generators. The run asks the real one, so only types are needed here."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow.items import Deferred, HandleMethod, is_kind
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.lifting import as_dtype, as_int, as_shape, as_size, as_value, is_sequence
from tensorweld.frontends.numpy.outside import native_draws
from tensorweld.frontends.numpy.outside.effects import effect, number_from
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.frontends.numpy.writing import overwrite, writable
from tensorweld.ir.dtypes import float64, int64
from tensorweld.ir.shapes.types import Shape, TensorType
from tensorweld.ops.creation import require_shape
from tensorweld.ops.views import broadcast_shapes, normalize_axis
from tensorweld.support.errors import UnsupportedError


def _table(*rows: str) -> dict[str, int]:
    return {name: count for count, row in enumerate(rows) for name in row.split()}


# How many parameters come before `size`.
_REAL = _table(
    "random random_sample ranf sample standard_cauchy standard_exponential standard_normal",
    "chisquare dirichlet exponential pareto power rayleigh standard_gamma standard_t weibull",
    "beta f gamma gumbel laplace logistic lognormal multivariate_normal noncentral_chisquare normal uniform vonmises "
    "wald",
    "noncentral_f triangular",
)
_WHOLE = _table(
    "",
    "choice geometric logseries poisson zipf",
    "binomial integers multinomial negative_binomial randint",
    "hypergeometric",
)
_VECTORS = {"dirichlet": (0, "alpha"), "multinomial": (1, "pvals"), "multivariate_normal": (0, "mean")}
_NOT_PARAMETERS = ("size", "dtype", "endpoint", "method")
_PYTHON_REAL = """betavariate expovariate gammavariate gauss lognormvariate normalvariate paretovariate random
    triangular uniform vonmisesvariate weibullvariate""".split()


def is_generator(kind: type) -> bool:
    return issubclass(kind, np.random.Generator | np.random.RandomState | random.Random)


def _argument(args: Sequence[Any], kwargs: dict[str, Any], position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


def _shuffled(shuffle: Callable[..., None], array: Any, *args: Any, **kwargs: Any) -> Any:
    shuffle(array, *args, **kwargs)
    return array


def _drawn_positions(draw: Any, size: int, /, *args: Any, **kwargs: Any) -> Any:
    if draw.__name__ != "shuffle":
        return draw(range(size), *args, **kwargs)
    draw(order := list(range(size)), *args, **kwargs)
    return order


def positions(method: HandleMethod, size: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What `choice`, `choices`, `sample` or `shuffle` makes of `range(size)`."""
    counts = {"choices": kwargs.get("k", 1), "sample": _argument(args, kwargs, 0, "k"), "shuffle": size}
    shape = (as_size(counts[method.name]),) if method.name in counts else ()
    with python_trace().at_user_line():
        require_shape(shape)
        label, types = f"{method.handle.kind.__name__}.{method.name}", [TensorType(int64, shape)]
        (value,) = effect(label, _drawn_positions, (method, size, *args), kwargs, types)
        return Tracer(python_trace(), value) if shape else number_from(value)


def draw(method: HandleMethod, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    trace, name = python_trace(), method.name
    label = f"{method.handle.kind.__name__}.{name}"
    call = partial(effect, label, method, args, kwargs)
    with trace.at_user_line():
        if (drawn := native_draws.draw(method, args, kwargs)) is not None:
            return drawn
        if name in ("seed", "set_state", "setstate"):
            call()
            return None
        if issubclass(method.handle.kind, random.Random):
            if name in (*_PYTHON_REAL, "getrandbits", "randint", "randrange"):
                return number_from(*call([TensorType(float64 if name in _PYTHON_REAL else int64, ())]))
        elif name == "shuffle" and type(args[0]) is Tracer:
            shuffle = Deferred(partial, (_shuffled, method), kind=partial)
            return overwrite(writable(args[0]), *effect(label, shuffle, args, kwargs, [args[0].value.type]))
        elif "out" not in kwargs and (found := _result(method, args, kwargs)) is not None:
            result, is_number = found
            require_shape(result.shape)
            (value,) = call([result])
            is_scalar = not value.rank and not any(type(each) is tuple for each in (*args, *kwargs.values()))
            return number_from(value) if is_number else Tracer(trace, value, is_scalar=is_scalar, is_row_major=True)
    raise UnsupportedError(f"{label} is not supported with these arguments; call it with tw.callback(f, like, *args)")


def _result(method: HandleMethod, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[TensorType, bool] | None:
    """Its type, and whether it is a Python number. `RandomState` counts in C's `long`, which on Windows has 32 bits."""
    name, whole = method.name, as_dtype(np.long) if issubclass(method.handle.kind, np.random.RandomState) else int64
    if name in ("rand", "randn"):
        return TensorType(float64, as_shape(tuple(args))), not args
    if name in ("permutation", "permuted"):
        x = _argument(args, kwargs, 0, "x")
        return as_value(x).type if is_sequence(x) else TensorType(whole, (as_size(x),)), False
    if (count := (_REAL | _WHOLE).get(name)) is None:
        return None
    size = _argument(args, kwargs, count, "size")
    shape: Shape | None = None if size is None else as_shape(size)
    if name == "choice":
        if not is_sequence(pool := _argument(args, kwargs, 0, "a")):
            return TensorType(int64 if shape is None else whole, shape or ()), shape is None
        found = as_value(pool)
        axis = normalize_axis(as_int(kwargs.get("axis", 0)), found.rank)
        return TensorType(found.dtype, (*found.shape[:axis], *(shape or ()), *found.shape[axis + 1 :])), False
    asked = _argument(args, kwargs, count + 1, "dtype") if name not in _VECTORS else None
    dtype = as_dtype(asked) if asked is not None else float64 if name in _REAL else whole
    if name in _VECTORS:
        return TensorType(dtype, (*(shape or ()), as_value(_argument(args, kwargs, *_VECTORS[name])).shape[-1])), False
    if shape is not None:
        return TensorType(dtype, shape), False
    parameters = [*args[:count], *(each for key, each in kwargs.items() if key not in _NOT_PARAMETERS)]
    arrays = [as_value(each) for each in parameters if each is not None and not is_kind(each, str)]
    shape = broadcast_shapes(*arrays) if arrays else ()
    is_python = (
        asked is int or asked is bool or name not in ("integers", "randint") or (name, asked) == ("randint", None)
    )
    is_number = not shape and is_python
    return TensorType(int64 if is_number and dtype == whole else dtype, shape), is_number
