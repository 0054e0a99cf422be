"""`If`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.frontends.common.branching import either_side
from tensorweld.frontends.common.operands import as_scalar
from tensorweld.frontends.onnx.containers import Item, kind_of
from tensorweld.frontends.onnx.table import Subgraph, operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.support.errors import FileFormatError, UnsupportedError


@operator("If")
def choose_branch(
    condition: Value, *, then_branch: Subgraph, else_branch: Subgraph, output_count: int
) -> Sequence[Item]:
    bodies = {True: then_branch, False: else_branch}
    for body in bodies.values():
        if body.output_count != output_count:
            raise FileFormatError(f"expected branches with {output_count} outputs, got one with {body.output_count}")
    return either_side(as_scalar(condition), lambda side: bodies[side](), lambda side: _tensors(bodies[side]()))


def _tensors(items: Sequence[Item]) -> list[Value]:
    tensors = []
    for item in items:
        if not isinstance(item, Value):
            raise UnsupportedError(f"a branch that depends on the model's input data cannot give {kind_of(item)}")
        tensors.append(item)
    return tensors
