"""`If`. Exporters use it mostly for choices that sizes or a flag settle, and then only one branch is imported."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tensorweld.frontends.onnx.containers import Item, kind_of
from tensorweld.frontends.onnx.known import decided_by_sizes, known_array, origin_of
from tensorweld.frontends.onnx.table import Subgraph, as_scalar, operator
from tensorweld.ir.conditions import equal
from tensorweld.ir.dtypes import bool_, int64
from tensorweld.ir.errors import (
    FileFormatError,
    IndexingError,
    ShapeError,
    TensorweldError,
    TracingError,
    UnsupportedError,
)
from tensorweld.ir.graph import Value
from tensorweld.ops.control import branch
from tensorweld.ops.elementwise import astype


@operator("If")
def choose_branch(
    condition: Value, *, then_branch: Subgraph, else_branch: Subgraph, output_count: int
) -> Sequence[Item]:
    for body in (then_branch, else_branch):
        if body.output_count != output_count:
            raise FileFormatError(f"expected branches with {output_count} outputs, got one with {body.output_count}")
    condition = as_scalar(condition)
    answer = decided_by_sizes(condition)
    if answer is None:
        origin = origin_of(condition)
        # A flag has two values, but pinning a number could cost a program for each call.
        if origin is None or any(each.dtype != bool_ or each.type.element_count != 1 for each in origin.inputs):
            try:
                return branch(condition, partial(_tensors, then_branch, True), partial(_tensors, else_branch, False))
            except _Unsuited as unsuited:
                if origin is None:
                    _forbid(condition, unsuited.side, unsuited.error)
                    return else_branch() if unsuited.side else then_branch()
            except TensorweldError as error:
                # The branches may differ in rank or dtype.
                if origin is None or isinstance(error, TracingError):
                    raise
        answer = bool(known_array(condition, "conditions"))
    return then_branch() if answer else else_branch()


@dataclass
class _Unsuited(Exception):
    """The branch for this side of the condition cannot be built for these sizes."""

    side: bool
    error: TensorweldError


def _forbid(condition: Value, side: bool, error: TensorweldError) -> None:
    """Raises the error when the program runs, if the condition is `side`."""
    builder = condition.builder
    taken = builder.define_size(astype(condition, int64), "taken")
    with builder.at(error.location):
        builder.require(equal(taken, int(not side)), type(error), error.message)


def _tensors(body: Subgraph, side: bool) -> list[Value]:
    try:
        items = body()
    except (ShapeError, IndexingError) as error:
        raise _Unsuited(side, error) from error
    tensors = []
    for item in items:
        if not isinstance(item, Value):
            raise UnsupportedError(f"a branch that depends on the model's input data cannot give {kind_of(item)}")
        tensors.append(item)
    return tensors
