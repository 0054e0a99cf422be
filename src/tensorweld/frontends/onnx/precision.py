"""Keeps float32 between the operators of a float16 or bfloat16 model, as ONNX Runtime's CPU provider does.

Models count on that: a spelled-out norm squares activations that overflow float16. The translations build each
value in its declared dtype, and this pass then takes out each rounding that only feeds more arithmetic:

    %a = cast<f16> %wide          %b = multiply %wide, %wide
    %b = multiply %a, %a    ->    %y = cast<f16> %b

Inputs and weights were never wide, so they are stored, moved and gathered narrow. What a graph or a subgraph
returns is still rounded, and so is what is joined to a narrow input, such as a key-value cache.
"""

from __future__ import annotations

from tensorweld.ir.dtypes import float32, is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import REGISTRY, Graph, Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.graph.rewrite import Rule, rewrite
from tensorweld.ops.contractions import attend, matmul
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.einsum.op import einsum
from tensorweld.ops.elementwise import astype, cast, select, widened
from tensorweld.ops.images.convolution import conv, conv_transpose
from tensorweld.ops.markers import stop_gradient


def kept_rounded(x: Value) -> Value:
    """For a rounding that the model asks for. The pass does not see through the marker, which later vanishes."""
    return stop_gradient(x) if is_narrow(x.dtype) else x


def without_roundings(graph: Graph, *, has_narrow_products: bool) -> Graph:
    """With `has_narrow_products`, those keep their declared types, which is what tensor cores take."""
    if not any(is_narrow(value.dtype) for node in graph.walk() for value in node.results):
        return graph
    narrow = (matmul, attend, einsum, conv, conv_transpose) if has_narrow_products else ()
    computing = tuple(op for op in REGISTRY.values() if (op.widens or op is select) and op not in narrow)
    moving = tuple(op for op in REGISTRY.values() if op.kind in (Kind.BROADCAST, Kind.INJECTIVE) and not op.widens)
    return rewrite(graph, [Rule((cast,), _convert_once), Rule(computing, _compute_wide), Rule(moving, _move_wide)])


def _is_rounded(x: Value) -> bool:
    return is_narrow(x.dtype) and x.op is cast


def _convert_once(node: Node) -> Value | None:
    (x,) = node.operands
    return astype(astype(x.node.operands[0], float32), node.result.dtype) if x.node and _is_rounded(x) else None


def _compute_wide(node: Node) -> Value | None:
    """Widening an operand that was rounded gives the value from before, by `_convert_once`."""
    if not any(is_narrow(operand.dtype) for operand in node.operands):
        return None
    operands = list(map(widened, node.operands))
    return astype(current_builder().emit(node.op, operands, **node.attributes), node.result.dtype)


def _move_wide(node: Node) -> Value | None:
    stored = [each for each in node.operands if is_narrow(each.dtype) and uniform_value(each) is None]
    return _compute_wide(node) if stored and all(map(_is_rounded, stored)) else None
