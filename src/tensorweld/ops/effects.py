"""Ops that return to Python in the middle of a run. No file may hold them, since only their process knows the calls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.host import call_host
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.types import TensorType
from tensorweld.support.errors import Location


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _reference_python_call(
    *operands: Array,
    number: int,
    label: str,
    types: Sequence[TensorType],
    location: Location | None = None,
    native: Sequence[str] = (),
) -> tuple[Array, ...]:
    shapes = [tuple(map(int, each.shape)) for each in types]  # type: ignore[arg-type]
    return tuple(map(np.array, call_host(number, label, list(map(_read_only, operands)), shapes, location)))


def _reference_unwind(
    *operands: Array, condition: Condition, number: int, location: Location | None = None
) -> tuple[Array, ...]:
    if condition.truth():
        return ()
    return _reference_python_call(*operands, number=number, label=unwind.name, types=(), location=location)


# Gives its operands to `HOST`, whose results have `types`. `label` names it in reports.
# If the host would only pass them on to a C function of NumPy's generators, `native` has the fields of its
# `LibraryFunction`.
python_call = Op(
    name="python_call",
    kind=Kind.OPAQUE,
    contract=None,
    infer=lambda *_, types, **__: tuple(types),
    reference=_reference_python_call,
    effect=Effect.ORDERED,
)

# Gives its operands to `HOST` if the condition is false. Ahead of a check, it shows Python the state at the error.
unwind: Op = Op(
    name="unwind",
    kind=Kind.OPAQUE,
    contract=None,
    infer=lambda *_, condition, number: (),
    reference=_reference_unwind,
    effect=Effect.ORDERED,
)

HOST_OPS = python_call, unwind


def call_python(
    number: int, label: str, operands: Sequence[Value], types: Sequence[TensorType], native: tuple[str, ...] = ()
) -> tuple[Value, ...]:
    """The sizes in `types` must be known before the call."""
    attributes = {"number": number, "label": label, "types": tuple(types)} | ({"native": native} if native else {})
    return current_builder().emit_node(python_call, operands, attributes)


def before_failing(condition: Condition, number: int, operands: Sequence[Value]) -> None:
    """The caller adds the check that fails."""
    builder = current_builder()
    if not builder.resolve(condition).truth():
        builder.emit_node(unwind, operands, {"condition": condition, "number": number})
