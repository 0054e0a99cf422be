"""ONNX Runtime's exception classes. An error of a session is one of tensorweld's and one of these at once."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from tensorweld.support import errors
from tensorweld.support.errors import TensorweldError

REAL_MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"
_NAMES = """EPFail EngineError Fail InvalidArgument InvalidGraph InvalidProtobuf ModelLoaded NoModel NoSuchFile
    NotImplemented RuntimeException""".split()
CLASSES: dict[str, type[Exception]] = {name: type(name, (Exception,), {"__module__": __name__}) for name in _NAMES}

# ONNX Runtime has no rule for which of these a fault gives, so an error is each that a caller might expect.
_COUNTERPARTS: dict[type[TensorweldError], tuple[str, ...]] = {
    errors.FileFormatError: ("InvalidProtobuf", "InvalidGraph", "Fail"),
    errors.UnsupportedError: ("NotImplemented", "Fail"),
    errors.ArgumentError: ("InvalidArgument",),
    errors.DTypeError: ("InvalidArgument",),
    errors.ShapeError: ("InvalidArgument", "RuntimeException", "Fail"),
    errors.IndexingError: ("InvalidArgument", "RuntimeException", "Fail"),
    TensorweldError: ("Fail", "RuntimeException"),
}


@cache
def _joined(kind: type[TensorweldError], others: tuple[type[Exception], ...]) -> type[TensorweldError]:
    def reduced(error: TensorweldError) -> Any:
        return _restored, (kind, error.message, error.location)

    return type(kind.__name__, (kind, *others), {"__module__": kind.__module__, "__reduce__": reduced})


def _restored(kind: type[TensorweldError], *arguments: Any) -> TensorweldError:
    return as_the_runtimes(kind(*arguments))


def as_the_runtimes(error: TensorweldError, *names: str) -> TensorweldError:
    """If the real package is loaded, callers have its classes, so the error is of those too."""
    names = names or next(_COUNTERPARTS[each] for each in type(error).__mro__ if each in _COUNTERPARTS)
    real = vars(sys.modules[REAL_MODULE]) if REAL_MODULE in sys.modules else CLASSES
    others = tuple(dict.fromkeys(table[name] for table in (CLASSES, real) for name in names))
    if not isinstance(error, others):
        error.__class__ = _joined(type(error), others)  # type: ignore[arg-type]
    return error
