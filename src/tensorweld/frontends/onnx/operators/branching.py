"""`If`. Exporters use it mostly for choices that sizes or a flag settle, and then only one branch is imported."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorweld.frontends.onnx.containers import Item, kind_of
from tensorweld.frontends.onnx.known import decided_by_sizes, known_array, origin_of
from tensorweld.frontends.onnx.table import Subgraph, as_scalar, operator
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.errors import FileFormatError, TensorweldError, TracingError, UnsupportedError
from tensorweld.ir.graph import Value
from tensorweld.ops.control import branch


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
                return branch(condition, partial(_tensors, then_branch), partial(_tensors, else_branch))
            except TensorweldError as error:
                # The branches may differ in type, or only one of them may suit this call's sizes.
                if origin is None or isinstance(error, TracingError):
                    raise
        answer = bool(known_array(condition, "conditions"))
    return then_branch() if answer else else_branch()


def _tensors(body: Subgraph) -> list[Value]:
    tensors = []
    for item in body():
        if not isinstance(item, Value):
            raise UnsupportedError(f"a branch that depends on the model's input data cannot give {kind_of(item)}")
        tensors.append(item)
    return tensors
