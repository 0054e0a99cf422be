"""A model's `if`. Most are settled by sizes or by a flag, and then only one side is imported."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from tensorweld.frontends.common.known import decided_by_sizes, known_array, origin_of
from tensorweld.ir.dtypes import bool_, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ops.control import branch
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import IndexingError, ShapeError, TensorweldError, TracingError

_Result = TypeVar("_Result")


def either_side(
    condition: Value, inline: Callable[[bool], _Result], as_region: Callable[[bool], Sequence[Value]]
) -> _Result | tuple[Value, ...]:
    """Builds the side that is taken inline, if that can be known, and else both sides as regions."""
    answer = decided_by_sizes(condition)
    if answer is None:
        origin = origin_of(condition)
        # A flag has two values, but pinning a number could cost a program for each call.
        if origin is None or any(each.dtype != bool_ or each.type.element_count != 1 for each in origin.inputs):
            try:
                return branch(condition, *(partial(_attempt, as_region, side) for side in (True, False)))
            except _Unsuited as unsuited:
                if origin is None:
                    require_value(condition, not unsuited.side, unsuited.error)
                    return inline(not unsuited.side)
            except TensorweldError as error:
                # The sides may differ in rank or dtype.
                if origin is None or isinstance(error, TracingError):
                    raise
        answer = bool(known_array(condition, "conditions"))
    return inline(answer)


def require_value(flag: Value, wanted: bool, error: TensorweldError) -> None:
    """Raises the error when the program runs, unless the flag is as wanted."""
    builder = current_builder()
    found = builder.define_size(astype(flag, int64), "flag")
    with builder.at(error.location or builder.location):
        builder.require(equal(found, int(wanted)), type(error), error.message)


@dataclass
class _Unsuited(Exception):
    """This side of the condition cannot be built for these sizes."""

    side: bool
    error: TensorweldError


def _attempt(as_region: Callable[[bool], Sequence[Value]], side: bool) -> Sequence[Value]:
    try:
        return as_region(side)
    except (ShapeError, IndexingError) as error:
        raise _Unsuited(side, error) from error
