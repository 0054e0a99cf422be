"""Writes to a traced array, replayed on the storage behind it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.lifting import as_tracer, as_value
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.arithmetic import imag, make_complex, real
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import UpdateMode, gather, scatter
from tensorweld.ops.views import broadcast_to, reshape
from tensorweld.support.errors import DTypeError, TracingError


def writable(item: Any) -> Tracer:
    target = as_tracer(item)
    if target.is_scalar:
        raise DTypeError("a scalar cannot be written to; bind its name to a new value")
    if target.storage.refusal:
        raise TracingError(target.storage.refusal)
    if not target.is_writable:
        raise TracingError("this view is read-only, as in NumPy; write to a .copy() of it")
    return target


def _storage_coordinates(target: Tracer) -> list[Value]:
    """For each element of a view, where it lies in the storage: the view of each position."""
    assert target.lens is not None
    base = target.storage.read()
    return [target.lens(positions(base.shape, axis)) for axis in range(base.rank)]


def overwrite(target: Tracer, value: Value) -> None:
    """Gives a writable array new contents, of its own type."""
    base = target.storage.read()
    if target.part and target.lens:
        whole = target.lens(base)
        value = make_complex(value, imag(whole)) if target.part is real else make_complex(real(whole), value)
    if target.lens is None:
        target.storage.write(value)
    elif base.rank == 0:
        # The view has one element or none.
        single = reshape(base, shape=(1,))
        index = target.lens(reshape(positions((1,), 0), shape=()))
        target.storage.write(reshape(scatter(single, value, index, mode="set"), shape=()))
    else:
        target.storage.write(scatter(base, value, *_storage_coordinates(target), mode="set"))


def update(target: Tracer, coordinates: Sequence[Value], updates: Value, mode: UpdateMode) -> None:
    """Sets or combines some elements of a writable array of rank 1 or more."""
    base = target.storage.read()
    if base.rank == 0 or target.part:
        overwrite(target, scatter(target.value, updates, *coordinates, mode=mode))
        return
    if target.lens is not None:
        coordinates = [gather(each, *coordinates) for each in _storage_coordinates(target)]
    target.storage.write(scatter(base, updates, *coordinates, mode=mode))


def store(name: str, result: Any, out: Any, where: Value | None = None) -> Tracer:
    """NumPy's `out=` and `where=`, with its same_kind casting."""
    target, value = writable(out), as_value(result)
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise DTypeError(
            f"the {value.dtype} result of {name} cannot be written into an array of {target.dtype}; "
            "cast it with astype, or bind the name to the result"
        )
    value = astype(value, target.dtype)
    overwrite(target, broadcast_to(value if where is None else select(where, value, target.value), target.value.shape))
    return target
