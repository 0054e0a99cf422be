"""The ops that hand whole arrays to a back end's procedure. Only the decompositions of other ops make them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.libraries import Procedure
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape, TensorType
from tensorweld.ops.arithmetic import imag, make_complex, real
from tensorweld.ops.memory_order import dense


def _lower(writer: KernelWriter, node: Node) -> None:
    given = node.attributes
    read = [writer.address(each) for each in node.operands[node.op.updates_first_operand :]]
    written = [writer.address(each, is_written=True) for each in node.results]
    library, _, name = given["function"].partition(".")
    writer.call(Procedure(library, name, node.results[0].dtype, given["options"]), *read, *written, *given["sizes"])


def _infer(*_: TensorType, dtypes: Sequence[DType], shapes: Sequence[Shape], **__: Any) -> tuple[TensorType, ...]:
    return tuple(map(TensorType, dtypes, shapes))


procedure, procedure_in_place = (
    Op(
        name=name,
        kind=Kind.OPAQUE,
        contract=None,
        infer=_infer,
        lower=_lower,
        keeps_complex=True,
        updates_first_operand=is_in_place,
    )
    for name, is_in_place in (("procedure", False), ("procedure_in_place", True))
)


def _whole(z: Value) -> Value:
    """The stored complex tensor that this one is put together from, if any."""
    parts = [each.node for each in z.node.operands] if z.node and z.op is make_complex else [None, None]
    first, second = parts
    is_reunion = first and second and (first.op, second.op) == (real, imag) and first.operands == second.operands
    return first.operands[0] if first and is_reunion else z


def call_procedure(
    function: str,
    operands: Sequence[Value],
    results: Sequence[TensorType],
    sizes: Sequence[Size],
    options: Sequence[str | int] = (),
    *,
    overwritten: Value | None = None,
) -> tuple[Value, ...]:
    """`function` is `library.name`. Everything is row-major. A copy of `overwritten` comes before the other results."""
    first = [] if overwritten is None else [overwritten]
    types = [*(each.type for each in first), *results]
    attributes = {
        "function": function,
        "options": tuple(options),
        "sizes": tuple(sizes),
        "dtypes": tuple(each.dtype for each in types),
        "shapes": tuple(each.shape for each in types),
    }
    stored = [dense(_whole(each)) for each in operands]
    return current_builder().emit_node(procedure_in_place if first else procedure, [*first, *stored], attributes)
