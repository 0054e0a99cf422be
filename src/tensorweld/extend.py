"""What it takes to add an op, a function or an ONNX operator. `docs/extending.md` shows how."""

from functools import partial
from typing import Any

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.onnx import table
from tensorweld.ir.graph import nodes
from tensorweld.ir.graph.contracts import AXES, DTYPE, FLAG, INTEGER, NATURAL, POSITIVE, SIZE, SIZES, Contract
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.types import TensorType, with_entry
from tensorweld.ops import elementwise
from tensorweld.ops.parts import each_part
from tensorweld.ops.views import normalize_axis
from tensorweld.runtime.models.sources import USERS_OPERATORS

__all__ = [
    "AXES", "DTYPE", "FLAG", "INTEGER", "NATURAL", "POSITIVE", "SIZE", "SIZES", "Contract", "Kind", "Op", "TensorType",
    "Value", "array_function", "define_elementwise", "each_part", "normalize_axis", "onnx_operator", "with_entry",
]  # fmt: skip

Op = partial(nodes.Op, is_users=True)
define_elementwise = partial(elementwise.define_elementwise, is_users=True)


def onnx_operator(name: str, **details: Any) -> Any:
    """Makes the decorated function the translation of an ONNX operator."""
    USERS_OPERATORS.add(name)
    return table.operator(name, **details)
