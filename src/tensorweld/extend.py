"""What it takes to add an op, a function or an ONNX operator. `docs/extending.md` shows how."""

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.onnx.table import operator as onnx_operator
from tensorweld.ir.graph.contracts import AXES, DTYPE, FLAG, INTEGER, NATURAL, POSITIVE, SIZE, SIZES, Contract
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.types import TensorType, with_entry
from tensorweld.ops.elementwise import define_elementwise
from tensorweld.ops.parts import each_part
from tensorweld.ops.views import normalize_axis

__all__ = [
    "AXES", "DTYPE", "FLAG", "INTEGER", "NATURAL", "POSITIVE", "SIZE", "SIZES", "Contract", "Kind", "Op", "TensorType",
    "Value", "array_function", "define_elementwise", "each_part", "normalize_axis", "onnx_operator", "with_entry",
]  # fmt: skip
