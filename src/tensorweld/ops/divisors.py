"""The greatest common divisor, whose number of steps depends on the data."""

from __future__ import annotations

import numpy as np

from tensorweld.ir.dtypes import Category, as_dtype
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import Contract
from tensorweld.ir.graph.nodes import Node, Op
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.elementwise import shared_dtype
from tensorweld.ops.views import broadcast_together


def _lower(writer: KernelWriter, node: Node) -> None:
    """Euclid's algorithm, on unsigned numbers, which hold the magnitude of the least integer too."""
    unsigned = as_dtype(f"u{node.result.dtype.itemsize}")
    with writer.loop(Order.PARALLEL, *node.result.shape) as index:
        elements = (scalar.apply("absolute", writer.read(each, index)) for each in node.operands)
        a, b = (writer.variable(scalar.cast(each, unsigned)) for each in elements)
        with writer.repeat(b > 0):
            rest = writer.variable(scalar.apply("fmod", a, b))
            writer.assign(a, b)
            writer.assign(b, rest)
        writer.assign(writer.place(node.result, index), scalar.cast(a, node.result.dtype))


gcd = Op(
    name="gcd",
    kind=Kind.OPAQUE,
    contract=Contract(2, needs=lambda a, b: [(a.shape == b.shape, "operands of one shape")]),
    infer=lambda a, b: TensorType(shared_dtype("gcd", (a, b)), a.shape),
    reference=np.gcd,
    lower=_lower,
    build=lambda op, a, b: current_builder().emit(op, broadcast_together(a, b)),
    promotes=slice(None),
    accepts=Category.INTEGER,
)
