"""`np.errstate` that raises.

Generated code has no flags to read. So where a result could have come of an error, the run lets NumPy repeat the call.
"""

from __future__ import annotations

import operator
from contextvars import Context
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow.branching import fork
from tensorweld.frontends.numpy.flow.items import Special
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.lifting import as_value
from tensorweld.frontends.numpy.outside.effects import effect, raise_held, world
from tensorweld.frontends.numpy.outside.reading import Reading
from tensorweld.frontends.numpy.stand_in import holds_stand_in
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, bool_, is_a
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.creation import number
from tensorweld.runtime.function import OBJECTS

# Changes whenever the modes do, and is far quicker to ask than `np.geterr`.
state = np._core.umath._extobj_contextvar.get  # type: ignore[attr-defined]

_WRAPPING = [getattr(operator, name) for name in "add sub mul iadd isub imul".split()]
_DIVISIONS = (np.floor_divide, np.remainder, np.fmod, np.divmod)


@lru_cache(maxsize=16)
def raising_kinds(_: object) -> tuple[str, ...]:
    """In the present state, which is the argument."""
    return tuple(kind for kind, mode in np.geterr().items() if mode == "raise")


_DEFAULT_STATE = Context().run(state)


def guarded_modes(reading: Reading) -> dict[str, str]:
    """Those that raise, around the call that is being traced."""
    kinds = raising_kinds(state())
    template = "{1}({0}()) == {2}" if kinds else "{0}() is {3} or not {1}({0}())"
    reading.guard("np.errstate", template, state, raising_kinds, kinds, _DEFAULT_STATE)
    return dict.fromkeys(kinds, "raise")


@dataclass(frozen=True)
class ErrorState(Special):
    """What `np.errstate(...)` gives."""

    modes: dict[str, str]
    kind = np.errstate

    @staticmethod
    def of(**modes: str) -> ErrorState:
        if not {"ignore", "warn", "raise", None}.issuperset(modes.values()):
            raise python_trace().refusal("np.errstate is supported with 'ignore', 'warn' and 'raise'")
        every = modes.pop("all", None)
        return ErrorState({kind: mode for kind in np.geterr() if (mode := modes.get(kind) or every)})

    def applied_to(self, raising: dict[str, str]) -> dict[str, str]:
        return {kind: mode for kind, mode in (raising | self.modes).items() if mode == "raise"}


def _suspects(function: Any, args: Any, result: Any, may_underflow: bool) -> Any:
    """Where the result may have come of an error, or None if it cannot have."""
    if type(result) is not Tracer or result.lens or result.is_weak or not holds_stand_in(args):
        return None
    if is_a(result.dtype, Category.INEXACT):
        is_tiny = np.abs(result) < np.finfo(result.dtype).tiny if may_underflow else False
        return ~np.isfinite(result) | is_tiny
    if function in _WRAPPING:
        exact = function(*(np.multiply(each, 1.0, dtype=float) for each in args))
        return np.abs(exact - result) > 2.0 ** (8 * result.itemsize - 1)
    if function in _DIVISIONS:
        return np.equal(args[1], 0) | np.equal(args[1], -1)
    is_cast = function is np.astype and is_a(as_value(args[0]).dtype, Category.INEXACT)
    return ~(np.abs(args[0] - result) < 1) if is_cast and result.dtype != bool_ else None


def check_scalar(function: Any, operands: Any, result: Any) -> None:
    """Unlike the ufuncs, the operators of NumPy's integer scalars report an overflow."""
    if function in _WRAPPING and type(result) is Tracer and result.is_scalar and result.dtype.kind in "iu":
        check(function, operands, {}, result)


def check(function: Any, args: Any, kwargs: Any, result: Any) -> None:
    trace = python_trace()
    modes = trace.error_modes

    def fails(slot: int, /, *args: Any, **kwargs: Any) -> bool:
        with np.errstate(all="ignore", **modes):  # type: ignore[arg-type]
            try:
                function(*args, **kwargs)
            except FloatingPointError as error:
                OBJECTS.get()[slot] = error
                return True
        return False

    def ask(slot: int) -> Tracer:
        return Tracer(trace, *effect("NumPy, for np.errstate", fails, (slot, *args), kwargs, [TensorType(bool_, ())]))

    with trace.with_error_modes({}):
        suspects = _suspects(function, args, result, "under" in modes)
        if suspects is not None:
            slot, is_suspect = world().slot(None), np.any(suspects).flag()  # type: ignore[attr-defined]
            has_failed = fork(is_suspect, partial(ask, slot), lambda: Tracer(trace, number(False, bool_)))
            throw = partial(raise_held, slot, FloatingPointError)
            trace.after_the_write(lambda: fork(has_failed.flag(), throw, lambda: None))
